//! Whether systemd will drain the host when it shuts down, and stop neither Docker nor a container before that.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use super::{Finding, Level};
use crate::adapters::linux::systemd::Unit;
use crate::adapters::linux::{StateDir, systemd};
use crate::base::text::listed;
use crate::model::TaskStatus;
use crate::spec::Config;

const CHECK: &str = "units";
const CONTAINERS_CHECK: &str = "task units";
const SHOW_FAILS: &str = "`systemctl show` fails; run it by hand to see why";
const AGENT: &str = "longshore.service";
const DRAIN: &str = "longshore-drain.service";
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn check(config: &Config, dir: &StateDir) -> Finding {
    if !sd_notify::booted().unwrap_or(false) || !dir.is_system() {
        return Level::Skipped
            .of(CHECK, "systemd does not run this agent; have the host's shutdown run `longshore shutdown`");
    }
    let show = systemd::show(&[AGENT, DRAIN], "LoadState,ActiveState,UnitFileState,After,TimeoutStopUSec");
    match tokio::time::timeout(PATIENCE, show).await {
        Ok(Ok(units)) => match fault(&units, config.shutdown_budget()) {
            None => Level::Ok.of(CHECK, "a shutdown drains the host before Docker stops"),
            Some(fault) => Level::Warning.of(CHECK, fault),
        },
        _ => Level::Warning.of(CHECK, SHOW_FAILS),
    }
}

fn fault(units: &[Unit], budget: Duration) -> Option<String> {
    let [agent, drain] = units else { return Some(SHOW_FAILS.to_owned()) };
    for (name, unit, before) in [(AGENT, agent, &["docker.service"][..]), (DRAIN, drain, &["docker.service", AGENT])] {
        if unit.get("LoadState") != "loaded" {
            return Some(format!(
                "{name} is not installed, so a shutdown does not drain the host; install the package or its units"
            ));
        } else if unit.get("UnitFileState") == "disabled" {
            return Some(format!("{name} does not start at boot; run `systemctl enable --now {name}`"));
        } else if let Some(other) = before.iter().find(|other| !unit.lists("After", other)) {
            return Some(format!("{name} could be stopped after {other}; give it After={other}"));
        }
    }
    // It starts after the agent, so only `doctor` can expect it to have.
    if agent.get("ActiveState") == "active" && drain.get("ActiveState") != "active" {
        return Some(format!(
            "{DRAIN} is not active, so a shutdown does not drain the host; run `systemctl start {DRAIN}`"
        ));
    }
    let timeout = humantime::parse_duration(drain.get("TimeoutStopUSec")).ok();
    timeout
        .filter(|timeout| *timeout < budget)
        .map(|_| format!("{DRAIN} is killed before [shutdown] budget is over; raise its TimeoutStopSec"))
}

/// Looks at the units that the running containers are really in. `None` if systemd manages none of them.
pub async fn check_containers(tasks: &[TaskStatus]) -> Option<Finding> {
    if !sd_notify::booted().unwrap_or(false) {
        return None;
    }
    let scopes = tasks.iter().flat_map(|task| {
        let ids = task.containers.iter().filter_map(|container| container.runtime_id.as_ref());
        ids.map(|id| (task.name.as_str(), format!("docker-{id}.scope")))
    });
    let (names, scopes): (Vec<_>, Vec<_>) = scopes.unzip();
    let Ok((scopes, slices)) = with_their_slices(&scopes).await else {
        return Some(Level::Warning.of(CONTAINERS_CHECK, SHOW_FAILS));
    };
    judge_containers(&names, &scopes, &slices)
}

async fn with_their_slices(scopes: &[String]) -> io::Result<(Vec<Unit>, Vec<Unit>)> {
    let scopes = systemd::show(scopes, "Id,ActiveState,Slice,Conflicts").await?;
    let slices: BTreeSet<_> = scopes.iter().flat_map(slices_above).collect();
    let slices = systemd::show(&Vec::from_iter(slices), "Id,Conflicts").await?;
    Ok((scopes, slices))
}

/// A unit stops with any slice that it is in, and `a-b.slice` is in `a.slice`.
fn slices_above(scope: &Unit) -> Vec<String> {
    let Some(path) = scope.get("Slice").strip_suffix(".slice").filter(|path| *path != "-") else { return Vec::new() };
    let ends = path.match_indices('-').map(|(end, _)| end).chain([path.len()]);
    ends.map(|end| format!("{}.slice", &path[..end])).collect()
}

/// `names` has, for each of the `scopes`, the daemon, service, job or family that its container is part of.
fn judge_containers(names: &[&str], scopes: &[Unit], slices: &[Unit]) -> Option<Finding> {
    let stopped: BTreeSet<_> =
        scopes.iter().chain(slices).filter(|unit| unit.stops_at_shutdown()).map(|unit| unit.get("Id")).collect();
    let (mut running, mut victims, mut causes) = (0, BTreeSet::new(), BTreeSet::new());
    for (name, scope) in names.iter().zip(scopes).filter(|(_, scope)| scope.get("ActiveState") == "active") {
        running += 1;
        for unit in slices_above(scope).into_iter().chain([scope.get("Id").to_owned()]) {
            if stopped.contains(unit.as_str()) {
                victims.insert(name);
                causes.insert(unit);
            }
        }
    }
    if running == 0 {
        None
    } else if victims.is_empty() {
        Some(Level::Ok.of(CONTAINERS_CHECK, "a shutdown leaves every running container to the drain"))
    } else {
        let (victims, causes) = (listed(victims), listed(causes));
        let message = format!(
            "a shutdown would stop {victims} before the drain and in no order, because it stops {causes}; see that each of \
             those units has DefaultDependencies=no, and run `systemctl daemon-reload`"
        );
        Some(Level::Warning.of(CONTAINERS_CHECK, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_of_the_units_is_named() {
        let good = "LoadState=loaded\nActiveState=active\nUnitFileState=enabled\nAfter=a.target docker.service\n\n\
            TimeoutStopUSec=30min\nLoadState=loaded\nAfter=longshore.service docker.service\nActiveState=active\nId=drain";
        let fault =
            |from, to| fault(&Unit::parse_all(&good.replace(from, to)), Duration::from_secs(120)).unwrap_or_default();
        assert_eq!(fault("30min", "infinity"), "");
        assert!(fault("30min", "1min 30s").contains("raise its TimeoutStopSec"));
        assert!(
            fault("longshore.service docker.service", "longshore.service").contains("give it After=docker.service")
        );
        assert!(fault("active\nId", "inactive").contains("is not active"));
        assert!(fault("enabled", "disabled").contains("does not start at boot"));
        assert!(fault("loaded", "not-found").contains("is not installed"));
    }

    #[test]
    fn a_container_that_a_shutdown_would_stop_is_named_with_the_unit_that_causes_it() {
        let scopes = Unit::parse_all(
            "Id=docker-1.scope\nActiveState=active\nSlice=system-a.slice\nConflicts=\n\n\
             Id=docker-2.scope\nActiveState=active\nSlice=apps-b.slice\nConflicts=\n\n\
             Id=docker-3.scope\nActiveState=inactive\nSlice=\nConflicts=",
        );
        assert_eq!(slices_above(&scopes[1]), ["apps.slice", "apps-b.slice"]);
        let judged = |slices| judge_containers(&["web", "db", "job"], &scopes, &Unit::parse_all(slices)).unwrap();
        assert_eq!(judged("Id=apps.slice\nConflicts=").level, Level::Ok);
        let message = judged("Id=system-a.slice\nConflicts=\n\nId=apps.slice\nConflicts=shutdown.target").message;
        assert!(message.contains("would stop db before") && message.contains("stops apps.slice;"), "{message}");
        assert!(judge_containers(&["job"], &scopes[2..], &[]).is_none());
    }
}
