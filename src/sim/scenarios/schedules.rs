//! The standard workloads of a job that runs on a schedule.

use std::sync::Arc;

use super::Scenario;
use super::standard::{DRAIN, seconds};
use crate::sim::fault::Fault;
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{Program, name, stack, task};
use crate::sim::script::Step::{Ask, Inject, MoveClock};
use crate::sim::script::{Request, Step};
use crate::spec::{Job, Overlap, Schedule, Stack};

/// The name of the job that [`backup`] makes.
pub const BACKUP: &str = "backup";
/// No simulation comes to a due time of this expression. A script ends with it, so that the host can settle.
pub const FAR_OFF: &str = "cron(0 0 1 1 ? 2100)";
pub const YEAR: i32 = 365 * 24 * 3600;

pub fn workloads() -> Vec<Scenario> {
    vec![schedule(), downtime(), replaced_runs()]
}

pub fn backup(program: Program, schedule: Schedule) -> Job {
    Job { schedule: Some(Arc::new(schedule)), ..Job::new(task(BACKUP, [program.container("main")])) }
}

fn apply(program: Program, schedule: Schedule) -> Step {
    Ask(Request::Apply(Stack { jobs: [(name(BACKUP), backup(program, schedule))].into(), ..stack([], []) }))
}

/// Objects unless the runs that started were due at these seconds after the first of them.
fn expect_due_times(journal: &[Line], expected: &[u64]) -> Option<String> {
    let mut due_times = Vec::new();
    for line in journal {
        if let Entry::Happened(container, Transition::Started) = &line.entry {
            due_times.extend(container.assignment.due());
        }
    }
    let seconds: Vec<_> = due_times.iter().map(|due| due.since(due_times[0])).map(|span| span.as_secs()).collect();
    (seconds != expected).then(|| format!("the runs should be due after {expected:?} s, not after {seconds:?} s"))
}

/// The wall clock goes back over two due times, is a year ahead for a moment, and is corrected.
fn schedule() -> Scenario {
    let program = Program::job(700, 0);
    let script = vec![
        apply(program, Schedule::new("@every 20s")),
        seconds(45),
        MoveClock(-30),
        seconds(50),
        MoveClock(YEAR),
        seconds(8),
        MoveClock(-YEAR),
        seconds(12),
        apply(program, Schedule::new(FAR_OFF)),
    ];
    let once_each = |journal: &[Line]| expect_due_times(journal, &[0, 20, 40, u64::from(YEAR.unsigned_abs()) + 40, 60]);
    Scenario { expectation: Some(once_each), ..Scenario::new("schedule", script) }
}

/// A reboot cuts the first run short, and a drain lasts for two due times. Every run that ends by itself fails.
fn downtime() -> Scenario {
    let program = Program::job(8_000, 1);
    let script = vec![
        apply(program, Schedule::new("@every 20s")),
        seconds(24),
        Inject(Fault::Reboot),
        seconds(10),
        DRAIN,
        seconds(30),
        Ask(Request::Resume),
        seconds(20),
        apply(program, Schedule::new(FAR_OFF)),
    ];
    let one_for_the_drain = |journal: &[Line]| expect_due_times(journal, &[0, 40, 60]);
    Scenario { expectation: Some(one_for_the_drain), ..Scenario::new("downtime", script) }
}

/// Each run is still going on when the next is due, and is slow to stop.
fn replaced_runs() -> Scenario {
    let program = Program { stops_in: Some(2_000), ..Program::job(15_000, 0) };
    let replacing = |expression| apply(program, Schedule { overlap: Overlap::Replace, ..Schedule::new(expression) });
    let script = vec![replacing("@every 10s"), seconds(25), replacing(FAR_OFF)];
    let both = |journal: &[Line]| expect_due_times(journal, &[0, 10]);
    Scenario { expectation: Some(both), ..Scenario::new("replaced-runs", script) }
}
