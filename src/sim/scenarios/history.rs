//! The standard workloads of a stack's history: moved tags, rollbacks, scaling, and a second copy.

use super::Scenario;
use super::releases::{MIGRATE, migration};
use super::standard::{logs, seconds};
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{Program, as_copy, name, service, stack, task, with_file};
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request, Step};
use crate::spec::{Service, Stack};

pub fn workloads() -> Vec<Scenario> {
    vec![history(), copies()]
}

fn web(version: u32) -> Service {
    service(with_file(task("web", [Program { version, ..Program::server(200) }.container("web")])), 1)
}

/// Sends each request once the one before has settled.
fn in_turn(requests: impl IntoIterator<Item = Request>) -> Vec<Step> {
    requests.into_iter().flat_map(|request| [Ask(request), Await(Goal::Ready), seconds(4)]).collect()
}

/// The id of the image of each container of this workload that was started, in order.
fn started_images(journal: &[Line], of: &str) -> Vec<String> {
    let mut images = Vec::new();
    for line in journal {
        if let Entry::Happened(info, Transition::Started) = &line.entry
            && info.name().as_str() == of
        {
            images.extend(info.assignment.pins.images.values().map(|image| image.id.to_string()));
        }
    }
    images
}

/// The tags move under a service, which is scaled, deployed on the new image, changed, and rolled back to its first
/// release. By then that release's image has been pruned, and its file has long been deleted.
fn history() -> Scenario {
    let application = |version| {
        let jobs = [(name(MIGRATE), migration(Program { version, ..Program::job(300, 0) }, &[]))].into();
        Stack { jobs, ..stack([], [Service { needs: vec![name(MIGRATE)], ..web(version) }]) }
    };
    let script = in_turn([
        Request::Apply(application(1)),
        Request::MoveTags,
        Request::Scale(name("web"), 2),
        Request::Apply(application(1)),
        Request::Apply(application(2)),
        Request::MoveTags,
        Request::RollBack(application(1)),
    ]);
    let is_exact = |journal: &[Line]| {
        let (web, migrations) = (started_images(journal, "web"), started_images(journal, MIGRATE));
        let is_right = web == ["web:1#0", "web:1#0", "web:1#1", "web:2#0", "web:1#0"]
            && migrations == ["main:1#0", "main:1#1", "main:2#0"];
        (!is_right).then(|| format!("only an apply should take a moved tag, and not {web:?} after {migrations:?}"))
    };
    Scenario { expectation: Some(is_exact), ..Scenario::new("history", script) }
}

/// A copy shares the original's daemon, and is changed and rolled back while the original runs on.
fn copies() -> Scenario {
    let version = |version| stack([logs(1)], [web(version)]);
    let script = in_turn([
        Request::Apply(version(1)),
        Request::Apply(as_copy(version(1))),
        Request::Apply(as_copy(version(2))),
        Request::RollBack(as_copy(version(1))),
    ]);
    let is_apart = |journal: &[Line]| {
        let starts = ["logs", "web", "staging/web"].map(|name| started_images(journal, name).len());
        (starts != [1, 1, 3])
            .then(|| format!("only the copy's service should restart, and there were {starts:?} starts"))
    };
    Scenario { expectation: Some(is_apart), ..Scenario::new("copies", script) }
}
