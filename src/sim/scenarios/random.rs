//! Makes a scenario from a seed.
//!
//! The order in which random numbers are drawn is part of what a seed means. Changing it changes every fingerprint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use strum::VariantArray;

use super::csi::{DRIVER, db, driver, volume_user, with_volumes};
use super::ingress::with_port;
use super::releases::MIGRATE;
use super::schedules::{BACKUP, FAR_OFF, YEAR, backup};
use super::standard::{DRAIN, chained_task, logs, proxy, web};
use super::{Scenario, releases};
use crate::sim::fault::{Crash, DiskSpace, Fault};
use crate::sim::program::{
    ABSENT_IMAGE, ABSENT_PROGRAM, Client, ContainerBuilder, LOG_DAEMON, Program, STACK, as_copy, daemon, name, service,
    stack, task, with_awsvpc, with_devices, with_file,
};
use crate::sim::script::Step::{Ask, Await, MoveClock, Pause};
use crate::sim::script::{Goal, Request, Step};
use crate::sim::world::csi::DriverBehavior;
use crate::spec::{
    Condition, Daemon, DeploymentLimits, Memory, Missed, Overlap, Restart, Schedule, Service, Stack, TaskDefinition,
    Update,
};

pub fn scenario(seed: u64) -> Scenario {
    let mut rng = Rng::with_seed(seed);
    let mut csi_rng = Rng::with_seed(!seed);
    let has_volumes = seed.is_multiple_of(2);
    let has_ingress = seed % 17 < 12;
    // A rollout takes steps of more than one task only from four tasks on.
    let count_max = if seed % 23 < 8 { 6 } else { 3 };
    let driver_behavior = DriverBehavior::random(&mut csi_rng);
    let mut writer = ScriptWriter {
        shape: rng.u64(..),
        versions: [1; 7],
        has_volumes,
        uses_awsvpc: matches!(seed % 5, 1 | 3),
        has_job: seed.is_multiple_of(3),
        has_ports: has_ingress && seed % 19 < 13,
        has_database: seed % 4 == 1,
        history: (seed % 13 < 5).then(Vec::new),
        schedule: (seed % 11 < 4).then(|| schedule(&mut Rng::with_seed(seed))),
        bounds: [(None, None), (Some(50), Some(100)), (Some(100), Some(150)), (Some(0), None)][(seed / 3 % 4) as usize],
        count: rng.u32(1..=count_max),
        count_max,
        rng: rng.fork(),
        script: Vec::new(),
    };
    let span = writer.write_script();
    // Each seed has its own few kinds of fault, so that they meet each other more often than they would among all.
    let kinds: Vec<_> = (0..rng.usize(1..=5)).map(|_| rng.usize(..FAULT_KINDS)).collect();
    let faults = (0..rng.usize(1..=8)).map(|_| {
        let (at, kind) = (span.mul_f64(rng.f64()), kinds[rng.usize(..kinds.len())]);
        (at, fault(kind, &mut rng))
    });
    let mut faults: Vec<_> = faults.collect();
    for fault in [Fault::HangDriver, Fault::KillContainer(Some(DRIVER))] {
        if has_volumes && csi_rng.bool() {
            faults.push((span.mul_f64(rng.f64()), fault));
        }
    }
    if writer.has_ports && rng.bool() {
        faults.push((span.mul_f64(rng.f64()), Fault::Upgrade));
    }
    Scenario {
        seed,
        faults,
        has_ingress,
        driver_behavior,
        failing_releases: if seed % 10 == 3 { 2 } else { 0 },
        cancels_starts: seed % 7 < 3,
        ..Scenario::new(seed, writer.script)
    }
}

fn schedule(rng: &mut Rng) -> Schedule {
    Schedule {
        overlap: Overlap::VARIANTS[rng.usize(..Overlap::VARIANTS.len())],
        missed: Missed::VARIANTS[rng.usize(..Missed::VARIANTS.len())],
        ..Schedule::new(["@every 2s", "@every 3s", "@every 7s", "* * * * *"][rng.usize(..4)])
    }
}

/// The kinds beyond those that [`fault`] lists are all crashes, which makes those more frequent.
const FAULT_KINDS: usize = 17;

fn fault(kind: usize, rng: &mut Rng) -> Fault {
    let span = Duration::from_millis(if rng.bool() { rng.u64(100..5_000) } else { rng.u64(5_000..200_000) });
    match kind {
        0 => Fault::KillAgent,
        1 => Fault::Reboot,
        2 => Fault::DockerDown(span),
        3 => Fault::DockerHung(span),
        4 => Fault::DockerSlow(span),
        5 => Fault::DockerRestart { live_restore: rng.bool() },
        6 => Fault::GarbledEvents(span),
        7 => Fault::Freeze(None, span),
        8 => Fault::KillContainer(None),
        9 => Fault::RemoveContainer(None),
        10 => Fault::Sicken(None),
        11 | 12 => Fault::Disk([DiskSpace::Reserve, DiskSpace::None, DiskSpace::Unsure][rng.usize(..3)], span),
        13 => Fault::ClockJump(rng.i32(-48..=48)),
        _ => Fault::Crash(Crash::VARIANTS[rng.usize(..Crash::VARIANTS.len())]),
    }
}

/// What the host has room for beside the other workloads, for all the replicas of `web` together.
const WEB_MEMORY: Memory = Memory(300);

/// Writes the script of a user who applies one stack, and then changes it, runs one-offs, stops things and drains.
struct ScriptWriter {
    rng: Rng,
    /// The seed of everything that stays the same through all versions of the stack.
    shape: u64,
    /// The versions of `logs`, `proxy`, `stats`, `web`, `api`, the CSI driver and `db`.
    versions: [u32; 7],
    has_volumes: bool,
    uses_awsvpc: bool,
    has_job: bool,
    has_ports: bool,
    /// The database writes to a folder of the host, changes with `web`, and is renamed with every second change.
    has_database: bool,
    /// The schedule of a job that changes with `web`. With one, the wall clock is also stepped now and then.
    schedule: Option<Schedule>,
    /// The versions and the count of each apply so far, for a user who also rolls back, scales, moves tags and keeps a
    /// copy of `web`. That user's `web` mounts a file.
    history: Option<Vec<([u32; 7], u32)>>,
    /// The `minimumHealthyPercent` and the `maximumPercent` of `web`.
    bounds: (Option<u32>, Option<u32>),
    /// The count of `web`.
    count: u32,
    count_max: u32,
    script: Vec<Step>,
}

impl ScriptWriter {
    /// Writes the script, and returns about how long it takes, so that the faults can be spread over that time.
    fn write_script(&mut self) -> Duration {
        let mut span = Duration::from_secs(8);
        self.apply();
        for token in 0..self.rng.usize(1..=6) {
            span += self.pause();
            if self.history.is_some() && self.rng.bool() {
                self.use_history();
                span += self.pause();
            }
            match self.rng.u8(..11) {
                0..=2 => self.run(token),
                3 | 4 => {
                    self.versions[self.rng.usize(..if self.has_volumes { 7 } else { 5 })] += 1;
                    self.apply();
                }
                5 => {
                    self.count = self.rng.u32(0..=self.count_max);
                    self.apply();
                }
                6 => {
                    let target = name([LOG_DAEMON, "proxy", "web", "job", STACK][self.rng.usize(..5)]);
                    self.script.push(Ask(Request::Stop { target, remove: self.rng.bool() }));
                    span += self.pause();
                    self.apply();
                }
                7 => self.script.push(Await(Goal::Ready)),
                8 => {
                    self.script.push(Ask(Request::Apply(break_one_workload(self.stack(), &mut self.rng))));
                    span += self.pause();
                    self.apply();
                }
                _ => {
                    let deadline = self.rng.bool().then(|| Duration::from_secs(self.rng.u64(0..4)));
                    self.script.push(Ask(Request::Drain { deadline, keep_daemons: self.rng.u8(..4) == 0 }));
                    span += self.pause();
                    if self.rng.bool() {
                        self.script.push(Await(Goal::Drained));
                    }
                    self.script.push(Ask(Request::Resume));
                }
            }
        }
        span += self.pause();
        if let Some(schedule) = &mut self.schedule {
            schedule.expression = FAR_OFF.to_owned().into();
            self.apply();
        }
        if self.rng.bool() {
            self.script.push(DRAIN);
        }
        span
    }

    fn pause(&mut self) -> Duration {
        let span = Duration::from_millis(if self.rng.bool() { self.rng.u64(..1_500) } else { self.rng.u64(..15_000) });
        if self.schedule.is_some() && self.rng.bool() {
            let seconds = if self.rng.u8(..4) == 0 { YEAR * self.rng.i32(-1..=1) } else { self.rng.i32(-20..=10) };
            self.script.push(MoveClock(seconds));
        }
        self.script.push(Pause(span));
        span
    }

    fn use_history(&mut self) {
        match self.rng.u8(..5) {
            0 => self.script.push(Ask(Request::MoveTags)),
            // A stack's bounds depend on its count, and `scale` would not change them.
            1 if self.bounds == (None, None) => {
                self.count = self.rng.u32(0..=self.count_max);
                self.script.push(Ask(Request::Scale(name("web"), self.count)));
            }
            1 | 2 => {
                let program = Program { version: self.rng.u32(1..=2), ..Program::server(100) };
                let copy = as_copy(stack([], [service(with_file(task("web", [program.container("copy")])), 1)]));
                self.script.push(Ask(if self.rng.bool() { Request::Apply(copy) } else { Request::RollBack(copy) }));
            }
            _ => {
                if let Some(earlier) = self.rng.choice(self.history.clone().unwrap_or_default()) {
                    (self.versions, self.count) = earlier;
                    self.script.push(Ask(Request::RollBack(self.stack())));
                }
            }
        }
    }

    fn apply(&mut self) {
        if let Some(history) = &mut self.history {
            history.push((self.versions, self.count));
        }
        self.script.push(Ask(Request::Apply(self.stack())));
    }

    fn stack(&self) -> Stack {
        let mut shape = Rng::with_seed(self.shape);
        let [v_logs, v_proxy, v_stats, v_web, v_api, v_disks, v_db] = self.versions;
        let program = |shape: &mut Rng, version| Program { version, ..server(shape) };
        let restart = Restart { delay: Duration::from_secs(shape.u64(0..=2)), ..Restart::default() };
        let exporter = program(&mut shape, v_stats).container("exporter");
        let stats =
            task("stats", [exporter, server(&mut shape).container("relay").after("exporter", Condition::Start)]);
        let stats = Daemon { required: false, ..daemon(stats, if shape.bool() { &[LOG_DAEMON] } else { &[] }) };
        let api = task(
            "api",
            [program(&mut shape, v_api).container("api").port(443).memory(100).health_check(Duration::from_secs(3))],
        );
        let daemons = [
            Some(Daemon { restart, ..logs(v_logs) }),
            shape.bool().then(|| proxy(v_proxy)),
            shape.bool().then_some(stats),
        ];
        let mut web = web(program(&mut shape, v_web), self.count);
        Arc::make_mut(&mut web.task).containers[0].memory = Some(Memory(WEB_MEMORY.0 / self.count_max));
        let api = shape.bool().then(|| service(api, 1));
        let (minimum_healthy_percent, maximum_percent) = if self.count > 1 { self.bounds } else { (None, None) };
        let bounds = DeploymentLimits { minimum_healthy_percent, maximum_percent };
        let mut web = Service { task: self.maybe_awsvpc(web.task.clone()), bounds, ..web };
        if self.history.is_some() {
            web.task = with_file(web.task);
        }
        if self.has_ports {
            web = with_port(web);
        }
        let mut jobs = BTreeMap::new();
        if self.has_job {
            let needs = if api.is_some() { &["api"][..] } else { &[] };
            let job = releases::migration(Program { version: v_web, ..Program::job(700, 0) }, needs);
            web.needs = [job.needs.clone(), vec![name(MIGRATE)]].concat();
            jobs.insert(name(MIGRATE), job);
        }
        if let Some(schedule) = &self.schedule {
            let program = Program { version: v_web, ..Program::job(shape.u64(100..5_000), shape.i32(0..=1)) };
            jobs.insert(name(BACKUP), backup(program, schedule.clone()));
        }
        let family = if v_web / 2 % 2 == 0 { "store" } else { "archive" };
        let database = self.has_database.then(|| releases::database(family, program(&mut shape, v_web)));
        let daemons = daemons.into_iter().flatten();
        let services = [web].into_iter().chain(api).chain(database);
        if !self.has_volumes {
            return Stack { jobs, ..stack(daemons, services) };
        }
        let update = if shape.bool() { Update::Overlap } else { Update::Replace };
        let driver = Daemon { on_demand: shape.bool(), update, ..driver(program(&mut shape, v_disks)) };
        with_volumes(Stack { jobs, ..stack(daemons.chain([driver]), services.chain([db(program(&mut shape, v_db))])) })
    }

    fn run(&mut self, token: usize) {
        let job = Program::job(self.rng.u64(50..8_000), self.rng.i32(0..=2));
        let job = Program { client: (token % 2 == 1).then_some(Client::Attaches), ..job };
        let task = match self.rng.u8(..4) {
            0 | 2 if self.has_volumes => volume_user("job", job, self.rng.bool()),
            0 => chained_task("job", job),
            1 => chained_task("job", server(&mut self.rng)),
            _ => task("job", [job.container("main").memory(150).port(9000)]),
        };
        let task = self.maybe_awsvpc(task);
        // A task that never ends gets no devices, because it would keep the next task waiting for ever.
        let ends = Program::of(&task.containers[0]).exits.is_some();
        let task = if ends && task.pause().is_some() {
            with_devices(task, 1 + token as u32 % 2, !token.is_multiple_of(3))
        } else {
            task
        };
        self.script.push(Ask(Request::Run(task, token)));
    }

    fn maybe_awsvpc(&self, task: Arc<TaskDefinition>) -> Arc<TaskDefinition> {
        let maps_ports = task.containers.iter().any(|container| !container.port_mappings.is_empty());
        if self.uses_awsvpc && !maps_ports { with_awsvpc(task) } else { task }
    }
}

/// Changes one daemon, service or job so that it cannot be pulled, cannot start, or soon exits.
fn break_one_workload(mut stack: Stack, rng: &mut Rng) -> Stack {
    let tasks: Vec<_> = stack.tasks_mut().map(|(_, task)| task).collect();
    if let Some(task) = rng.choice(tasks) {
        let container = &mut Arc::make_mut(task).containers[0];
        match rng.u8(..3) {
            0 => container.image = ABSENT_IMAGE.parse().expect("a valid name"),
            1 => container.entry_point = vec![ABSENT_PROGRAM.to_owned()],
            _ => container.environment = Program::job(rng.u64(50..2_000), 1).container("main").environment,
        }
    }
    stack
}

fn server(rng: &mut Rng) -> Program {
    if rng.u8(..4) == 0 { Program::ignoring_sigterm() } else { Program::server(rng.u64(1..4_000)) }
}
