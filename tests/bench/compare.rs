//! The work that every contender does, and how it is timed.

use std::env;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use crate::Args;
use crate::contenders::{self, Contender};
use crate::figures::{Figures, Work, digits};
use crate::hosts::Hosts;
use crate::process::{self, CpuMeter};
use crate::stage::{EXIT_CODE, Role, Stage, pause};

/// How often in a round the quick pieces of work are done.
const REPEATS: usize = 5;
/// Time for Docker to finish what the last step left it.
const BREATH: Duration = Duration::from_millis(500);

/// Runs this benchmark again on a test host, whose Docker it may make a Swarm.
pub fn on_a_test_host() -> ExitCode {
    let (hosts, executable) = (Hosts::start(1), env::current_exe().unwrap());
    let mut again = hosts.on(1, &[executable.to_str().unwrap()]);
    again.args(env::args_os().skip(1)).arg("compare").current_dir(env::current_dir().unwrap());
    if again.status().unwrap().success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The contenders take turns, so that a slow spell of the machine falls on all.
pub fn run(stage: &Stage, args: &Args) -> Figures {
    let (mut figures, mut entries) = (Figures::default(), contenders::entries(args.tasks));
    entries.retain(|entry| args.includes(&entry.name));
    for round in 1..=args.rounds {
        for entry in &entries {
            let mut record = |work, value| {
                eprintln!("round {round}, {}: {work}: {}", entry.name, digits(value));
                figures.add(&entry.name, work, value);
            };
            // On a thread of its own, which the contender may move into another network namespace.
            let play = || play(stage, args, &mut *(entry.enter)(stage), &mut record);
            std::thread::scope(|scope| scope.spawn(play).join()).unwrap();
            stage.clear();
        }
    }
    figures
}

fn play(stage: &Stage, args: &Args, contender: &mut dyn Contender, record: &mut impl FnMut(Work, f64)) {
    let began = after_a_breath();
    contender.start_daemon();
    stage.nth(1, Role::Daemon, "start", began);
    for _ in 0..REPEATS {
        let began = after_a_breath();
        assert_eq!(contender.run_one_off(), Some(EXIT_CODE));
        record(Work::OneOff, seconds(began, SystemTime::now()));
    }
    for _ in 0..contender.revivals(REPEATS) {
        pause(BREATH);
        let died = contender.crash_daemon(stage);
        record(Work::Revival, seconds(died, stage.nth(1, Role::Daemon, "start", died)));
    }

    let began = after_a_breath();
    contender.start_tasks(args.tasks);
    record(Work::Up, seconds(began, stage.nth(args.tasks, Role::Task, "start", began)));
    contender.settle();
    idle(&contender.processes(), args.idle, record);
    if let Some(daemons) = contender.own_daemons() {
        record(Work::DaemonMemory, process::mebibytes(&daemons));
    }
    pause(BREATH);
    for _ in 0..REPEATS {
        let began = SystemTime::now();
        contender.list();
        record(Work::Listing, seconds(began, SystemTime::now()));
    }

    if let Some(agent) = contender.agent() {
        // A task dies meanwhile, so that an answer from memory is not a true one.
        agent.kill();
        let ((victim, _), began) = (stage.crash(Role::Task), after_a_breath());
        agent.recover(&victim);
        record(Work::Recovery, seconds(began, SystemTime::now()));
        stage.nth(1, Role::Task, "start", began);
        contender.settle();
    }
    assert_eq!(stage.running(Role::Task).len(), args.tasks as usize, "tasks were doubled or lost");

    let began = after_a_breath();
    contender.drain();
    if contender.awaits_drain() {
        record(Work::DrainCommand, seconds(began, SystemTime::now()));
    }
    let last_task = stage.nth(args.tasks, Role::Task, "die", began);
    record(Work::Drain, seconds(began, stage.nth(1, Role::Daemon, "die", began).max(last_task)));
    record(Work::Margin, seconds(last_task, stage.nth(1, Role::Daemon, "kill", began)));
}

fn idle(processes: &[u32], span: Duration, record: &mut impl FnMut(Work, f64)) {
    if processes.is_empty() {
        return;
    }
    let (meter, minutes) = (CpuMeter::of(processes.to_vec()), span.as_secs_f64() / 60.0);
    let written = || processes.iter().map(|id| process::written(*id)).fold(0, u32::wrapping_add);
    let before = (meter.seconds(), written());
    pause(span);
    record(Work::IdleCpu, (meter.seconds() - before.0) / minutes);
    record(Work::IdleWrites, f64::from(written().wrapping_sub(before.1)) / minutes);
    record(Work::Memory, process::mebibytes(processes));
}

fn after_a_breath() -> SystemTime {
    pause(BREATH);
    SystemTime::now()
}

/// Negative if `to` came first.
fn seconds(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).map_or_else(|early| -early.duration().as_secs_f64(), |span| span.as_secs_f64())
}
