//! Whether Docker is there, and is one that the agent can work with.

use super::{Finding, Level};
use crate::runtime::docker::{Facts, NoDocker};

pub const REACH: &str = "docker";
/// That of Docker 20.10.
const OLDEST_API: (u32, u32) = (1, 41);

pub fn check(facts: &Result<Facts, NoDocker>) -> Vec<Finding> {
    let Facts { version, api_version, has_live_restore, cgroup_driver, .. } = match facts {
        Ok(facts) => facts,
        Err(error) => return vec![Level::Error.of(REACH, error)],
    };
    let api = api_version.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    vec![
        Level::Ok.of(REACH, format!("version {version}, with the cgroup driver {cgroup_driver}")),
        match api.is_some_and(|api| api < OLDEST_API) {
            true => Level::Error.of("docker api", format!("version {api_version} is too old; upgrade Docker to 20.10 or later")),
            false => Level::Ok.of("docker api", format!("version {api_version}")),
        },
        match has_live_restore {
            true => Level::Ok.of("live-restore", "containers outlive a restart of Docker"),
            false => Level::Warning.of("live-restore", "a restart of Docker stops every container, in no order; set \"live-restore\": true in /etc/docker/daemon.json"),
        },
    ]
}
