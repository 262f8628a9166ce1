//! The directory in which the progress of a run's network attachment is recorded.
//!
//! The directory is `netns/RUN` in the state directory, and it exists until the run is fully detached.
//!
//! | File | Content |
//! |---|---|
//! | `record.json` | Each configuration list as it was when ADD began, and the latest results. DEL needs nothing else. |
//! | `namespace` | A bind mount that keeps the namespace, and the interfaces in it, alive after the pause container. |
//! | `input` | The running plugin's standard input. Its lock holds off a new agent while a dead agent's plugin runs. |
//! | `pid` | The process group of that plugin. |

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use rustix::mount::UnmountFlags;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::error::CniError;
use super::list::NetworkList;
use crate::adapters::linux::files::write_atomically;
use crate::adapters::linux::mounts::is_mounted;
use crate::ports::sandbox::PauseContainer;

const RECORD: &str = "record.json";
const NAMESPACE: &str = "namespace";
const INPUT: &str = "input";
const PID: &str = "pid";
const LOCK_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(20)).without_max_times();

/// The content of `record.json`. Later releases must be able to read it.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub links: Vec<Link>,
    /// Whether every ADD has succeeded.
    #[serde(rename = "is_whole")]
    pub is_complete: bool,
}

/// One interface in the namespace.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub list: NetworkList,
    /// The result of the last plugin in the list whose ADD has succeeded.
    pub result: Option<Value>,
}

/// A run's directory, which is locked until this is dropped.
pub struct RunDir {
    path: PathBuf,
    /// The id by which plugins know the run.
    pub container_id: String,
    pub input: File,
}

impl RunDir {
    /// Creates the directory if necessary, and locks it. A plugin that an earlier agent started may hold the lock. That
    /// plugin gets `timeout` to finish, and is then killed.
    pub async fn lock(path: &Path, container_id: String, timeout: Duration) -> io::Result<RunDir> {
        fs::create_dir_all(path)?;
        // The mount table lists the namespace's mount by its real path.
        let path = path.canonicalize()?;
        let input = File::options().read(true).write(true).create(true).truncate(false).open(path.join(INPUT))?;
        let deadline = Instant::now() + timeout;
        let locked = (|| async { input.try_lock() }).retry(LOCK_BACKOFF).when(|_| Instant::now() < deadline).await;
        let dir = RunDir { path, container_id, input };
        // While the lock is held, the plugin's process group has a member, so its id cannot have been reused.
        if locked.is_err()
            && let Some(group) = dir.load_process_group()
        {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        Ok(dir)
    }

    /// Records the process group of the plugin that has just started, so that a later agent can kill it.
    pub fn save_process_group(&self, group: Pid) {
        let _ = fs::write(self.path.join(PID), group.as_raw_nonzero().to_string());
    }

    fn load_process_group(&self) -> Option<Pid> {
        let id = fs::read_to_string(self.path.join(PID)).ok()?.parse().ok()?;
        // A signal to group 1 would reach every process.
        if id > 1 { Pid::from_raw(id) } else { None }
    }

    /// Reads the record, which is empty if none has been saved.
    pub fn load(&self) -> io::Result<Record> {
        match fs::read(self.path.join(RECORD)) {
            Ok(json) => Ok(serde_json::from_slice(&json)?),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Record::default()),
            Err(error) => Err(error),
        }
    }

    /// Writes the record atomically and durably. A plugin's address lease survives a power failure, so the record that
    /// frees the lease must survive it too.
    pub fn save(&self, record: &Record) -> io::Result<()> {
        write_atomically(&self.path.join(RECORD), &serde_json::to_vec(record)?)?;
        // This directory and `netns` may both be new, so the directories that hold them are synced too.
        for dir in self.path.ancestors().skip(1).take(2) {
            File::open(dir)?.sync_all()?;
        }
        Ok(())
    }

    /// Bind-mounts the pause container's network namespace in this directory, unless it is mounted already.
    pub fn pin_namespace(&self, pause: &PauseContainer) -> Result<(), CniError> {
        let target = self.path.join(NAMESPACE);
        if is_mounted(&target)? {
            return Ok(());
        }
        let pid = pause.pid.ok_or(CniError::NoPauseProcess)?;
        let namespace = File::open(format!("/proc/{pid}/ns/net")).map_err(|_| CniError::NoPauseProcess)?;
        // The checks come after the namespace is opened, which proves that the open namespace is the container's. It
        // must not be that of a process that reused the pid, or the host's.
        verified_pid(pause)?;
        if namespace.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino() {
            return Err(CniError::NoPauseProcess);
        }
        File::create(&target)?;
        rustix::mount::mount_bind(format!("/proc/self/fd/{}", namespace.as_raw_fd()), target)
            .map_err(io::Error::from)?;
        Ok(())
    }

    /// The path of the namespace, if it is mounted.
    pub fn pinned_namespace(&self) -> Option<PathBuf> {
        let path = self.path.join(NAMESPACE);
        is_mounted(&path).unwrap_or(false).then_some(path)
    }

    /// Unmounts the namespace and removes the directory.
    pub fn remove(self) -> io::Result<()> {
        let namespace = self.path.join(NAMESPACE);
        if is_mounted(&namespace)? {
            rustix::mount::unmount(namespace, UnmountFlags::DETACH)?;
        }
        for file in fs::read_dir(&self.path)? {
            fs::remove_file(file?.path())?;
        }
        fs::remove_dir(&self.path)
    }
}

/// Returns the pause container's pid, if that process is still in the container's cgroup. The container may have died,
/// and another process may have its pid.
pub fn verified_pid(pause: &PauseContainer) -> Result<u32, CniError> {
    let pid = pause.pid.ok_or(CniError::NoPauseProcess)?;
    match fs::read_to_string(format!("/proc/{pid}/cgroup")) {
        Ok(cgroups) if cgroups.contains(pause.id.as_str()) => Ok(pid),
        _ => Err(CniError::NoPauseProcess),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stored_record_is_read_and_written_back_unchanged() {
        let json = concat!(
            r#"{"links":[{"name":"eth0","list":{"cniVersion":"1.0.0","name":"net","plugins":[{"type":"bridge"}]},"#,
            r#""result":{"ips":[]}}],"is_whole":true}"#
        );
        let state_dir = tempfile::tempdir().unwrap();
        let path = state_dir.path().join("netns/1b_2");
        let dir = RunDir::lock(&path, "0a_1b_2".to_owned(), Duration::ZERO).await.unwrap();
        assert!(!dir.load().unwrap().is_complete);

        fs::write(path.join(RECORD), json).unwrap();
        let record = dir.load().unwrap();
        assert!(record.is_complete);
        dir.save(&record).unwrap();
        assert_eq!(fs::read_to_string(path.join(RECORD)).unwrap(), json);

        dir.remove().unwrap();
        assert!(!path.exists());
    }
}
