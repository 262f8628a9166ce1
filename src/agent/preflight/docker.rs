//! Checks that Docker answers and is recent enough, and reports what it cannot do.

use super::Finding;
use crate::adapters::docker::{ConnectError, DaemonInfo, Version};
use crate::base::text::listed;
use crate::spec::Limit;

/// The name of the check that Docker answers.
pub const REACHABILITY_CHECK: &str = "docker";
/// The API version of Docker 20.10.
const OLDEST_API: Version = Version([1, 41, 0]);
const PODMAN: &str = "this is Podman, which Longshore is not tested with. Its API has what plain tasks, services and \
    daemons need. It has no `links`, and of Docker's log drivers only json-file, journald and none, so FireLens, logging \
    to log-sink and logs.awslogs fail; use Docker for those";
const ROOTLESS: &str = "tasks, services, daemons, published ports and Docker's volumes work. Task cgroups, CSI node \
    drivers, CNI and interfaces do not, host ports below 1024 need net.ipv4.ip_unprivileged_port_start, and task metadata \
    needs metadata.listen. A daemon with a TCP port needs a health check or `ready: running`";

/// Judges what Docker says about itself.
pub fn check(facts: &Result<DaemonInfo, ConnectError>) -> Vec<Finding> {
    let facts = match facts {
        Ok(facts) => facts,
        Err(error) => return vec![Finding::error(REACHABILITY_CHECK, error)],
    };
    let DaemonInfo { version, cgroup_driver, .. } = facts;
    let mut findings = vec![
        Finding::ok(REACHABILITY_CHECK, format!("version {version}, with the cgroup driver {cgroup_driver}")),
        check_api_version(&facts.api_version),
        check_live_restore(facts),
        check_limits(facts),
    ];
    if facts.is_podman {
        findings.push(Finding::warning("podman", PODMAN));
    }
    if facts.is_rootless {
        findings.push(Finding::warning("rootless", ROOTLESS));
    }
    findings
}

fn check_api_version(version: &str) -> Finding {
    if Version::parse(version).is_some_and(|parsed| parsed < OLDEST_API) {
        Finding::error("docker api", format!("version {version} is too old; upgrade Docker to 20.10 or later"))
    } else {
        Finding::ok("docker api", format!("version {version}"))
    }
}

fn check_live_restore(facts: &DaemonInfo) -> Finding {
    if facts.is_podman {
        Finding::skipped("live-restore", "Podman has no such setting")
    } else if facts.has_live_restore {
        Finding::ok("live-restore", "containers outlive a restart of Docker")
    } else {
        let message = "a restart of Docker stops every container, in no order; set \"live-restore\": true in \
            /etc/docker/daemon.json";
        Finding::warning("live-restore", message)
    }
}

/// Reports the limits that Docker ignores. Swappiness alone is no warning, as no host with cgroup v2 can have it.
fn check_limits(DaemonInfo { ignored_limits, is_rootless, .. }: &DaemonInfo) -> Finding {
    let lacks_swappiness = ignored_limits.contains(&Limit::Swappiness);
    let swappiness = if lacks_swappiness { "; swappiness has no effect with cgroup v2" } else { "" };
    let dropped_limits: Vec<_> = ignored_limits.iter().filter(|limit| **limit != Limit::Swappiness).collect();
    if dropped_limits.is_empty() {
        return Finding::ok("limits", format!("Docker applies limits on CPU and memory{swappiness}"));
    }
    let fix = if *is_rootless {
        "use cgroup v2, and have systemd delegate the cpu and memory controllers to Docker's user"
    } else {
        "boot with the cgroup controllers cpu and memory, and with swapaccount=1"
    };
    Finding::warning("limits", format!("Docker does not apply {}{swappiness}; {fix}", listed(dropped_limits)))
}
