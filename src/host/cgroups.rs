//! The cgroup that caps all of a task's containers together: a folder in each hierarchy, or a slice of systemd's.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::Access;
use tokio::process::Command;

use super::resources::{CgroupDriver, runs_in};
use crate::protocol::{HostId, Order, RunId};
use crate::spec::{Cpu, Room, TaskDefinition};

const ROOT: &str = "/sys/fs/cgroup";
/// Each transient unit has a file here.
const TRANSIENT: &str = "/run/systemd/transient";
const PERIOD_US: u64 = 100_000;
const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(30);
/// Docker can report an exit a moment before the container's own cgroup has gone.
const BUSY_PAUSES: [Duration; 3] = [Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(500)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Hierarchy {
    V1,
    V2,
}

impl Hierarchy {
    fn at(root: &Path) -> Hierarchy {
        if root.join("cgroup.controllers").exists() { Hierarchy::V2 } else { Hierarchy::V1 }
    }

    /// An error says why this user cannot limit CPU and memory on this host.
    pub fn usable() -> Result<Hierarchy, String> {
        let (root, controllers) = (Path::new(ROOT), fs::read_to_string(Path::new(ROOT).join("cgroup.controllers")));
        for (controller, v1_file) in [("cpu", "cpu.cfs_quota_us"), ("memory", "memory.limit_in_bytes")] {
            let (is_there, folder) = match &controllers {
                Ok(listed) => (listed.split_whitespace().any(|it| it == controller), root.to_owned()),
                Err(_) => (root.join(controller).join(v1_file).exists(), root.join(controller)),
            };
            if !is_there {
                return Err(format!(
                    "the kernel offers no {controller} controller; boot with cgroup_enable={controller}"
                ));
            }
            rustix::fs::access(&folder, Access::WRITE_OK)
                .map_err(|error| format!("{folder:?} cannot be written ({error}); run as root, outside any sandbox"))?;
        }
        Ok(Hierarchy::at(root))
    }
}

struct Limits {
    /// In each period.
    quota_us: Option<u64>,
    shares: u64,
    bytes: Option<i64>,
}

impl Limits {
    fn of(task: &TaskDefinition) -> Limits {
        Limits {
            quota_us: task.cpu.map(|cpu| (u64::from(cpu.0) * PERIOD_US / u64::from(Cpu::CORE.0)).max(1_000)),
            shares: u64::from(Room::of(task).cpu.0).clamp(2, 262_144),
            bytes: task.memory.map(|memory| memory.bytes()),
        }
    }

    /// Shares run from 2 to 262,144, and weights from 1 to 10,000.
    fn weight(&self) -> u64 {
        1 + (self.shares - 2) * 9_999 / 262_142
    }

    /// Each file, with the folder of its hierarchy.
    fn files(&self, hierarchy: Hierarchy) -> Vec<(&'static str, &'static str, String)> {
        let bytes = self.bytes.map(|bytes| bytes.to_string());
        let files = match hierarchy {
            Hierarchy::V1 => vec![
                ("cpu", "cpu.shares", Some(self.shares.to_string())),
                ("cpu", "cpu.cfs_period_us", self.quota_us.map(|_| PERIOD_US.to_string())),
                ("cpu", "cpu.cfs_quota_us", self.quota_us.map(|quota| quota.to_string())),
                ("memory", "memory.limit_in_bytes", bytes),
            ],
            Hierarchy::V2 => vec![
                ("", "cpu.weight", Some(self.weight().to_string())),
                ("", "cpu.max", self.quota_us.map(|quota| format!("{quota} {PERIOD_US}"))),
                ("", "memory.max", bytes),
            ],
        };
        files.into_iter().filter_map(|(folder, file, value)| Some((folder, file, value?))).collect()
    }

    /// As `busctl` takes them. Without the default dependencies, a shutdown leaves the slice to our drain.
    fn properties(&self) -> Vec<String> {
        let all = [
            ("DefaultDependencies", "b", Some("false".to_owned())),
            ("CPUWeight", "t", Some(self.weight().to_string())),
            ("CPUQuotaPerSecUSec", "t", self.quota_us.map(|quota| (quota * 1_000_000 / PERIOD_US).to_string())),
            ("MemoryMax", "t", self.bytes.map(|bytes| bytes.to_string())),
        ];
        let set: Vec<_> = all
            .into_iter()
            .filter_map(|(name, kind, value)| Some([name.to_owned(), kind.to_owned(), value?]))
            .collect();
        [set.len().to_string()].into_iter().chain(set.concat()).collect()
    }
}

pub(super) struct Cgroups {
    root: PathBuf,
    prefix: String,
}

impl Cgroups {
    pub fn new(host: &HostId) -> Cgroups {
        Cgroups { root: ROOT.into(), prefix: format!("longshore_{host}_") }
    }

    fn name(&self, run: &RunId) -> String {
        format!("{}{}", self.prefix, run.flat())
    }

    /// Directly under `system.slice`, where Docker's own containers are and which no shutdown stops.
    fn slice(&self, run: &RunId) -> String {
        format!("system-{}.slice", self.name(run))
    }

    /// Docker makes the parent in every hierarchy of v1, and leaves it there.
    fn hierarchies(&self) -> Vec<PathBuf> {
        match Hierarchy::at(&self.root) {
            Hierarchy::V2 => vec![self.root.clone()],
            Hierarchy::V1 => {
                fs::read_dir(&self.root).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
            }
        }
    }

    pub async fn make(&self, order: &Order, driver: CgroupDriver) -> io::Result<String> {
        let limits = Limits::of(&order.task);
        let made = match driver {
            CgroupDriver::Cgroupfs => {
                self.write(&self.name(&order.run), &limits).map(|()| format!("/{}", self.name(&order.run)))
            }
            CgroupDriver::Systemd => self.start_slice(self.slice(&order.run), &limits).await,
        };
        made.map_err(|error| io::Error::other(format!("cannot make the task's cgroup: {error}")))
    }

    fn write(&self, name: &str, limits: &Limits) -> io::Result<()> {
        let hierarchy = Hierarchy::at(&self.root);
        if hierarchy == Hierarchy::V2 {
            fs::write(self.root.join("cgroup.subtree_control"), "+cpu +memory")?;
        }
        for (folder, file, value) in limits.files(hierarchy) {
            let folder = self.root.join(folder).join(name);
            fs::create_dir_all(&folder)?;
            if file == "memory.limit_in_bytes" {
                // Before Linux 5.11, a limit covers the children only with this.
                let _ = fs::write(folder.join("memory.use_hierarchy"), "1");
            }
            fs::write(folder.join(file), value)?;
        }
        Ok(())
    }

    async fn start_slice(&self, slice: String, limits: &Limits) -> io::Result<String> {
        let manager =
            ["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];
        let mut command = Command::new("busctl");
        command
            .args(manager)
            .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &slice, "replace"])
            .args(limits.properties())
            .arg("0");
        // Each of the run's containers asks, and the first has made it.
        run(&mut command)
            .await
            .or_else(|error| if Path::new(TRANSIENT).join(&slice).exists() { Ok(()) } else { Err(error) })?;
        Ok(slice)
    }

    pub async fn remove(&self, of: &RunId) -> io::Result<()> {
        if Path::new(TRANSIENT).join(self.slice(of)).exists() {
            run(Command::new("systemctl").args(["stop", &self.slice(of)])).await?;
        }
        let mut pauses = BUSY_PAUSES.into_iter();
        for folder in self.hierarchies().into_iter().map(|root| root.join(self.name(of))).filter(|it| it.exists()) {
            while let Err(error) = remove_tree(&folder) {
                let pause =
                    pauses.next().ok_or_else(|| io::Error::other(format!("cannot remove {folder:?}: {error}")))?;
                tokio::time::sleep(pause).await;
            }
        }
        Ok(())
    }

    pub fn runs(&self) -> Vec<RunId> {
        let folders = self.hierarchies().into_iter().flat_map(|root| runs_in(&root, &self.prefix, ""));
        folders.chain(runs_in(Path::new(TRANSIENT), &format!("system-{}", self.prefix), ".slice")).collect()
    }
}

/// The kernel refuses a cgroup that has a process in it.
fn remove_tree(folder: &Path) -> io::Result<()> {
    let children = fs::read_dir(folder).into_iter().flatten().flatten();
    children
        .filter(|child| child.file_type().is_ok_and(|it| it.is_dir()))
        .try_for_each(|child| remove_tree(&child.path()))?;
    fs::remove_dir(folder).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

async fn run(command: &mut Command) -> io::Result<()> {
    let output =
        tokio::time::timeout(SYSTEMD_TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await??;
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Memory;

    fn limits() -> Limits {
        let task = TaskDefinition::new("web".parse().unwrap(), Vec::new());
        Limits::of(&TaskDefinition { cpu: Some(Cpu(512)), memory: Some(Memory(64)), ..task })
    }

    #[test]
    fn on_v2_the_controllers_are_enabled_and_the_limits_are_in_one_folder() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cgroup.controllers"), "cpu memory").unwrap();
        let (cgroups, run) =
            (Cgroups { root: root.path().into(), ..Cgroups::new(&"0a".into()) }, RunId::from_flat("1b_2").unwrap());
        cgroups.write(&cgroups.name(&run), &limits()).unwrap();
        let read = |file: &str| fs::read_to_string(root.path().join(file)).unwrap();
        let files = [
            "cgroup.subtree_control",
            "longshore_0a_1b_2/cpu.max",
            "longshore_0a_1b_2/cpu.weight",
            "longshore_0a_1b_2/memory.max",
        ];
        assert_eq!(files.map(read), ["+cpu +memory", "50000 100000", "20", "67108864"]);
        assert_eq!(cgroups.runs(), [run]);
    }

    #[test]
    fn a_slice_gets_the_same_limits() {
        let expected = "4 DefaultDependencies b false CPUWeight t 20 CPUQuotaPerSecUSec t 500000 MemoryMax t 67108864";
        assert_eq!(limits().properties().join(" "), expected);
    }
}
