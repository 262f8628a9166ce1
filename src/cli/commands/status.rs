//! `status`: prints the state of the host, a row for each daemon, service and job, and one for each schedule.

use std::time::SystemTime;

use super::ps;
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::fleet::{HostRow, Liveness};
use crate::model::{HostStatus, JobOutcome, Kind, ScheduleStatus, WorkloadStatus};

#[derive(clap::Args)]
pub struct Args {
    /// Show only these daemons, services, jobs or stacks
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let mut host = client.status().await?;
    if let Some(selection) = ps::resolve_targets(&args.targets, client).await? {
        let tasks = client.tasks(true).await?;
        let has_a_task = |workload: &WorkloadStatus| {
            tasks.iter().any(|task| {
                (task.kind, &task.name) == (workload.kind, &workload.name) && selection.tasks.contains(&task.id)
            })
        };
        host.workloads.retain(|workload| selection.workloads.contains(&workload.name) || has_a_task(workload));
    }
    if args.json {
        return Ok(output::print_json(&host)?);
    }
    let fields = match client.is_for_fleet() {
        true => output::fields(fleet_fields(&host, &client.hosts().await?)),
        false => output::fields(host_fields(&host)),
    };
    output::print_lines(lines(&host, fields))?;
    Ok(output::print_lines(schedule_lines(&host, Timestamp(SystemTime::now())))?)
}

fn lines(host: &HostStatus, mut lines: Vec<String>) -> Vec<String> {
    if !host.workloads.is_empty() {
        let header = ["NAME", "KIND", "STACK", "STATE", "READY", "LAST FAILURE"];
        lines.push(String::new());
        lines.extend(output::table(header, host.workloads.iter().map(row)));
    }
    lines
}

/// Gives a table of the scheduled jobs after a blank line, or nothing if there are none.
fn schedule_lines(host: &HostStatus, now: Timestamp) -> Vec<String> {
    let mut rows = Vec::new();
    for workload in &host.workloads {
        if let Some(schedule) = &workload.schedule {
            let [times, next, last] = schedule_columns(schedule, now);
            rows.push([workload.name.to_string(), times, next, last]);
        }
    }
    if rows.is_empty() {
        return Vec::new();
    }
    [vec![String::new()], output::table(["JOB", "SCHEDULE", "NEXT RUN", "LAST RESULT"], rows)].concat()
}

/// Gives a job's schedule, its next due time and its last result.
pub fn schedule_columns(schedule: &ScheduleStatus, now: Timestamp) -> [String; 3] {
    let next = match (&schedule.error, schedule.next) {
        (Some(error), _) => format!("none: {error}"),
        (None, Some(next)) => format!("{next} (in {})", summary::in_seconds(next.since(now))),
        (None, None) => "none".to_owned(),
    };
    let last = schedule.last_result.as_ref().map(|last| {
        let when = format!("{} {} ago", last.outcome, summary::in_seconds(now.since(last.ended_at)));
        if last.outcome == JobOutcome::Succeeded { when } else { format!("{when}: {}", last.message) }
    });
    let times = match schedule.timezone.as_str() {
        "UTC" => schedule.expression.clone(),
        zone => format!("{} ({zone})", schedule.expression),
    };
    [times, next, output::or_empty(last)]
}

fn fleet_fields(
    HostStatus { capacity, reserved, store_error, .. }: &HostStatus,
    hosts: &[HostRow],
) -> [(&'static str, String); 5] {
    let count = |rows: &mut dyn Iterator<Item = &HostRow>| {
        let (up, others): (Vec<_>, Vec<_>) = rows.partition(|host| host.liveness == Liveness::Up);
        format!("{} of {} up", up.len(), up.len() + others.len())
    };
    [
        ("Hosts", count(&mut hosts.iter())),
        ("Managers", count(&mut hosts.iter().filter(|host| host.is_manager))),
        ("State", store_error.clone().unwrap_or("ok".to_owned())),
        ("CPU", format!("{} of {} reserved", reserved.cpu.0, capacity.cpu)),
        ("Memory", format!("{} of {} reserved", reserved.memory.0, capacity.memory)),
    ]
}

fn host_fields(host: &HostStatus) -> [(&'static str, String); 10] {
    let HostStatus { capacity, reserved, .. } = host;
    let gpus =
        if capacity.gpus > 0 { format!("{} of {} reserved", reserved.gpus, capacity.gpus) } else { String::new() };
    let capabilities =
        host.capabilities.iter().map(|status| format!("{} {}", status.name, if status.on { "on" } else { "off" }));
    [
        ("Host", format!("{} (Longshore {})", host.host_id, host.version)),
        ("State", summary::host_state(host)),
        ("Docker", host.docker_error.as_ref().map_or("ok".to_owned(), |why| format!("cannot be reached: {why}"))),
        ("Store", host.store_error.clone().unwrap_or("ok".to_owned())),
        ("CPU", format!("{} of {} reserved", reserved.cpu.0, capacity.cpu)),
        ("Memory", format!("{} of {} reserved", reserved.memory.0, capacity.memory)),
        ("GPUs", gpus),
        ("Ports", listed(&reserved.ports)),
        ("Interfaces", listed(&reserved.interfaces)),
        ("Capabilities", listed(capabilities)),
    ]
}

/// Says how many replicas are ready, as in `3/3`, or `3/3 (1 new)` in a rollout. This is empty for a job.
pub fn readiness(WorkloadStatus { kind, serving, ready, count, .. }: &WorkloadStatus) -> String {
    if *kind == Kind::Job {
        String::new()
    } else if serving == ready {
        format!("{serving}/{count}")
    } else {
        format!("{serving}/{count} ({ready} new)")
    }
}

fn row(workload: &WorkloadStatus) -> [String; 6] {
    let last_failure = match (&workload.last_failure, &workload.rollback) {
        (Some(failure), _) => failure.message.to_string(),
        (None, Some(rollback)) if !rollback.live.is_empty() => {
            format!("rolled back, except for {}: {}", listed(&rollback.live), rollback.reason)
        }
        (None, Some(rollback)) => format!("rolled back: {}", rollback.reason),
        (None, None) => String::new(),
    };
    [
        workload.name.local().to_string(),
        workload.kind.to_string(),
        workload.stack.to_string(),
        workload.state.to_string(),
        readiness(workload),
        last_failure,
    ]
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;
    use crate::base::clock::Now;
    use crate::cli::testing;
    use crate::model::{DrainCause, DrainState, DrainStatus, Rollback, StopCode};

    #[test]
    fn the_host_comes_above_its_workloads_and_their_last_failures() {
        let mut host = testing::ready_host().host;
        let rollback = Some(Rollback { at: Now::at_ms(0).wall, reason: "too slow".to_owned(), live: Vec::new() });
        let [rolled_back, failed, in_rollout] = &mut host.workloads[..] else { panic!("expected three workloads") };
        rolled_back.rollback = rollback.clone();
        failed.kind = Kind::Job;
        failed.rollback = rollback;
        failed.last_failure = Some(StopCode::Exited.because("exit 1"));
        in_rollout.ready = 1;
        expect![[r#"
            Host          5171a7ed0000 (Longshore 0.2.0)
            State         taking work
            Docker        ok
            Store         ok
            CPU           20 of 1024 CPU units reserved
            Memory        300 of 650 MiB reserved
            GPUs          0 of 2 reserved
            Ports         80/tcp
            Capabilities  cgroups on, mounts on, cni on, interfaces on, gpus on

            NAME   KIND     STACK  STATE  READY        LAST FAILURE
            logs   daemon   shop   ready  1/1          rolled back: too slow
            proxy  job      shop   ready               exit 1
            web    service  shop   ready  2/2 (1 new)"#]]
        .assert_eq(&lines(&host, output::fields(host_fields(&host))).join("\n"));
    }

    #[test]
    fn a_degraded_host_with_no_gpus_and_no_workloads_has_no_empty_rows() {
        let mut host = testing::ready_host().host;
        host.docker_error = Some("connection refused".to_owned());
        host.capacity.gpus = 0;
        host.capabilities.clear();
        host.workloads.clear();
        expect![[r#"
            Host    5171a7ed0000 (Longshore 0.2.0)
            State   degraded
            Docker  cannot be reached: connection refused
            Store   ok
            CPU     20 of 1024 CPU units reserved
            Memory  300 of 650 MiB reserved
            Ports   80/tcp"#]]
        .assert_eq(&lines(&host, output::fields(host_fields(&host))).join("\n"));
    }

    #[test]
    fn the_state_of_a_drained_host_says_who_drained_it_and_what_is_left() {
        let cases = [
            (DrainState::Drained, DrainCause::Operator, "drained by `longshore drain`; `longshore resume` ends that"),
            (DrainState::Draining, DrainCause::Shutdown, "being drained by a shutdown; yet to stop: web"),
            (DrainState::Stuck, DrainCause::Interrupt, "being drained by Ctrl-C, and stuck on web"),
        ];
        for (state, cause, expected) in cases {
            let mut host = testing::ready_host().host;
            host.drain = Some(DrainStatus {
                state,
                cause,
                deadline: Now::at_ms(0).wall,
                keep_daemons: false,
                killed: Vec::new(),
                remaining: vec!["web".to_owned()],
            });
            assert_eq!(host_fields(&host)[1], ("State", expected.to_owned()));
        }
    }
}
