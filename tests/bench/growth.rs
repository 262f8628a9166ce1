//! What a task costs the agent when there are many, beside what it costs when there are a tenth as many.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::contenders::{Agent, Contender, Longshore, Settings};
use crate::figures::{Spread, digits, table};
use crate::process::{self, CpuMeter, succeed};
use crate::stage::{Role, Stage, pause, until};

const PHASES: [&str; 3] = ["start", "restore", "drain"];
/// How often each size is measured, as the smaller and the larger. The smaller is the noisier, and Docker is slow.
type Repeats = (usize, usize);
const ON_DOCKER: Repeats = (3, 1);
const IN_SIMULATOR: Repeats = (7, 7);

/// What an agent has used so far, and what it holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Use {
    cpu: f64,
    heap: f64,
}

/// What each phase took, beyond what an agent with no tasks takes.
type Costs = Vec<Use>;

pub fn run(stage: &Stage, real: u32, queued: u32, simulated: u32) {
    let mut answers = Vec::new();
    let mut rows = compare("Docker", &["submit"], real, ON_DOCKER, |tasks| submit(stage, tasks, Admission::AtOnce));
    rows.extend(compare("Docker, full host", &["submit"], queued, ON_DOCKER, |tasks| {
        submit(stage, tasks, Admission::OneAtATime)
    }));
    rows.extend(compare("Docker", &PHASES, real, ON_DOCKER, |tasks| {
        answers.clear();
        on_docker(stage, tasks, &mut answers)
    }));
    rows.extend(compare("simulator", &PHASES, simulated, IN_SIMULATOR, |tasks| {
        let mut itself = Command::new(std::env::current_exe().unwrap());
        serde_json::from_str(&succeed(itself.args(["simulate", &tasks.to_string()]))).unwrap()
    }));
    let head = ["Per task", "CPU at a tenth, ms", "CPU, ms", "Ratio", "Heap at a tenth, KiB", "Heap, KiB", "Ratio"];
    println!("{}", table(&head, rows));
    if !answers.is_empty() {
        println!("While {real} tasks started and drained, `status` took {} s.", Spread::of(&answers));
    }
}

fn compare(
    place: &str,
    phases: &[&str],
    tasks: u32,
    repeats: Repeats,
    mut measure: impl FnMut(u32) -> Costs,
) -> Vec<Vec<String>> {
    let tenth = tasks / 10;
    if tenth == 0 {
        return Vec::new();
    }
    // The sizes take turns, so that a slow minute of the machine falls on both.
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for left in (0..repeats.0).rev() {
        few.push(measure(tenth));
        if left < repeats.1 {
            many.push(measure(tasks));
        }
    }
    let cells = |phase: usize, of: fn(Use) -> f64| {
        let median = |runs: &[Costs]| Spread::of(&runs.iter().map(|costs| of(costs[phase])).collect::<Vec<_>>()).median;
        let (few, many) = (median(&few) / f64::from(tenth), median(&many) / f64::from(tasks));
        [few, many, many / few].map(digits)
    };
    let row = |(phase, name)| {
        let (cpu, heap) = (cells(phase, |used| used.cpu * 1000.0), cells(phase, |used| used.heap / 1024.0));
        [&[format!("{tasks}, {place}: {name}")][..], &cpu, &heap].concat()
    };
    phases.iter().enumerate().map(row).collect()
}

struct Gauge(u32, CpuMeter);

impl Gauge {
    fn on(process: u32) -> Gauge {
        Gauge(process, CpuMeter::of(vec![process]))
    }

    fn read(&self) -> Use {
        Use { cpu: self.1.seconds(), heap: process::heap(self.0) }
    }
}

fn beyond(used: Use, cpu: f64, empty: Use) -> Use {
    Use { cpu: used.cpu - cpu, heap: used.heap - empty.heap }
}

fn on_docker(stage: &Stage, tasks: u32, answers: &mut Vec<f64>) -> Costs {
    eprintln!("{tasks} tasks on Docker");
    let mut longshore = Longshore::new(stage, Settings::Default);
    longshore.start_daemon();
    succeed(&mut longshore.command(&["wait", "daemon"]));
    let (gauge, empty) = restore(&mut longshore);

    let began = SystemTime::now();
    longshore.start_tasks(tasks);
    asking(&longshore, answers, || stage.nth(tasks, Role::Task, "start", began));
    longshore.settle();
    let started = gauge.read();

    let (gauge, restored) = restore(&mut longshore);
    asking(&longshore, answers, || succeed(&mut longshore.command(&["drain"])));
    vec![
        beyond(started, empty.cpu, empty),
        beyond(restored, empty.cpu, empty),
        beyond(gauge.read(), restored.cpu, empty),
    ]
}

#[derive(PartialEq)]
enum Admission {
    AtOnce,
    /// Each task reserves all the memory, so the first runs and the others wait for it.
    OneAtATime,
}

/// Submits one-offs that go on running, with one `run --detach` after another. The cost runs until each has been
/// started, or waits for memory.
fn submit(stage: &Stage, tasks: u32, admission: Admission) -> Costs {
    eprintln!("{tasks} one-offs on Docker");
    let mut longshore = Longshore::new(stage, Settings::Default);
    let (gauge, empty) = restore(&mut longshore);
    let mut task = longshore.task(Role::Task);
    if admission == Admission::OneAtATime {
        task["containerDefinitions"][0]["memory"] = longshore.ask(&["status"]).unwrap()["capacity"]["memory"].take();
    }
    let file = longshore.write("submitted", &task);
    for _ in 0..tasks {
        succeed(&mut longshore.command(&["run", "--detach", &file]));
    }
    until("every task to run or to wait", || {
        pause(Duration::from_secs(1));
        let rows = longshore.ask(&["ps"])?;
        let is_there = |row: &&Value| row["state"] == "running" || row["waiting"]["code"] == "room";
        (rows.as_array()?.iter().filter(is_there).count() == tasks as usize).then_some(())
    });
    vec![beyond(gauge.read(), empty.cpu, empty)]
}

fn restore(longshore: &mut Longshore<'_>) -> (Gauge, Use) {
    longshore.kill();
    longshore.start_agent();
    until("every task to be seen", || {
        pause(Duration::from_millis(500));
        longshore.ask(&["status"])?["workloads"].as_array()?.iter().all(|it| it["ready"] == it["count"]).then_some(())
    });
    let gauge = Gauge::on(longshore.processes()[0]);
    let used = gauge.read();
    (gauge, used)
}

/// Times `status` once a second during the work.
fn asking<T>(longshore: &Longshore<'_>, answers: &mut Vec<f64>, work: impl FnOnce() -> T) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let began = Instant::now();
                longshore.ask(&["status"]).unwrap();
                answers.push(began.elapsed().as_secs_f64());
                pause(Duration::from_secs(1));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

/// The simulated Docker and disk are in this process, so they count too.
pub fn simulate(tasks: u32) {
    let (gauge, mut readings) = (Gauge::on(std::process::id()), Vec::new());
    longshore::sim::crowd(tasks, || readings.push(gauge.read()));
    let costs = [1, 3, 4].map(|phase| beyond(readings[phase], readings[phase - 1].cpu, readings[0]));
    println!("{}", serde_json::to_string(&costs).unwrap());
}
