//! The checks of the host, which the agent makes at its start and `doctor` shows.

mod capabilities;
mod docker;
mod units;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

pub use self::units::check_containers;
use crate::adapters::docker::{Connection, Facts};
use crate::adapters::linux::{Hierarchy, NetworkList, StateDir};
use crate::model::HostCapabilities;
use crate::spec::{Config, ImagesConfig, Size};

/// An agent with containers to look after does not wait for a Docker that hangs.
const DOCKER_PATIENCE: Duration = Duration::from_secs(2);
const STATE_MIN_FREE: Size = Size(64 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    /// The configuration says so, or it does not apply.
    Skipped,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    /// What was found, and for a fault how to mend it.
    pub message: String,
}

impl Level {
    pub fn of(self, check: &'static str, message: impl ToString) -> Finding {
        Finding { check, level: self, message: message.to_string() }
    }
}

pub struct Preflight {
    pub findings: Vec<Finding>,
    pub capabilities: HostCapabilities,
    pub network: Option<NetworkList>,
}

impl Preflight {
    pub async fn run(config: &Config, dir: &StateDir, docker: &Connection) -> Preflight {
        let (facts, docker_pid, units) =
            futures::join!(docker.facts(DOCKER_PATIENCE), docker.process(), units::check(config, dir));
        let capabilities = HostCapabilities {
            has_cgroup_v2: Hierarchy::of_this_host() == Hierarchy::V2,
            ignored_limits: facts.as_ref().map(|facts| facts.ignored_limits.clone()).unwrap_or_default(),
            ..HostCapabilities::default()
        };
        let mut preflight = Preflight { findings: docker::check(&facts), capabilities, network: None };
        preflight.findings.push(capabilities::init());
        preflight.find_capabilities(config, facts.as_ref().ok(), docker_pid).await;
        preflight.findings.extend(free_disk("state disk", dir.path(), STATE_MIN_FREE));
        preflight.findings.extend(facts.iter().flat_map(|facts| dockers_disks(facts, &config.images)));
        preflight.findings.push(units);
        preflight
    }

    /// What keeps the agent from starting, now and at any retry. Docker may yet come, and so is not among them.
    pub fn fatal(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.level == Level::Error && finding.check != docker::REACH)
    }
}

/// Logs and volumes are in Docker's root folder. Images can be elsewhere.
fn dockers_disks(facts: &Facts, config: &ImagesConfig) -> Vec<Finding> {
    let root = Path::new(&facts.root_dir);
    let images = match config.disk.as_ref().or(facts.images_dir.as_ref()).filter(|folder| *folder != root) {
        Some(folder) if !folder.exists() => Some(Level::Warning.of(
            "image disk",
            format!("there is no {folder:?}, so min_free cannot act; set [images] disk to where Docker keeps images"),
        )),
        folder => folder.and_then(|folder| free_disk("image disk", folder, config.min_free)),
    };
    free_disk("docker disk", root, config.min_free).into_iter().chain(images).collect()
}

fn free_disk(check: &'static str, path: &Path, least: Size) -> Option<Finding> {
    let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    let free = Size(disk.f_bavail.saturating_mul(disk.f_frsize).try_into().unwrap_or(i64::MAX));
    Some(match free >= least {
        true => Level::Ok.of(check, format!("{free} free for {path:?}")),
        false => {
            Level::Warning.of(check, format!("only {free} is free for {path:?}; make room, to have at least {least}"))
        }
    })
}
