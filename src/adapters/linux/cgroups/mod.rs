//! The cgroup that caps all of a task's containers together: a folder in each hierarchy, or a slice of systemd's.

mod limits;
mod slices;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use self::limits::{Limits, Setting};
use self::slices::Slices;
use super::sandbox::runs_in;
use crate::model::{Assignment, HostId, RunId};
use crate::ports::sandbox::CgroupDriver;

const ROOT: &str = "/sys/fs/cgroup";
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

    pub fn of_this_host() -> Hierarchy {
        Hierarchy::at(Path::new(ROOT))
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

pub(super) struct Cgroups {
    root: PathBuf,
    prefix: String,
    pub slices: Slices,
}

impl Cgroups {
    pub fn new(host: &HostId) -> Cgroups {
        let prefix = format!("longshore_{host}_");
        Cgroups { root: ROOT.into(), slices: Slices::new(&prefix), prefix }
    }

    fn name(&self, run: &RunId) -> String {
        format!("{}{}", self.prefix, run.flat())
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

    pub async fn make(&self, assignment: &Assignment, driver: CgroupDriver) -> io::Result<String> {
        let limits = Limits::of(&assignment.task);
        let made = match driver {
            CgroupDriver::Cgroupfs => {
                self.write(&self.name(&assignment.run), &limits).map(|()| format!("/{}", self.name(&assignment.run)))
            }
            CgroupDriver::Systemd => self.slices.start(&assignment.run, &limits).await,
        };
        made.map_err(|error| io::Error::other(format!("cannot make the task's cgroup: {error}")))
    }

    fn write(&self, name: &str, limits: &Limits) -> io::Result<()> {
        let hierarchy = Hierarchy::at(&self.root);
        if hierarchy == Hierarchy::V2 {
            fs::write(self.root.join("cgroup.subtree_control"), "+cpu +memory")?;
        }
        for Setting { controller, file, value, is_optional } in limits.settings(hierarchy) {
            let folder = self.root.join(controller).join(name);
            fs::create_dir_all(&folder)?;
            if !is_optional || folder.join(file).exists() {
                fs::write(folder.join(file), value)?;
            }
        }
        Ok(())
    }

    pub async fn remove(&self, of: &RunId) -> io::Result<()> {
        self.slices.remove(of).await?;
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
        folders.chain(self.slices.runs()).collect()
    }
}

/// The kernel refuses a cgroup that has a process in it.
fn remove_tree(folder: &Path) -> io::Result<()> {
    let children = fs::read_dir(folder).into_iter().flatten().flatten();
    children
        .filter(|child| child.file_type().is_ok_and(|it| it.is_dir()))
        .try_for_each(|child| remove_tree(&child.path()))?;
    unless_missing(fs::remove_dir(folder))
}

fn unless_missing(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Cpu, Memory, TaskDefinition};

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
        assert_eq!(files.map(read), ["+cpu +memory", "50000 100000", "50", "67108864"]);
        assert_eq!(cgroups.runs(), [run]);
    }
}
