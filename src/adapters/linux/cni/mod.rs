//! Attaches a run's network namespace to the CNI network and to its interfaces, and detaches it.
//!
//! Each run has a folder in `netns` in the state directory, for as long as anything is owed:
//!
//! | File | Is |
//! |---|---|
//! | `record.json` | every list as it was when ADD began, and each result since. DEL needs nothing else. |
//! | `namespace` | a mount that keeps the namespace, and an interface in it, alive after its container |
//! | `input` | the running plugin's standard input. Its lock keeps out the next agent while a dead one's plugin runs. |
//! | `pid` | that plugin's process group |

mod hosts;
mod list;
mod plugins;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::mount::UnmountFlags;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

pub use self::list::NetworkList;
pub use self::plugins::Plugins;
use super::mounts::is_mounted;
use super::sandbox::runs_in;
use crate::model::{Assignment, HostId, RunId};
use crate::ports::sandbox::Holder;

const RECORD: &str = "record.json";
const NAMESPACE: &str = "namespace";
const INPUT: &str = "input";
const PID: &str = "pid";
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A later release reads this too.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    links: Vec<Link>,
    is_whole: bool,
}

impl Record {
    fn address(&self, assignment: &Assignment) -> Option<IpAddr> {
        self.links.first().filter(|_| assignment.allocated.cni).and_then(|link| list::address(link.result.as_ref()?))
    }
}

/// One interface in the namespace.
#[derive(Serialize, Deserialize)]
struct Link {
    name: String,
    list: NetworkList,
    result: Option<Value>,
}

pub(super) struct Attachments {
    host: HostId,
    dir: PathBuf,
    plugins: Plugins,
    network: Option<NetworkList>,
}

/// A run's folder, locked.
struct Turn<'a> {
    plugins: &'a Plugins,
    /// What plugins know the run by.
    id: String,
    dir: PathBuf,
    input: File,
}

impl Attachments {
    pub fn new(host: HostId, state_dir: &Path, plugins: Plugins, network: Option<NetworkList>) -> Attachments {
        Attachments { host, dir: state_dir.join("netns"), plugins, network }
    }

    pub fn runs(&self) -> Vec<RunId> {
        runs_in(&self.dir, "", "")
    }

    async fn turn(&self, run: &RunId) -> io::Result<Turn<'_>> {
        fs::create_dir_all(self.dir.join(run.flat()))?;
        // The mount table knows it by its real path.
        let dir = self.dir.join(run.flat()).canonicalize()?;
        let input = File::options().read(true).write(true).create(true).truncate(false).open(dir.join(INPUT))?;
        let deadline = Instant::now() + self.plugins.timeout;
        while input.try_lock().is_err() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        if input.try_lock().is_err() {
            // While the lock is held the group has a member, so its number is no other's.
            let group = fs::read_to_string(dir.join(PID))
                .ok()
                .and_then(|pid| Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 1)?));
            let _ = group.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
        }
        Ok(Turn { plugins: &self.plugins, id: format!("{}_{}", self.host, run.flat()), dir, input })
    }

    pub async fn attach(&self, assignment: &Assignment, holder: &Holder) -> io::Result<Option<IpAddr>> {
        let turn = self.turn(&assignment.run).await?;
        let (deadline, mut pause) = (Instant::now() + self.plugins.timeout, FIRST_PAUSE);
        loop {
            match self.try_attach(&turn, assignment, holder).await {
                Err(error) if error.kind() == plugins::TRY_AGAIN && Instant::now() + pause < deadline => {
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                outcome => return outcome,
            }
        }
    }

    /// No plugin may get a second ADD without a DEL between them, so each try begins by undoing the last.
    async fn try_attach(
        &self,
        turn: &Turn<'_>,
        assignment: &Assignment,
        holder: &Holder,
    ) -> io::Result<Option<IpAddr>> {
        let mut record = turn.load()?;
        if !record.is_whole {
            turn.undo(&record).await?;
            record = Record { links: self.links(assignment).await?, is_whole: false };
            turn.pin(holder)?;
            turn.save(&record)?;
            for link in 0..record.links.len() {
                for plugin in 0..record.links[link].list.plugins.len() {
                    record.links[link].result = Some(turn.call("ADD", &record.links[link], plugin).await?);
                    turn.save(&record)?;
                }
            }
            // Most programs run well without it.
            if let Some(address) = record.address(assignment)
                && let Err(error) = hosts::add(process_of(holder)?, address)
            {
                tracing::warn!(
                    "the host name of {} will not resolve, as its /etc/hosts cannot be written: {error}",
                    assignment.run
                );
            }
            record.is_whole = true;
            turn.save(&record)?;
        }
        Ok(record.address(assignment))
    }

    /// `eth0` is from CNI or else from Docker.
    async fn links(&self, assignment: &Assignment) -> io::Result<Vec<Link>> {
        let network = assignment
            .allocated
            .cni
            .then(|| self.network.clone().ok_or_else(|| io::Error::other("the capability cni is off now")));
        let mut network = network.transpose()?;
        if let Some(list) = network.as_mut().filter(|list| list.versions().len() > 1) {
            list.cni_version = self.plugins.verify(list).await?;
        }
        let network = network.map(|list| (list.publishing(&assignment.task.publish), 0));
        let lists = network.into_iter().chain(assignment.task.interfaces.iter().map(NetworkList::moving).zip(1..));
        Ok(lists.map(|(list, number)| Link { name: format!("eth{number}"), list, result: None }).collect())
    }

    pub async fn detach(&self, run: &RunId) -> io::Result<()> {
        if !self.dir.join(run.flat()).exists() {
            return Ok(());
        }
        let turn = self.turn(run).await?;
        turn.undo(&turn.load()?).await?;
        if is_mounted(&turn.dir.join(NAMESPACE))? {
            rustix::mount::unmount(turn.dir.join(NAMESPACE), UnmountFlags::DETACH)?;
        }
        fs::read_dir(&turn.dir)?.try_for_each(|file| fs::remove_file(file?.path()))?;
        fs::remove_dir(&turn.dir)
    }
}

fn gone() -> io::Error {
    io::Error::other("the pause container's process cannot be found")
}

/// The container may have died, and its pid be another's.
fn process_of(holder: &Holder) -> io::Result<u32> {
    let is_its =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|it| it.contains(holder.id.as_str()));
    holder.pid.filter(is_its).ok_or_else(gone)
}

impl Turn<'_> {
    fn load(&self) -> io::Result<Record> {
        match fs::read(self.dir.join(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Record::default()),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    /// A lease outlives a loss of power, and so must this.
    fn save(&self, record: &Record) -> io::Result<()> {
        let draft = self.dir.join("draft");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.sync_all()?;
        fs::rename(draft, self.dir.join(RECORD))?;
        self.dir.ancestors().take(3).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// The holder is looked at after its namespace is open, which is then its own and not the host's.
    fn pin(&self, holder: &Holder) -> io::Result<()> {
        let target = self.dir.join(NAMESPACE);
        if is_mounted(&target)? {
            return Ok(());
        }
        let pid = holder.pid.ok_or_else(gone)?;
        let namespace = File::open(format!("/proc/{pid}/ns/net")).map_err(|_| gone())?;
        process_of(holder)?;
        if namespace.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino() {
            return Err(gone());
        }
        File::create(&target)?;
        Ok(rustix::mount::mount_bind(format!("/proc/self/fd/{}", namespace.as_raw_fd()), target)?)
    }

    /// Every plugin is told, last first, whatever the others answer.
    async fn undo(&self, record: &Record) -> io::Result<()> {
        let mut outcome = Ok(());
        for link in record.links.iter().rev() {
            for plugin in (0..link.list.plugins.len()).rev() {
                let undone = self.call("DEL", link, plugin).await.map(drop);
                // Against the specification, host-device fails if its interface is not there.
                outcome =
                    outcome.and(undone.or_else(|error| {
                        if error.to_string().contains("Link not found") { Ok(()) } else { Err(error) }
                    }));
            }
        }
        outcome
    }

    async fn call(&self, command: &str, link: &Link, plugin: usize) -> io::Result<Value> {
        // After a reboot there is no namespace, and DEL frees the rest.
        let namespace =
            Some(self.dir.join(NAMESPACE)).filter(|path| is_mounted(path).unwrap_or(false)).unwrap_or_default();
        let namespace = namespace.to_string_lossy();
        let variables = [
            ("CNI_COMMAND", command),
            ("CNI_CONTAINERID", &self.id),
            ("CNI_NETNS", &namespace),
            ("CNI_IFNAME", &link.name),
        ];
        let input = Value::from(link.list.input(plugin, link.result.as_ref()));
        let started = |group: Pid| drop(fs::write(self.dir.join(PID), group.as_raw_nonzero().to_string()));
        self.plugins.call(input["type"].as_str().unwrap_or_default(), &variables, &input, &self.input, started).await
    }
}
