//! Checks the host. The agent runs these checks when it starts, and `doctor` shows their results.

mod capabilities;
mod docker;
mod units;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

pub use self::units::check_containers;
use crate::adapters::docker::{Connection, DaemonInfo};
use crate::adapters::linux::{Hierarchy, NetworkList, StateDir};
use crate::model::HostCapabilities;
use crate::spec::{Config, ImagesConfig, Size};

const STATE_MIN_FREE: Size = Size(64 << 20);

/// How serious a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    /// The configuration turns the check off, or the check does not apply to this host.
    Skipped,
    Warning,
    Error,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    /// What the check found, and how to fix it if it is a problem.
    pub message: String,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl ToString) -> Finding {
        Finding { check, level: Level::Ok, message: message.to_string() }
    }

    pub fn skipped(check: &'static str, message: impl ToString) -> Finding {
        Finding { check, level: Level::Skipped, message: message.to_string() }
    }

    pub fn warning(check: &'static str, message: impl ToString) -> Finding {
        Finding { check, level: Level::Warning, message: message.to_string() }
    }

    pub fn error(check: &'static str, message: impl ToString) -> Finding {
        Finding { check, level: Level::Error, message: message.to_string() }
    }
}

/// The results of all the checks, and what they learned that the agent needs.
pub struct Preflight {
    pub findings: Vec<Finding>,
    pub capabilities: HostCapabilities,
    /// The CNI network for `awsvpc` tasks, if CNI is usable.
    pub network: Option<NetworkList>,
}

impl Preflight {
    /// Runs every check. None of them changes the host. Docker gets `timeout` to answer.
    pub async fn run(config: &Config, dir: &StateDir, docker: &Connection, timeout: Duration) -> Preflight {
        let (facts, docker_pid, units) =
            futures::join!(docker.facts(timeout), docker.process(), units::check(config, dir));
        let capabilities = HostCapabilities {
            has_cgroup_v2: Hierarchy::of_this_host() == Hierarchy::V2,
            ignored_limits: facts.as_ref().map(|facts| facts.ignored_limits.clone()).unwrap_or_default(),
            ..HostCapabilities::default()
        };
        let mut preflight = Preflight { findings: docker::check(&facts), capabilities, network: None };
        preflight.findings.push(capabilities::check_init());
        preflight.detect_capabilities(config, facts.as_ref().ok(), docker_pid).await;
        preflight.findings.extend(check_free_space("state disk", dir.path(), STATE_MIN_FREE));
        if let Ok(facts) = &facts {
            preflight.findings.extend(check_free_space(
                "docker disk",
                Path::new(&facts.root_dir),
                config.images.min_free,
            ));
            preflight.findings.extend(check_image_disk(facts, &config.images));
        }
        preflight.findings.extend(config.notify_command.first().map(|program| check_notify_command(program)));
        preflight.findings.push(units);
        preflight
    }

    /// The errors that keep the agent from starting at any retry. An unreachable Docker is not one, as it may come up.
    pub fn fatal(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.level == Level::Error && finding.check != docker::REACHABILITY_CHECK)
    }
}

/// Checks the disk of Docker's images, unless they are in Docker's root folder with the logs and the volumes.
fn check_image_disk(facts: &DaemonInfo, config: &ImagesConfig) -> Option<Finding> {
    let folder = config.disk.as_ref().or(facts.images_dir.as_ref())?;
    if folder == Path::new(&facts.root_dir) {
        return None;
    }
    if !folder.exists() {
        let message =
            format!("there is no {folder:?}, so min_free cannot act; set images.disk to where Docker keeps images");
        return Some(Finding::warning("image disk", message));
    }
    check_free_space("image disk", folder, config.min_free)
}

/// Looks for the program as a shell would. Otherwise a typing error would show only when something has failed.
fn check_notify_command(program: &str) -> Finding {
    match which::which(program).ok() {
        Some(path) => Finding::ok("notify", format!("failures are told to {path:?}")),
        None => Finding::warning("notify", format!("there is no program {program:?} to run; correct notify.command")),
    }
}

/// Checks the disk that holds `path`, or that would hold it. Gives `None` if the disk cannot be measured.
fn check_free_space(check: &'static str, path: &Path, min_free: Size) -> Option<Finding> {
    let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    let free = Size(disk.f_bavail.saturating_mul(disk.f_frsize).try_into().unwrap_or(i64::MAX));
    Some(if free >= min_free {
        Finding::ok(check, format!("{free} free for {path:?}"))
    } else {
        Finding::warning(check, format!("only {free} is free for {path:?}; make room, to have at least {min_free}"))
    })
}
