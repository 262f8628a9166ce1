//! A task's limits, in the terms of each cgroup hierarchy and of systemd.

use super::Hierarchy;
use crate::spec::{Cpu, Resources, TaskDefinition};

const PERIOD_US: u64 = 100_000;
/// The weight of a task that reserves one core. It is that of a systemd service, and equals 1,024 shares.
const CORE_WEIGHT: u64 = 100;

pub struct Limits {
    /// In each period.
    quota_us: Option<u64>,
    /// `None` if the task reserves no CPU.
    shares: Option<u64>,
    memory_bytes: Option<i64>,
    /// Beyond `memory_bytes`. Swap would otherwise let a task hold any amount.
    swap_bytes: Option<i64>,
}

/// One file of a cgroup.
pub struct Setting {
    /// The folder of its hierarchy, which is empty for v2.
    pub controller: &'static str,
    pub file: &'static str,
    pub value: String,
    /// A kernel can lack the file: it may not account for swap, or do what the file asks for anyway.
    pub is_optional: bool,
}

impl Limits {
    pub fn of(task: &TaskDefinition) -> Limits {
        let swap = task.containers.iter().filter_map(|container| container.linux.max_swap);
        Limits {
            quota_us: task.cpu.map(|cpu| (u64::from(cpu.0) * PERIOD_US / u64::from(Cpu::CORE.0)).max(1_000)),
            shares: Some(u64::from(Resources::of(task).cpu.0)).filter(|cpu| *cpu > 0).map(|cpu| cpu.clamp(2, 262_144)),
            memory_bytes: task.memory.map(|memory| memory.bytes()),
            swap_bytes: task.memory.map(|_| swap.map(|swap| swap.bytes()).sum()),
        }
    }

    /// In proportion to the shares, so that twice the `cpu` gets twice the time.
    fn weight(&self) -> Option<u64> {
        Some((self.shares? * CORE_WEIGHT / u64::from(Cpu::CORE.0)).clamp(1, 10_000))
    }

    /// In the order in which they must be written. A task that reserves no CPU keeps the kernel's default weight, which
    /// is that of the cgroup that Docker would put its containers in. With less, any busy process would starve it.
    pub fn settings(&self, hierarchy: Hierarchy) -> Vec<Setting> {
        let (memory, swap) = (self.memory_bytes, self.swap_bytes);
        let text = |bytes: Option<i64>| bytes.map(|bytes| bytes.to_string());
        let files = match hierarchy {
            Hierarchy::V1 => vec![
                ("cpu", "cpu.shares", self.shares.map(|shares| shares.to_string()), false),
                ("cpu", "cpu.cfs_period_us", self.quota_us.map(|_| PERIOD_US.to_string()), false),
                ("cpu", "cpu.cfs_quota_us", self.quota_us.map(|quota| quota.to_string()), false),
                // Before Linux 5.11, a limit covers the children only with this.
                ("memory", "memory.use_hierarchy", memory.map(|_| "1".to_owned()), true),
                ("memory", "memory.limit_in_bytes", text(memory), false),
                ("memory", "memory.memsw.limit_in_bytes", text(memory.zip(swap).map(|(ram, swap)| ram + swap)), true),
            ],
            Hierarchy::V2 => vec![
                ("", "cpu.weight", self.weight().map(|weight| weight.to_string()), false),
                ("", "cpu.max", self.quota_us.map(|quota| format!("{quota} {PERIOD_US}")), false),
                ("", "memory.max", text(memory), false),
                ("", "memory.swap.max", text(swap), true),
            ],
        };
        let setting = |(controller, file, value, is_optional): (_, _, Option<String>, _)| {
            Some(Setting { controller, file, value: value?, is_optional })
        };
        files.into_iter().filter_map(setting).collect()
    }

    /// The lines of a unit's `[Slice]` section. A slice is beside Docker's containers, where no `cpu` is the lowest weight.
    pub fn slice_section(&self) -> String {
        // systemd takes two decimal places.
        let percent = |quota: u64| format!("{}.{:02}%", quota * 100 / PERIOD_US, quota * 10_000 / PERIOD_US % 100);
        let lines = [
            Some(format!("CPUWeight={}\n", self.weight().unwrap_or(1))),
            self.quota_us.map(|quota| format!("CPUQuota={}\n", percent(quota))),
            self.memory_bytes.map(|bytes| format!("MemoryMax={bytes}\n")),
            self.swap_bytes.map(|bytes| format!("MemorySwapMax={bytes}\n")),
        ];
        lines.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{ContainerDefinition, Memory};

    fn task(cpu: u32) -> TaskDefinition {
        let mut container = ContainerDefinition::new("app".parse().unwrap(), "app".parse().unwrap());
        container.linux.max_swap = Some(Memory(1));
        let task = TaskDefinition::new("web".parse().unwrap(), vec![container]);
        TaskDefinition { cpu: Some(Cpu(cpu)), memory: Some(Memory(64)), ..task }
    }

    fn written(hierarchy: Hierarchy) -> Vec<String> {
        let settings = Limits::of(&task(512)).settings(hierarchy);
        settings.into_iter().map(|setting| format!("{}={}", setting.file, setting.value)).collect()
    }

    #[test]
    fn each_hierarchy_and_systemd_get_the_same_limits() {
        assert_eq!(
            written(Hierarchy::V2),
            ["cpu.weight=50", "cpu.max=50000 100000", "memory.max=67108864", "memory.swap.max=1048576"]
        );
        assert_eq!(
            written(Hierarchy::V1)[4..],
            ["memory.limit_in_bytes=67108864", "memory.memsw.limit_in_bytes=68157440"]
        );
        assert_eq!(
            Limits::of(&task(128)).slice_section(),
            "CPUWeight=12\nCPUQuota=12.50%\nMemoryMax=67108864\nMemorySwapMax=1048576\n"
        );
    }

    #[test]
    fn the_weight_is_in_proportion_to_the_cpu_within_the_kernels_bounds() {
        let weights = [0, 1, 256, 1_024, 4_096, 196_608].map(|cpu| Limits::of(&task(cpu)).weight());
        assert_eq!(weights, [None, Some(1), Some(25), Some(100), Some(400), Some(10_000)]);
    }
}
