//! Whether systemd will drain the host when it shuts down, and before it stops Docker.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::process::Command;

use super::{Finding, Level};
use crate::host::StateDir;
use crate::spec::Config;

const CHECK: &str = "units";
const AGENT: &str = "longshore.service";
const DRAIN: &str = "longshore-drain.service";
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn check(config: &Config, dir: &StateDir) -> Finding {
    if !sd_notify::booted().unwrap_or(false) || !dir.is_system() {
        return Level::Skipped
            .of(CHECK, "systemd does not run this agent; have the host's shutdown run `longshore shutdown`");
    }
    let mut show = Command::new("systemctl");
    show.args(["show", AGENT, DRAIN, "--property=LoadState,ActiveState,UnitFileState,After,TimeoutStopUSec"]);
    match tokio::time::timeout(PATIENCE, show.kill_on_drop(true).output()).await {
        Ok(Ok(output)) if output.status.success() => {
            match fault(&String::from_utf8_lossy(&output.stdout), config.shutdown_budget()) {
                None => Level::Ok.of(CHECK, "a shutdown drains the host before Docker stops"),
                Some(fault) => Level::Warning.of(CHECK, fault),
            }
        }
        _ => Level::Warning.of(CHECK, "`systemctl show` fails; run it by hand to see why"),
    }
}

fn fault(shown: &str, budget: Duration) -> Option<String> {
    let mut units = shown
        .split("\n\n")
        .map(|unit| unit.lines().filter_map(|line| line.split_once('=')).collect::<BTreeMap<_, _>>());
    let (agent, drain) = (units.next().unwrap_or_default(), units.next().unwrap_or_default());
    for (name, unit, before) in [(AGENT, &agent, &["docker.service"][..]), (DRAIN, &drain, &["docker.service", AGENT])]
    {
        let is_after = |other: &&str| unit.get("After").is_some_and(|all| all.split(' ').any(|it| it == *other));
        if unit.get("LoadState") != Some(&"loaded") {
            return Some(format!(
                "{name} is not installed, so a shutdown does not drain the host; install the package or its units"
            ));
        } else if unit.get("UnitFileState") == Some(&"disabled") {
            return Some(format!("{name} does not start at boot; run `systemctl enable --now {name}`"));
        } else if let Some(other) = before.iter().find(|other| !is_after(other)) {
            return Some(format!("{name} could be stopped after {other}; give it After={other}"));
        }
    }
    // It starts after the agent, so only `doctor` can expect it to have.
    if agent.get("ActiveState") == Some(&"active") && drain.get("ActiveState") != Some(&"active") {
        return Some(format!(
            "{DRAIN} is not active, so a shutdown does not drain the host; run `systemctl start {DRAIN}`"
        ));
    }
    let timeout = drain.get("TimeoutStopUSec").and_then(|it| humantime::parse_duration(it).ok());
    timeout
        .filter(|timeout| *timeout < budget)
        .map(|_| format!("{DRAIN} is killed before [shutdown] budget is over; raise its TimeoutStopSec"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_of_the_units_is_named() {
        let good = "LoadState=loaded\nActiveState=active\nUnitFileState=enabled\nAfter=a.target docker.service\n\n\
            TimeoutStopUSec=30min\nLoadState=loaded\nAfter=longshore.service docker.service\nActiveState=active\nId=drain";
        let fault = |from, to| fault(&good.replace(from, to), Duration::from_secs(120)).unwrap_or_default();
        assert_eq!(fault("30min", "infinity"), "");
        assert!(fault("30min", "1min 30s").contains("raise its TimeoutStopSec"));
        assert!(
            fault("longshore.service docker.service", "longshore.service").contains("give it After=docker.service")
        );
        assert!(fault("active\nId", "inactive").contains("is not active"));
        assert!(fault("enabled", "disabled").contains("does not start at boot"));
        assert!(fault("loaded", "not-found").contains("is not installed"));
    }
}
