//! The checks of the host, which the agent makes at its start and `doctor` shows.

mod capabilities;
mod docker;
mod units;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use crate::host::{NetworkList, StateDir};
use crate::protocol::Abilities;
use crate::runtime::docker::Connection;
use crate::spec::{Config, Size};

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
    pub abilities: Abilities,
    pub network: Option<NetworkList>,
}

impl Preflight {
    pub async fn run(config: &Config, dir: &StateDir, docker: &Connection) -> Preflight {
        let (facts, listener, units) =
            futures::join!(docker.facts(DOCKER_PATIENCE), docker.listener(), units::check(config, dir));
        let mut preflight =
            Preflight { findings: docker::check(&facts), abilities: Abilities::default(), network: None };
        preflight.findings.push(capabilities::init());
        preflight.find_capabilities(config, facts.as_ref().ok(), listener).await;
        preflight.findings.extend(free_disk("state disk", dir.path(), STATE_MIN_FREE));
        preflight.findings.extend(
            facts.iter().filter_map(|it| free_disk("docker disk", Path::new(&it.root_dir), config.images.min_free)),
        );
        preflight.findings.push(units);
        preflight
    }

    /// What keeps the agent from starting, now and at any retry. Docker may yet come, and so is not among them.
    pub fn fatal(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.level == Level::Error && finding.check != docker::REACH)
    }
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
