//! Whether Docker is there, is one that the agent can work with, and what it cannot do.

use super::{Finding, Level};
use crate::adapters::docker::{Facts, NoDocker, Version};
use crate::base::text::listed;
use crate::spec::Limit;

pub const REACH: &str = "docker";
/// That of Docker 20.10.
const OLDEST_API: Version = Version([1, 41, 0]);
const PODMAN: &str = "this is Podman, which Longshore is not tested with. Its API has what plain tasks, services and \
    daemons need. It has no `links`, and of Docker's log drivers only json-file, journald and none, so FireLens, logging \
    to log-sink and [logs] awslogs fail; use Docker for those";
const ROOTLESS: &str = "tasks, services, daemons, published ports and Docker's volumes work. Task cgroups, CSI node \
    drivers, CNI and interfaces do not, host ports below 1024 need net.ipv4.ip_unprivileged_port_start, and task metadata \
    needs [metadata] listen. A daemon with a TCP port needs a health check or `ready: running`";

pub fn check(facts: &Result<Facts, NoDocker>) -> Vec<Finding> {
    let facts = match facts {
        Ok(facts) => facts,
        Err(error) => return vec![Level::Error.of(REACH, error)],
    };
    let Facts { version, api_version, cgroup_driver, .. } = facts;
    let mut findings = vec![
        Level::Ok.of(REACH, format!("version {version}, with the cgroup driver {cgroup_driver}")),
        match Version::parse(api_version).is_some_and(|api| api < OLDEST_API) {
            true => Level::Error.of("docker api", format!("version {api_version} is too old; upgrade Docker to 20.10 or later")),
            false => Level::Ok.of("docker api", format!("version {api_version}")),
        },
        match facts.has_live_restore {
            _ if facts.is_podman => Level::Skipped.of("live-restore", "Podman has no such setting"),
            true => Level::Ok.of("live-restore", "containers outlive a restart of Docker"),
            false => Level::Warning.of("live-restore", "a restart of Docker stops every container, in no order; set \"live-restore\": true in /etc/docker/daemon.json"),
        },
        limits(facts),
    ];
    findings.extend(facts.is_podman.then(|| Level::Warning.of("podman", PODMAN)));
    findings.extend(facts.is_rootless.then(|| Level::Warning.of("rootless", ROOTLESS)));
    findings
}

/// Every host with cgroup v2 lacks swappiness and none can mend that, so it is told without a warning.
fn limits(Facts { ignored_limits, is_rootless, .. }: &Facts) -> Finding {
    let lacks_swappiness = ignored_limits.contains(&Limit::Swappiness);
    let swappiness = if lacks_swappiness { "; swappiness has no effect with cgroup v2" } else { "" };
    let dropped_limits: Vec<_> = ignored_limits.iter().filter(|limit| **limit != Limit::Swappiness).collect();
    if dropped_limits.is_empty() {
        return Level::Ok.of("limits", format!("Docker applies limits on CPU and memory{swappiness}"));
    }
    let fix = match is_rootless {
        true => "use cgroup v2, and have systemd delegate the cpu and memory controllers to Docker's user",
        false => "boot with the cgroup controllers cpu and memory, and with swapaccount=1",
    };
    Level::Warning.of("limits", format!("Docker does not apply {}{swappiness}; {fix}", listed(dropped_limits)))
}
