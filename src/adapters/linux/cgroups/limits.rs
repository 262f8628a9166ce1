//! Translates a task's CPU and memory limits for cgroup v1, cgroup v2 and systemd.

use super::hierarchy::Hierarchy;
use crate::spec::{Cpu, Resources, TaskDefinition};

/// The period of the CPU quota.
const PERIOD_US: u64 = 100_000;
/// The weight of a task that reserves one core. It equals 1,024 shares, and is the default weight of a systemd service.
const CORE_WEIGHT: u64 = 100;

/// A task's limits. A field is `None` if the task does not set it.
pub struct Limits {
    /// The CPU time that the task may use in each period.
    quota_us: Option<u64>,
    /// The task's CPU reservation, in shares.
    shares: Option<u64>,
    memory_bytes: Option<i64>,
    /// The swap that the task may use in addition to `memory_bytes`. It is set whenever that is, because unlimited swap
    /// would let a task use any amount of memory.
    swap_bytes: Option<i64>,
}

/// A value for one file of a cgroup.
pub struct Setting {
    /// The directory of the file's hierarchy, which is empty for cgroup v2.
    pub controller: &'static str,
    pub file: &'static str,
    pub value: String,
    /// Whether a kernel may lack the file, because it does not account for swap or always behaves as the value asks.
    pub is_optional: bool,
}

impl Setting {
    fn required(controller: &'static str, file: &'static str, value: impl ToString) -> Setting {
        Setting { controller, file, value: value.to_string(), is_optional: false }
    }

    fn optional(controller: &'static str, file: &'static str, value: impl ToString) -> Setting {
        Setting { controller, file, value: value.to_string(), is_optional: true }
    }
}

impl Limits {
    pub fn of(task: &TaskDefinition) -> Limits {
        let reserved_cpu = u64::from(Resources::of(task).cpu.0);
        let swap = task.containers.iter().filter_map(|container| container.linux.max_swap);
        Limits {
            quota_us: task.cpu.map(|cpu| (u64::from(cpu.0) * PERIOD_US / u64::from(Cpu::CORE.0)).max(1_000)),
            shares: if reserved_cpu > 0 { Some(reserved_cpu.clamp(2, 262_144)) } else { None },
            memory_bytes: task.memory.map(|memory| memory.bytes()),
            swap_bytes: if task.memory.is_some() { Some(swap.map(|swap| swap.bytes()).sum()) } else { None },
        }
    }

    /// The CPU weight. It is proportional to the shares, so that a task with twice the `cpu` gets twice the time.
    fn weight(&self) -> Option<u64> {
        Some((self.shares? * CORE_WEIGHT / u64::from(Cpu::CORE.0)).clamp(1, 10_000))
    }

    /// Lists the cgroup's files in the order in which they must be written.
    ///
    /// A task that reserves no CPU keeps the kernel's default weight, like the cgroup that Docker would otherwise put
    /// its containers in. With a lower weight, any busy process would starve the task.
    pub fn settings(&self, hierarchy: Hierarchy) -> Vec<Setting> {
        match hierarchy {
            Hierarchy::V1 => self.v1_settings(),
            Hierarchy::V2 => self.v2_settings(),
        }
    }

    fn v1_settings(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        if let Some(shares) = self.shares {
            settings.push(Setting::required("cpu", "cpu.shares", shares));
        }
        if let Some(quota) = self.quota_us {
            settings.push(Setting::required("cpu", "cpu.cfs_period_us", PERIOD_US));
            settings.push(Setting::required("cpu", "cpu.cfs_quota_us", quota));
        }
        if let (Some(memory), Some(swap)) = (self.memory_bytes, self.swap_bytes) {
            // The oldest supported kernel is Linux 5.10, where a limit covers the child cgroups only if this is set.
            // From Linux 5.11 on, a limit always covers them.
            settings.push(Setting::optional("memory", "memory.use_hierarchy", 1));
            settings.push(Setting::required("memory", "memory.limit_in_bytes", memory));
            settings.push(Setting::optional("memory", "memory.memsw.limit_in_bytes", memory + swap));
        }
        settings
    }

    fn v2_settings(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        if let Some(weight) = self.weight() {
            settings.push(Setting::required("", "cpu.weight", weight));
        }
        if let Some(quota) = self.quota_us {
            settings.push(Setting::required("", "cpu.max", format!("{quota} {PERIOD_US}")));
        }
        if let (Some(memory), Some(swap)) = (self.memory_bytes, self.swap_bytes) {
            settings.push(Setting::required("", "memory.max", memory));
            settings.push(Setting::optional("", "memory.swap.max", swap));
        }
        settings
    }

    /// Renders the lines of a unit file's `[Slice]` section.
    ///
    /// A slice competes directly with Docker's other containers, so a task that reserves no CPU gets the lowest weight.
    pub fn slice_section(&self) -> String {
        let mut section = format!("CPUWeight={}\n", self.weight().unwrap_or(1));
        if let Some(quota) = self.quota_us {
            // systemd accepts a percentage with two decimal places.
            let hundredths = quota * 10_000 / PERIOD_US;
            section += &format!("CPUQuota={}.{:02}%\n", hundredths / 100, hundredths % 100);
        }
        if let (Some(memory), Some(swap)) = (self.memory_bytes, self.swap_bytes) {
            section += &format!("MemoryMax={memory}\nMemorySwapMax={swap}\n");
        }
        section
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
