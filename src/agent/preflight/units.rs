//! Checks that systemd drains the host at shutdown, and stops neither Docker nor a container before the drain.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use super::Finding;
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
const SHOW_TIMEOUT: Duration = Duration::from_secs(2);

/// Checks the units of the agent and of the drain.
pub async fn check(config: &Config, dir: &StateDir) -> Finding {
    if !sd_notify::booted().unwrap_or(false) || !dir.is_system() {
        return Finding::skipped(
            CHECK,
            "systemd does not run this agent; have the host's shutdown run `longshore shutdown`",
        );
    }
    let show = systemd::show(&[AGENT, DRAIN], "LoadState,ActiveState,UnitFileState,After,TimeoutStopUSec");
    match tokio::time::timeout(SHOW_TIMEOUT, show).await {
        Ok(Ok(units)) => match find_problem(&units, config.shutdown_budget()) {
            None => Finding::ok(CHECK, "a shutdown drains the host before Docker stops"),
            Some(problem) => Finding::warning(CHECK, problem),
        },
        _ => Finding::warning(CHECK, SHOW_FAILS),
    }
}

fn find_problem(units: &[Unit], budget: Duration) -> Option<String> {
    let [agent, drain] = units else { return Some(SHOW_FAILS.to_owned()) };
    for (name, unit, dependencies) in
        [(AGENT, agent, &["docker.service"][..]), (DRAIN, drain, &["docker.service", AGENT])]
    {
        if unit.get("LoadState") != "loaded" {
            return Some(format!(
                "{name} is not installed, so a shutdown does not drain the host; install the package or its units"
            ));
        } else if unit.get("UnitFileState") == "disabled" {
            return Some(format!("{name} does not start at boot; run `systemctl enable --now {name}`"));
        } else if let Some(other) = dependencies.iter().find(|other| !unit.lists("After", other)) {
            return Some(format!("{name} could be stopped after {other}; give it After={other}"));
        }
    }
    // The drain's unit starts after the agent's, so it is expected to be active only once the agent's is.
    if agent.get("ActiveState") == "active" && drain.get("ActiveState") != "active" {
        return Some(format!(
            "{DRAIN} is not active, so a shutdown does not drain the host; run `systemctl start {DRAIN}`"
        ));
    }
    if humantime::parse_duration(drain.get("TimeoutStopUSec")).is_ok_and(|timeout| timeout < budget) {
        return Some(format!("{DRAIN} is killed before shutdown.budget is over; raise its TimeoutStopSec"));
    }
    None
}

/// Checks the scope units that the running containers are in. Gives `None` if systemd manages none of them.
pub async fn check_containers(tasks: &[TaskStatus]) -> Option<Finding> {
    if !sd_notify::booted().unwrap_or(false) {
        return None;
    }
    let mut names = Vec::new();
    let mut scopes = Vec::new();
    for task in tasks {
        for id in task.containers.iter().filter_map(|container| container.runtime_id.as_ref()) {
            names.push(task.name.as_str());
            scopes.push(format!("docker-{id}.scope"));
        }
    }
    let Ok((scopes, slices)) = show_with_slices(&scopes).await else {
        return Some(Finding::warning(CONTAINERS_CHECK, SHOW_FAILS));
    };
    evaluate_containers(&names, &scopes, &slices)
}

async fn show_with_slices(scopes: &[String]) -> io::Result<(Vec<Unit>, Vec<Unit>)> {
    let scopes = systemd::show(scopes, "Id,ActiveState,Slice,Conflicts").await?;
    let slices: BTreeSet<_> = scopes.iter().flat_map(enclosing_slices).collect();
    let slices = systemd::show(&Vec::from_iter(slices), "Id,Conflicts").await?;
    Ok((scopes, slices))
}

/// Lists the slices that contain a scope, as stopping any of them stops the scope. `a-b.slice` is inside `a.slice`.
fn enclosing_slices(scope: &Unit) -> Vec<String> {
    let Some(path) = scope.get("Slice").strip_suffix(".slice").filter(|path| *path != "-") else { return Vec::new() };
    let ends = path.match_indices('-').map(|(end, _)| end).chain([path.len()]);
    ends.map(|end| format!("{}.slice", &path[..end])).collect()
}

/// Finds the containers that a shutdown would stop. `names` has the workload or task family of each of the `scopes`.
fn evaluate_containers(names: &[&str], scopes: &[Unit], slices: &[Unit]) -> Option<Finding> {
    let stopped: BTreeSet<_> =
        scopes.iter().chain(slices).filter(|unit| unit.stops_at_shutdown()).map(|unit| unit.get("Id")).collect();
    let mut running = 0;
    let mut affected = BTreeSet::new();
    let mut causes = BTreeSet::new();
    for (name, scope) in names.iter().zip(scopes).filter(|(_, scope)| scope.get("ActiveState") == "active") {
        running += 1;
        for unit in enclosing_slices(scope).into_iter().chain([scope.get("Id").to_owned()]) {
            if stopped.contains(unit.as_str()) {
                affected.insert(name);
                causes.insert(unit);
            }
        }
    }
    if running == 0 {
        None
    } else if affected.is_empty() {
        Some(Finding::ok(CONTAINERS_CHECK, "a shutdown leaves every running container to the drain"))
    } else {
        let affected = listed(affected);
        let causes = listed(causes);
        let message = format!(
            "a shutdown would stop {affected} before the drain and in no order, because it stops {causes}; see that each of \
             those units has DefaultDependencies=no, and run `systemctl daemon-reload`"
        );
        Some(Finding::warning(CONTAINERS_CHECK, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::preflight::Level;

    #[test]
    fn each_problem_of_the_units_is_named() {
        let good = "LoadState=loaded\nActiveState=active\nUnitFileState=enabled\nAfter=a.target docker.service\n\n\
            TimeoutStopUSec=30min\nLoadState=loaded\nAfter=longshore.service docker.service\nActiveState=active\nId=drain";
        let problem = |from, to| {
            find_problem(&Unit::parse_all(&good.replace(from, to)), Duration::from_secs(120)).unwrap_or_default()
        };
        assert_eq!(problem("30min", "infinity"), "");
        assert!(problem("30min", "1min 30s").contains("raise its TimeoutStopSec"));
        assert!(
            problem("longshore.service docker.service", "longshore.service").contains("give it After=docker.service")
        );
        assert!(problem("active\nId", "inactive").contains("is not active"));
        assert!(problem("enabled", "disabled").contains("does not start at boot"));
        assert!(problem("loaded", "not-found").contains("is not installed"));
    }

    #[test]
    fn a_container_that_a_shutdown_would_stop_is_named_with_the_unit_that_causes_it() {
        let scopes = Unit::parse_all(
            "Id=docker-1.scope\nActiveState=active\nSlice=system-a.slice\nConflicts=\n\n\
             Id=docker-2.scope\nActiveState=active\nSlice=apps-b.slice\nConflicts=\n\n\
             Id=docker-3.scope\nActiveState=inactive\nSlice=\nConflicts=",
        );
        assert_eq!(enclosing_slices(&scopes[1]), ["apps.slice", "apps-b.slice"]);
        let evaluate = |slices| evaluate_containers(&["web", "db", "job"], &scopes, &Unit::parse_all(slices)).unwrap();
        assert_eq!(evaluate("Id=apps.slice\nConflicts=").level, Level::Ok);
        let message = evaluate("Id=system-a.slice\nConflicts=\n\nId=apps.slice\nConflicts=shutdown.target").message;
        assert!(message.contains("would stop db before") && message.contains("stops apps.slice;"), "{message}");
        assert!(evaluate_containers(&["job"], &scopes[2..], &[]).is_none());
    }
}
