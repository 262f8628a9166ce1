//! Creates and removes the cgroup that limits all of a task's containers together.
//!
//! With Docker's `cgroupfs` driver, that cgroup is a directory in each hierarchy. With the `systemd` driver, it is a
//! slice.

mod hierarchy;
mod limits;
mod slices;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use backon::{ExponentialBuilder, Retryable};

pub use self::hierarchy::Hierarchy;
use self::limits::{Limits, Setting};
use self::slices::Slices;
use super::files::{entries, ignore_not_found, runs_in};
use crate::model::{Assignment, HostId, RunId};
use crate::ports::sandbox::CgroupDriver;

const ROOT: &str = "/sys/fs/cgroup";
/// Docker can report an exit just before the container's own cgroup is gone, so a removal is retried after 20, 100 and
/// 500 ms.
const REMOVE_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_factor(5.0).with_max_times(3);

#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    #[error("the kernel offers no {0} controller; boot with cgroup_enable={0}")]
    NoController(&'static str),
    #[error("{dir:?} cannot be written ({source}); run as root, outside any sandbox")]
    NotWritable { dir: PathBuf, source: rustix::io::Errno },
    #[error("cannot make the task's cgroup: {0}")]
    Create(#[source] io::Error),
    #[error("cannot remove {dir:?}: {source}")]
    Remove { dir: PathBuf, source: io::Error },
    #[error(transparent)]
    RemoveSlice(io::Error),
}

/// The task cgroups of one agent, whose names start with its host id.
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

    /// Lists the root of every hierarchy. With cgroup v1, Docker creates the task's cgroup in all of them, and does not
    /// remove it.
    fn hierarchy_roots(&self) -> Vec<PathBuf> {
        match Hierarchy::at(&self.root) {
            Hierarchy::V2 => vec![self.root.clone()],
            Hierarchy::V1 => entries(&self.root).map(|entry| entry.path()).collect(),
        }
    }

    /// Creates the run's cgroup unless it exists, and returns its name for Docker's `CgroupParent`.
    pub async fn create(&self, assignment: &Assignment, driver: CgroupDriver) -> Result<String, CgroupError> {
        let limits = Limits::of(&assignment.task);
        match driver {
            CgroupDriver::Cgroupfs => {
                let name = self.name(&assignment.run);
                self.create_in_cgroupfs(&name, &limits).map_err(CgroupError::Create)?;
                Ok(format!("/{name}"))
            }
            CgroupDriver::Systemd => self.slices.start(&assignment.run, &limits).await.map_err(CgroupError::Create),
        }
    }

    fn create_in_cgroupfs(&self, name: &str, limits: &Limits) -> io::Result<()> {
        let hierarchy = Hierarchy::at(&self.root);
        if hierarchy == Hierarchy::V2 {
            fs::write(self.root.join("cgroup.subtree_control"), "+cpu +memory")?;
        }
        for Setting { controller, file, value, is_optional } in limits.settings(hierarchy) {
            let dir = self.root.join(controller).join(name);
            fs::create_dir_all(&dir)?;
            if !is_optional || dir.join(file).exists() {
                fs::write(dir.join(file), value)?;
            }
        }
        Ok(())
    }

    /// Removes the run's cgroup, whichever driver it was created for.
    pub async fn remove(&self, run: &RunId) -> Result<(), CgroupError> {
        self.slices.remove(run).await.map_err(CgroupError::RemoveSlice)?;
        (|| async { self.remove_from_cgroupfs(run) }).retry(REMOVE_BACKOFF).await
    }

    fn remove_from_cgroupfs(&self, run: &RunId) -> Result<(), CgroupError> {
        for root in self.hierarchy_roots() {
            let dir = root.join(self.name(run));
            if dir.exists() {
                remove_tree(&dir).map_err(|source| CgroupError::Remove { dir, source })?;
            }
        }
        Ok(())
    }

    /// Lists the runs that have a cgroup. A run may appear more than once.
    pub fn runs(&self) -> Vec<RunId> {
        let in_cgroupfs = self.hierarchy_roots().into_iter().flat_map(|root| runs_in(&root, &self.prefix, ""));
        in_cgroupfs.chain(self.slices.runs()).collect()
    }
}

/// Removes a cgroup and its descendants. The kernel refuses to remove one that still contains a process.
fn remove_tree(dir: &Path) -> io::Result<()> {
    for child in entries(dir) {
        if child.file_type().is_ok_and(|file_type| file_type.is_dir()) {
            remove_tree(&child.path())?;
        }
    }
    ignore_not_found(fs::remove_dir(dir))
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
        let cgroups = Cgroups { root: root.path().into(), ..Cgroups::new(&"0a".into()) };
        let run = RunId::from_flat("1b_2").unwrap();
        cgroups.create_in_cgroupfs(&cgroups.name(&run), &limits()).unwrap();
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

    #[tokio::test(start_paused = true)]
    async fn a_busy_cgroup_is_reported_and_can_be_removed_once_it_is_free() {
        let root = tempfile::tempdir().unwrap();
        let cgroups = Cgroups { root: root.path().into(), ..Cgroups::new(&"0a".into()) };
        let run = RunId::from_flat("1b_2").unwrap();
        // A file keeps a directory from being removed, as a process does a cgroup.
        let process = root.path().join("cpu/longshore_0a_1b_2/container/process");
        fs::create_dir_all(process.parent().unwrap()).unwrap();
        fs::create_dir_all(root.path().join("memory/longshore_0a_1b_2")).unwrap();
        fs::write(&process, "").unwrap();
        assert!(matches!(cgroups.remove(&run).await, Err(CgroupError::Remove { .. })));

        let exit = async { fs::remove_file(&process).unwrap() };
        let (removal, ()) = futures::join!(cgroups.remove(&run), exit);
        removal.unwrap();
        assert_eq!(cgroups.runs(), []);
    }
}
