//! The standard workloads of daemons, services and one-offs, and the parts from which other scenarios are built.

use std::sync::Arc;
use std::time::Duration;

use super::Scenario;
use crate::sim::fault::{Crash, Fault};
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{
    ABSENT_PROGRAM, Client, ContainerBuilder, DATA_PATH, LOG_DAEMON, Program, daemon, name, secret_value, service,
    stack, task, with_awsvpc, with_devices, with_host_path,
};
use crate::sim::script::Step::{Ask, Await, Inject, Pause};
use crate::sim::script::{Goal, Request, Step};
use crate::spec::{Condition, Cpu, Daemon, Service, TaskDefinition, VolumesFrom};

pub const DRAIN: Step = Ask(Request::Drain { deadline: None, keep_daemons: false });

pub fn workloads() -> Vec<Scenario> {
    vec![restart(), drain(), crash_loop(), rollout(), one_offs(), group(), resources(), attached(), changed_secret()]
}

/// A pause in a script.
pub fn seconds(seconds: u64) -> Step {
    Pause(Duration::from_secs(seconds))
}

/// A log daemon that serves after a moment, but whose health check takes Docker 10 s to run.
pub fn logs(version: u32) -> Daemon {
    let sink = Program { serves_after: 600, version, ..Program::server(300) }.container("sink");
    daemon(task(LOG_DAEMON, [sink.health_check(Duration::from_secs(10)).memory(50)]), &[])
}

/// A daemon that comes after the log daemon, and is ready when it listens.
pub fn proxy(version: u32) -> Daemon {
    let proxy = Program { serves_after: 300, version, ..Program::server(800) }.container("proxy");
    daemon(task("proxy", [proxy.port(80).memory(50).log_to_fluentd()]), &[LOG_DAEMON])
}

/// A service that cannot start without the log daemon.
pub fn web(program: Program, count: u32) -> Service {
    service(task("web", [program.container("app").memory(100).log_to_fluentd()]), count)
}

/// A task of a preparation, a sidecar and the main container, each of which waits for the one before.
pub fn chained_task(family: &str, main: Program) -> Arc<TaskDefinition> {
    let prepare = Program::job(400, 0).container("prepare").non_essential();
    let tunnel =
        Program { serves_after: 200, ..Program::server(500) }.container("tunnel").health_check(Duration::from_secs(2));
    let main = main.container("main").after("tunnel", Condition::Healthy).log_to_fluentd();
    task(family, [main, tunnel.after("prepare", Condition::Success), prepare])
}

/// The times at which a container of the workload or family `of` made a matching transition.
pub fn times_of(journal: &[Line], of: &str, is: impl Fn(Transition) -> bool) -> Vec<Duration> {
    let matters = |line: &&Line| matches!(&line.entry, Entry::Happened(info, transition) if is(*transition) && info.name().as_str() == of);
    journal.iter().filter(matters).map(|line| line.at).collect()
}

pub fn restart() -> Scenario {
    let mut script = vec![Ask(Request::Apply(stack([logs(1), proxy(1)], [web(Program::server(500), 2)])))];
    for crash in [Crash::KillAfter, Crash::KillDuring, Crash::KillBefore, Crash::KillAfter] {
        script.extend([Pause(Duration::from_millis(1_700)), Inject(Fault::Crash(crash))]);
    }
    script.extend([Await(Goal::Ready), seconds(20), Inject(Fault::Reboot), seconds(1), Await(Goal::Ready)]);
    let once_in_each_boot = |journal: &[Line]| {
        let created = [LOG_DAEMON, "proxy", "web"]
            .map(|name| times_of(journal, name, |transition| transition == Transition::Created).len());
        (created != [2, 2, 4]).then(|| format!("each container should be created once in each boot, not {created:?}"))
    };
    Scenario { expectation: Some(once_in_each_boot), ..Scenario::new("restart", script) }
}

pub fn drain() -> Scenario {
    let script = vec![
        Ask(Request::Apply(stack([logs(1), proxy(1)], [web(Program::ignoring_sigterm(), 1)]))),
        Ask(Request::Run(chained_task("report", Program::ignoring_sigterm()), 1)),
        seconds(15),
        DRAIN,
        Inject(Fault::KillContainer(Some(LOG_DAEMON))),
        seconds(3),
        Inject(Fault::KillAgent),
        Await(Goal::Drained),
    ];
    let last_down = |journal: &[Line]| {
        let exits = ["web", "report", "proxy"]
            .map(|name| times_of(journal, name, |transition| matches!(transition, Transition::Exited(_))).pop());
        let (starts, signal) = (
            times_of(journal, LOG_DAEMON, |it| it == Transition::Started),
            times_of(journal, LOG_DAEMON, |it| it == Transition::Signalled),
        );
        let is_right = starts.len() == 2 && exits.iter().all(|exit| exit.is_some() && exit.as_ref() < signal.first());
        (!is_right).then(|| "the log daemon should be restarted, and be signalled after all else has exited".to_owned())
    };
    Scenario { expectation: Some(last_down), ..Scenario::new("drain", script) }
}

pub fn crash_loop() -> Scenario {
    let flaky = Program { fails_first: 7, serves_after: 100, ..Program::server(100) }.container("sink");
    let logs = daemon(task(LOG_DAEMON, [flaky.health_check(Duration::from_secs(1))]), &[]);
    let apply = Ask(Request::Apply(stack([logs], [web(Program::server(100), 1)])));
    let doubling = |journal: &[Line]| {
        let (exits, starts) = (
            times_of(journal, LOG_DAEMON, |it| it == Transition::Exited(1)),
            times_of(journal, LOG_DAEMON, |it| it == Transition::Started),
        );
        let waits: Vec<_> =
            exits.iter().zip(starts.iter().skip(1)).map(|(exit, start)| (*start - *exit).as_secs_f64()).collect();
        let least = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 50.0];
        let is_right =
            waits.len() == 7 && waits.iter().zip(least).all(|(wait, least)| (least..least * 1.2 + 1.0).contains(wait));
        (!is_right).then(|| format!("the waits should double from 1 s up to a minute, and were {waits:.1?}"))
    };
    let script = vec![apply, seconds(25), Inject(Fault::KillAgent), seconds(1), Await(Goal::Ready)];
    Scenario { expectation: Some(doubling), ..Scenario::new("crash-loop", script) }
}

/// A daemon and a service are replaced. Then the daemon is pruned, and the service is scaled down.
fn rollout() -> Scenario {
    let web = |version, count| web(Program { version, ..Program::server(500) }, count);
    let stacks = [
        stack([logs(1), proxy(1)], [web(1, 2)]),
        stack([logs(1), proxy(2)], [web(2, 2)]),
        stack([logs(1)], [web(2, 1)]),
    ];
    Scenario::new(
        "rollout",
        stacks.into_iter().flat_map(|stack| [Ask(Request::Apply(stack)), Await(Goal::Ready)]).collect(),
    )
}

/// Two tasks take turns with the host's memory and a port, a third has a chain of containers, and a fourth is removed.
fn one_offs() -> Scenario {
    let big = |family, program: Program| task(family, [program.container("main").memory(400).port(9000)]);
    let script = vec![
        Ask(Request::Apply(stack([logs(1)], []))),
        Ask(Request::Run(big("slow", Program::server(2_000)), 1)),
        Ask(Request::Run(big("next", Program::job(100, 3)), 2)),
        Ask(Request::Run(chained_task("migrate", Program::job(1_000, 0)), 3)),
        seconds(6),
        Ask(Request::Stop { target: name("slow"), remove: true }),
        Await(Goal::Finished),
    ];
    Scenario::new("one-offs", script)
}

/// An `awsvpc` task with a secret. Its sidecar exits and is restarted, again and again, until the task's time is up.
fn group() -> Scenario {
    let (sidecar, main) =
        (Program::job(1_500, 9).container("sidecar").non_essential(), Program::server(300).container("main"));
    let mut job = with_awsvpc(task("job", [sidecar, main]));
    Arc::make_mut(&mut job).max_runtime = Some(Duration::from_secs(6));
    let restarted = |journal: &[Line]| {
        let counts = [Transition::Created, Transition::Started]
            .map(|wanted| times_of(journal, "job", |transition| transition == wanted).len());
        (counts[0] != 3 || counts[1] < 5)
            .then(|| format!("three containers should make five starts or more, not {counts:?}"))
    };
    Scenario {
        expectation: Some(restarted),
        ..Scenario::new("group", vec![Ask(Request::Run(job, 1)), Await(Goal::Finished)])
    }
}

/// On a Docker that cancels the starts of a dead agent, a client attaches to a task which takes its volumes from a
/// container that cannot start. The client of a second task has died.
pub fn attached() -> Scenario {
    let job = |client| Program { client: Some(client), ..Program::job(300, 0) }.container("main");
    let data = Program::ignoring_sigterm()
        .container("data")
        .non_essential()
        .with(|it| it.entry_point = vec![ABSENT_PROGRAM.to_owned()]);
    let from = VolumesFrom { source_container: name("data"), read_only: false };
    let main = job(Client::Attaches).with(|it| it.volumes_from.push(from)).after("first", Condition::Success);
    let first = Program::job(1_000, 0).container("first").non_essential();
    let script = vec![
        Ask(Request::Run(task("attached", [main, data, first]), 1)),
        Ask(Request::Run(task("orphan", [job(Client::Dies)]), 2)),
        Await(Goal::Finished),
    ];
    let all_run = |journal: &[Line]| {
        let exits = ["attached", "orphan"]
            .map(|name| times_of(journal, name, |transition| transition == Transition::Exited(0)).len());
        (exits != [2, 1]).then(|| format!("every container that can start should succeed, and {exits:?} did"))
    };
    Scenario { expectation: Some(all_run), cancels_starts: true, ..Scenario::new("attached", script) }
}

/// Two tasks, each with a cgroup and an address, take turns with the GPUs and with an interface that comes late.
/// A third has one container, and a cgroup only for its CPU weight.
fn resources() -> Scenario {
    let job = |gpus| {
        with_devices(
            task("job", [Program::job(800, 0).container("main"), Program::server(400).container("helper")]),
            gpus,
            true,
        )
    };
    let in_turn = |journal: &[Line]| {
        let taken = journal.iter().filter(|line| matches!(line.entry, Entry::Taken(..))).count();
        (taken != 7)
            .then(|| format!("three cgroups, two addresses and twice the interface should be taken, not {taken}"))
    };
    let mut weighted = task("weighted", [Program::job(800, 0).container("main")]);
    Arc::make_mut(&mut weighted).cpu = Some(Cpu(10));
    let script = vec![
        Ask(Request::Run(job(1), 1)),
        Ask(Request::Run(job(2), 2)),
        Ask(Request::Run(weighted, 3)),
        Await(Goal::Finished),
    ];
    Scenario { expectation: Some(in_turn), ..Scenario::new("resources", script) }
}

/// A secret changes, and the stack is applied twice. That rolls `web` once, and leaves the database alone.
pub fn changed_secret() -> Scenario {
    let user = |family| task(family, [Program::server(300).container("main").secret()]);
    let services = [service(user("web"), 2), service(with_host_path(user("db"), DATA_PATH), 1)];
    let apply = [Ask(Request::Apply(stack([], services))), Await(Goal::Ready), seconds(3)];
    let script = [&apply[..], &[Inject(Fault::ChangeSecret)], &apply, &apply].concat();
    let rolled_once = |journal: &[Line]| {
        let given = (secrets_given(journal, "web"), secrets_given(journal, "db"));
        (given != ([0, 0, 1, 1].map(secret_value).into(), vec![secret_value(0)]))
            .then(|| format!("only web should get the new value, and only once, not {given:?}"))
    };
    Scenario { expectation: Some(rolled_once), ..Scenario::new("changed-secret", script) }
}

/// The value of the secret in each container of the workload `of` that was started, in order.
pub fn secrets_given(journal: &[Line], of: &str) -> Vec<String> {
    let given = journal.iter().filter_map(|line| match &line.entry {
        Entry::Happened(info, Transition::Started) if info.name().as_str() == of => info.secret.clone(),
        _ => None,
    });
    given.collect()
}
