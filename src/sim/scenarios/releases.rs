//! The standard workloads of an application that is released again and again.

use std::time::Duration;

use super::Scenario;
use super::standard::{DRAIN, seconds, times_of};
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{ContainerBuilder, DATA_PATH, Program, name, service, stack, task, with_host_path};
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request};
use crate::spec::{DeploymentLimits, Job, Need, RestartWith, Service, Stack, Update};

/// The name of the job that [`migration`] makes.
pub const MIGRATE: &str = "migrate";

pub fn workloads() -> Vec<Scenario> {
    vec![release(), rollback(), one_writer(), dependents()]
}

pub fn migration(program: Program, needs: &[&str]) -> Job {
    let needs = needs.iter().copied().map(name).collect();
    Job { needs, ..Job::new(task(MIGRATE, [program.container("main")])) }
}

fn plain(family: &str, program: Program, count: u32) -> Service {
    service(task(family, [program.container("main")]), count)
}

/// The versions that were started, in order.
fn versions(journal: &[Line], of: &str) -> Vec<u32> {
    let started = journal.iter().filter_map(|line| match &line.entry {
        Entry::Happened(info, Transition::Started) if info.name().as_str() == of => Some(info),
        _ => None,
    });
    started.map(|info| Program::of(info.definition()).version).collect()
}

/// A database, a migration and a service. The second release works, and the migration of the third fails.
fn release() -> Scenario {
    let application = |version, code| {
        let web = plain("web", Program { version, ..Program::server(300) }, 1);
        let web = Service { needs: vec![name("db"), name(MIGRATE)], ..web };
        let jobs = [(name(MIGRATE), migration(Program { version, ..Program::job(400, code) }, &["db"]))].into();
        Ask(Request::Apply(Stack { jobs, ..stack([], [plain("db", Program::server(100), 1), web]) }))
    };
    let releases = [application(1, 0), application(2, 0), application(3, 1)];
    let script = releases.into_iter().flat_map(|apply| [apply, Await(Goal::Ready), seconds(3)]);
    let in_order = |journal: &[Line]| {
        let started = (versions(journal, MIGRATE), versions(journal, "web"));
        let last_exit = |of| times_of(journal, of, |transition| matches!(transition, Transition::Exited(_))).pop();
        (started != (vec![1, 2, 3], vec![1, 2]) || last_exit("db") < last_exit("web"))
            .then(|| format!("each migration should run once, and the third keep its service back, not {started:?}"))
    };
    Scenario { expectation: Some(in_order), ..Scenario::new("release", script.chain([DRAIN]).collect()) }
}

/// A service whose bounds allow no extra task is given a version that crashes.
fn rollback() -> Scenario {
    let bounds = DeploymentLimits { minimum_healthy_percent: Some(50), maximum_percent: Some(100) };
    let apply = |program| Ask(Request::Apply(stack([], [Service { bounds, ..plain("web", program, 2) }])));
    let (good, bad) = (Program { version: 1, ..Program::server(300) }, Program { version: 2, ..Program::job(900, 1) });
    let back = |journal: &[Line]| {
        let started = versions(journal, "web");
        (started != [1, 1, 2, 2, 1]).then(|| format!("one task should try the new version twice, not {started:?}"))
    };
    let script = vec![apply(good), Await(Goal::Settled), apply(bad), Await(Goal::Ready)];
    Scenario { expectation: Some(back), ..Scenario::new("rollback", script) }
}

/// A service of one task that writes to [`DATA_PATH`].
pub fn database(family: &str, program: Program) -> Service {
    service(with_host_path(task(family, [program.container("main")]), DATA_PATH), 1)
}

/// A database that is slow to stop is changed, rolled back, and renamed while a service needs it.
pub fn one_writer() -> Scenario {
    let apply = |family, program: Program| {
        let web = plain("web", Program { version: u32::from(family != "db"), ..Program::server(100) }, 1);
        Ask(Request::Apply(stack([], [database(family, program), Service { needs: vec![name(family)], ..web }])))
    };
    let good = |version| Program { version, ..Program::server(2_000) };
    let steps = [
        apply("db", good(1)),
        apply("db", good(2)),
        apply("db", Program { version: 3, ..Program::job(500, 1) }),
        apply("store", good(2)),
    ];
    let in_turn = |journal: &[Line]| {
        let started = (versions(journal, "db"), versions(journal, "store"));
        (started != (vec![1, 2, 3, 3, 2], vec![2]))
            .then(|| format!("each version should have its turn, not {started:?}"))
    };
    let script = steps.into_iter().flat_map(|apply| [apply, Await(Goal::Ready), seconds(3)]).collect();
    Scenario { expectation: Some(in_turn), ..Scenario::new("one-writer", script) }
}

/// A service waits only for the start of a database that is slow to be healthy, and is restarted after its deploy.
fn dependents() -> Scenario {
    let apply = |version| {
        let program = Program { version, serves_after: 1_500, ..Program::server(100) };
        let db = service(task("db", [program.container("main").health_check(Duration::from_secs(1))]), 1);
        let need = Need { until_started: true, restart: Some(RestartWith::Deploys), ..Need::default() };
        let web = Service {
            needs: vec![name("db")],
            need_options: [(name("db"), need)].into(),
            update: Some(Update::Replace),
            ..plain("web", Program::server(100), 1)
        };
        Ask(Request::Apply(stack([], [db, web])))
    };
    let follows = |journal: &[Line]| {
        let [db, web] = ["db", "web"].map(|of| times_of(journal, of, |it| matches!(it, Transition::Started)));
        let is_right = matches!((&db[..], &web[..]), ([db_1, db_2], [web_1, web_2])
            if db_1 <= web_1 && *web_1 < *db_1 + Duration::from_millis(1_500) && db_2 < web_2);
        (!is_right).then(|| format!("web should start with db and again after it, not at {web:?} after {db:?}"))
    };
    let script = [1, 2].into_iter().flat_map(|version| [apply(version), Await(Goal::Ready), seconds(5)]);
    Scenario { expectation: Some(follows), ..Scenario::new("dependents", script.chain([DRAIN]).collect()) }
}
