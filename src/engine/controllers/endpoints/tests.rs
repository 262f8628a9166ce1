//! The order in which a task joins and leaves, with system daemons that report only when a test lets them.

use std::sync::Arc;

use crate::engine::policy::{system, workload_status};
use crate::engine::state::State;
use crate::engine::testing::{Host, name, service, task};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON, Report, TargetCheck, TargetTraffic, Traffic};
use crate::model::{CapabilityStatus, RunId, WorkloadState};
use crate::spec::{Capability, ServicePort, Workload};

fn host() -> Host {
    let (mut host, mut info) = (Host::new(), Host::info());
    let ingress = CapabilityStatus { name: Capability::Ingress, on: true, detail: String::new() };
    Arc::make_mut(&mut info.capabilities).capabilities.push(ingress);
    host.state = State::new(host.now, info, None, host.state.orphan_check().clone());
    host
}

fn web(tag: &str) -> Workload {
    let mut web = service("web", tag, 1);
    if let Workload::Service(service) = &mut web {
        service.ports.insert(name("http"), ServicePort::new(80));
    }
    web
}

/// Each daemon acknowledges the table until that stops changing. Every target passes its check, before `change`.
fn acknowledge(host: &mut Host, change: impl Fn(&mut Report)) {
    loop {
        let table = host.state.table().clone();
        let daemons =
            [NETWORK_DAEMON, PROXY_DAEMON].into_iter().flat_map(|daemon| system::running(&host.state, daemon));
        for id in daemons.map(|(run, _)| run.id().clone()).collect::<Vec<_>>() {
            let mut report = Report::new(id, table.number);
            for target in table.backends.iter().flat_map(|backend| &backend.targets) {
                report.checks.push(TargetCheck { run: target.run.clone(), port_name: name("http"), failure: None });
            }
            change(&mut report);
            host.state.record_daemon_report(report);
        }
        let runs = host.runs();
        host.settle();
        if *host.state.table() == table && host.runs() == runs {
            return;
        }
    }
}

fn serving(workload: Workload) -> Host {
    let mut host = host();
    host.apply([workload]);
    acknowledge(&mut host, |_| {});
    host.pass_time(60);
    host
}

fn tasks(host: &Host) -> Vec<String> {
    host.runs().into_iter().filter(|line| line.starts_with("web")).collect()
}

fn targets(host: &Host) -> Vec<RunId> {
    host.state.table().backends[0].targets.iter().map(|target| target.run.clone()).collect()
}

#[test]
fn a_one_off_alone_starts_no_daemon_and_the_last_removal_ends_them() {
    let mut host = host();
    host.run(task("report", "1"));
    assert_eq!(host.runs(), ["report:1 run"]);

    let mut host = serving(web("1"));
    host.apply([]);
    acknowledge(&mut host, |_| {});
    for run in ["web", PROXY_DAEMON, NETWORK_DAEMON] {
        host.exit(run, 0);
    }
    assert!(host.state.workloads().is_empty() && host.state.host_record().addresses.is_empty());
}

#[test]
fn an_old_task_leaves_once_the_new_one_has_passed_its_check_and_is_signalled_after_its_requests() {
    let mut host = serving(web("1"));
    let old = host.newest("web").id().clone();
    host.apply([web("2")]);
    acknowledge(&mut host, |report| report.checks.iter_mut().for_each(|it| it.failure = Some("refused".to_owned())));
    host.pass_time(60);
    assert_eq!(tasks(&host), ["web:1 run", "web:2 waits for ingress"]);

    acknowledge(&mut host, |_| {});
    host.pass_time(4);
    assert_eq!(targets(&host), [host.newest("web").id().clone()]);
    assert_eq!(tasks(&host), ["web:1 waits for ingress", "web:2 run"]);
    acknowledge(&mut host, |report| report.open = vec![(old.clone(), 2)]);
    host.pass_time(28);
    assert_eq!(tasks(&host), ["web:1 waits for requests", "web:2 run"]);
    host.pass_time(1);
    assert_eq!(tasks(&host), ["web:1 stop", "web:2 run"]);
    assert!(!host.state.runs().get(&old).unwrap().is_withdrawing());
}

#[test]
fn a_task_that_clients_have_cached_is_signalled_later_unless_it_is_the_last() {
    let mut host = serving(service("web", "1", 2));
    let all = host.state.table().names["web"].all.clone();
    for (count, expected) in [(1, ["web:1 run", "web:1 waits for requests"]), (0, ["web:1 stop", "web:1 stop"])] {
        host.apply([service("web", "1", count)]);
        acknowledge(&mut host, |report| report.cached.clone_from(&all));
        assert_eq!(tasks(&host), expected);
        assert_eq!(host.state.table().names["web"].ready.len(), count as usize);
    }
}

#[test]
fn a_task_whose_status_is_unknown_keeps_its_place() {
    let mut host = serving(web("1"));
    let (table, task) = (host.state.table().clone(), host.newest("web").id().task.clone());
    host.state.mark_status_unknown(&task);
    host.settle();
    assert_eq!(*host.state.table(), table);
}

#[test]
fn a_daemon_that_owes_a_report_for_a_minute_is_killed() {
    let mut host = serving(service("web", "1", 1));
    host.apply([service("web", "1", 2)]);
    host.pass_time(59);
    assert!(host.newest(NETWORK_DAEMON).is_serving());
    host.pass_time(1);
    assert_eq!(host.newest(NETWORK_DAEMON).desired().to_string(), "kill");
}

#[test]
fn a_service_is_not_ready_while_the_proxy_cannot_listen_for_it() {
    let mut host = serving(web("1"));
    acknowledge(&mut host, |report| report.listen_errors = [("web:80".to_owned(), "no address".to_owned())].into());
    let status = workload_status::of(&host.state, host.state.workload(&name("web")).unwrap());
    assert!(status.state == WorkloadState::Converging && status.ingress.unwrap().problem.unwrap().is_error);
}

#[test]
fn new_tasks_fail_only_by_enough_errors_that_the_old_ones_do_not_have() {
    let cases = [
        // (the requests and errors of the new task, those of the old task, whether it is rolled back)
        ((20, 11), (11, 1), true),
        ((19, 19), (50, 0), false),
        ((20, 10), (50, 0), false),
        ((20, 20), (50, 5), false),
        ((20, 20), (0, 0), false),
    ];
    for (new, old, is_rolled_back) in cases {
        let mut host = serving(web("1"));
        host.apply([web("2")]);
        acknowledge(&mut host, |_| {});
        let answers = targets(&host).into_iter().zip([old, new]);
        let targets = answers.map(|(run, (requests, errors))| TargetTraffic { run, requests, errors }).collect();
        host.state.record_traffic(&Traffic { targets, ..Traffic::default() });
        host.settle();
        assert_eq!(host.state.workload(&name("web")).unwrap().is_rolled_back(), is_rolled_back, "{new:?} {old:?}");
    }
}
