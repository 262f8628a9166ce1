//! A host for tests of the engine's pure parts: a state, a clock, and task actors that answer at once.
//!
//! A run of the image `app:sick` never becomes ready, and one of `app:hung` answers no inspection once it is ready. A
//! run that has started ends only when a test says so.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::state::{HostInfo, OrphanCheck, RequestFacts, State, TrackedRun};
use super::{commands, controllers};
use crate::base::clock::Now;
use crate::input;
use crate::model::{
    Apply, ApplyResult, CapabilityStatus, Capacity, DesiredState, Drain, DrainCause, Ending, HostCapabilities,
    RequestError, RunReport, RunTask, Stage, StopCode, TaskId, WaitCode,
};
use crate::spec::{Capability, Cpu, Daemon, Job, Memory, Name, Service, Stack, TaskDefinition, Workload};

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// A task of one container with the image `app:{tag}`.
pub fn task(family: &str, tag: &str) -> Arc<TaskDefinition> {
    task_with(family, tag, json!({}), json!([]))
}

/// The same with more fields of the container, and with volumes.
pub fn task_with(family: &str, tag: &str, mut container: Value, volumes: Value) -> Arc<TaskDefinition> {
    container["name"] = json!("main");
    container["image"] = json!(format!("app:{tag}"));
    let definition = json!({"family": family, "containerDefinitions": [container], "volumes": volumes});
    Arc::new(input::task_from(&definition).unwrap().value)
}

/// A task that reserves so many of the host's 1,000 MiB.
pub fn task_of_size(family: &str, mib: u32) -> Arc<TaskDefinition> {
    task_with(family, "1", json!({"memory": mib}), json!([]))
}

pub fn service(family: &str, tag: &str, count: u32) -> Workload {
    Workload::Service(Service::new(task(family, tag), count))
}

pub fn daemon(family: &str, tag: &str) -> Workload {
    Workload::Daemon(Daemon { required: true, ..Daemon::new(task(family, tag)) })
}

pub fn job(family: &str, tag: &str) -> Workload {
    Workload::Job(Job::new(task(family, tag)))
}

pub fn needing(mut workload: Workload, need: &str) -> Workload {
    match &mut workload {
        Workload::Daemon(daemon) => daemon.after.push(name(need)),
        Workload::Service(service) => service.needs.push(name(need)),
        Workload::Job(job) => job.needs.push(name(need)),
    }
    workload
}

/// The stack `shop`, in which each workload is named after its family.
pub fn stack(workloads: impl IntoIterator<Item = Workload>) -> Stack {
    let mut stack = Stack::empty(name("shop"));
    for workload in workloads {
        stack.insert(workload.task().family.clone(), workload);
    }
    stack
}

pub struct Host {
    pub state: State,
    pub now: Now,
}

impl Host {
    pub fn new() -> Host {
        let now = Now::at_ms(1_000);
        Host { state: State::new(now, Host::info(), None, OrphanCheck::Done { orphans: Default::default() }), now }
    }

    pub fn info() -> HostInfo {
        let capabilities = HostCapabilities {
            capabilities: [Capability::Gpus, Capability::Mounts]
                .map(|name| CapabilityStatus { name, on: true, detail: String::new() })
                .into(),
            gpus: vec!["gpu-a".into(), "gpu-b".into()],
            ..HostCapabilities::default()
        };
        HostInfo {
            host_id: "0123456789ab".into(),
            boot: "boot".into(),
            capacity: Capacity { cpu: Cpu(4_096), memory: Memory(1_000), gpus: 2 },
            capabilities: Arc::new(capabilities),
            stacks_dir: None,
            port_address: Ipv4Addr::LOCALHOST.into(),
            roles: Default::default(),
            pull_policy: Default::default(),
            ingress: Default::default(),
            seed: 1,
        }
    }

    /// A host on which these workloads have been applied and have become stable.
    pub fn with(workloads: impl IntoIterator<Item = Workload>) -> Host {
        let mut host = Host::new();
        host.apply(workloads);
        host.pass_time(60);
        host
    }

    /// Runs a command as the engine's actor does.
    pub fn execute<T>(
        &mut self,
        command: impl FnOnce(&mut State, Now) -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let savepoint = self.state.savepoint();
        let answer = command(&mut self.state, self.now);
        match answer {
            Ok(_) => self.state.release(savepoint),
            Err(_) => self.state.roll_back(savepoint),
        }
        self.settle();
        answer
    }

    pub fn try_apply(&mut self, stack: Stack) -> Result<ApplyResult, RequestError> {
        let request = Apply { stacks: vec![stack], prune: true, ..Apply::default() };
        self.execute(|state, now| commands::apply::apply(state, now, request, &RequestFacts::default()))
    }

    pub fn apply(&mut self, workloads: impl IntoIterator<Item = Workload>) -> ApplyResult {
        self.try_apply(stack(workloads)).unwrap()
    }

    pub fn request_to_run(task: Arc<TaskDefinition>) -> RunTask {
        RunTask {
            own_volumes: Default::default(),
            task,
            needs: Vec::new(),
            volumes: Default::default(),
            token: None,
            attach: Vec::new(),
            ecs_metadata: None,
            job: None,
            stack: None,
        }
    }

    pub fn try_run(&mut self, task: Arc<TaskDefinition>, token: Option<&str>) -> Result<TaskId, RequestError> {
        let request = RunTask { token: token.map(str::to_owned), ..Host::request_to_run(task) };
        self.execute(|state, now| commands::run::run(state, now, request, &RequestFacts::default()))
    }

    pub fn run(&mut self, task: Arc<TaskDefinition>) -> TaskId {
        self.try_run(task, None).unwrap()
    }

    pub fn drain(&mut self, deadline_secs: u64) {
        let deadline = Some(Duration::from_secs(deadline_secs));
        let request = Drain { cause: DrainCause::Operator, deadline, keep_daemons: false };
        self.execute(|state, now| commands::drain::drain(state, now, &request)).unwrap();
    }

    /// Moves the clock on, with a pass only at the moments that the controllers have asked for.
    pub fn pass_time(&mut self, seconds: u64) {
        let end = self.now.at + Duration::from_secs(seconds);
        while let Some(wake) = self.state.next_wake().filter(|wake| *wake <= end) {
            self.now = Now { at: wake, wall: self.now.wall_at(wake) };
            self.settle();
        }
        self.now = Now { at: end, wall: self.now.wall_at(end) };
    }

    /// Ends the oldest live run that [`Host::runs`] shows with this prefix.
    #[track_caller]
    pub fn exit(&mut self, prefix: &str, code: i32) {
        let run = self.state.runs().oldest_first(|run| run.is_live() && line(run).starts_with(prefix))[0];
        let mut report = ended(run, self.now);
        report.exit_code = Some(code);
        report.stop_reason.get_or_insert(StopCode::Exited.because(format!("container main exited with code {code}")));
        self.report(report);
    }

    pub fn report(&mut self, report: RunReport) {
        self.state.record_report(self.now, report);
        self.settle();
    }

    /// Reconciles, and lets the task actors answer, until nothing changes.
    pub fn settle(&mut self) {
        loop {
            controllers::reconcile(&mut self.state, self.now);
            let reports: Vec<_> = self.state.runs().all().filter_map(|run| next_report(run, self.now)).collect();
            if reports.is_empty() {
                return;
            }
            for report in reports {
                self.state.record_report(self.now, report);
            }
        }
    }

    /// The runs that have not ended, oldest first, as in `web:2 run` or `web:3 waits for predecessor`.
    pub fn runs(&self) -> Vec<String> {
        self.state.runs().oldest_first(|run| !run.has_ended()).into_iter().map(line).collect()
    }

    /// The newest run with this name.
    #[track_caller]
    pub fn newest(&self, name: &str) -> &TrackedRun {
        self.state.runs().oldest_first(|run| run.name().as_str() == name).pop().unwrap()
    }
}

fn tag(run: &TrackedRun) -> &str {
    run.assignment().task.containers[0].image.as_str().trim_start_matches("app:")
}

fn line(run: &TrackedRun) -> String {
    match &run.wait {
        Some(wait) => format!("{}:{} waits for {}", run.name(), tag(run), wait.code()),
        None => format!("{}:{} {}", run.name(), tag(run), run.desired()),
    }
}

fn next_report(run: &TrackedRun, now: Now) -> Option<RunReport> {
    let mut report = RunReport::clone(&run.report);
    match (run.desired(), report.stage) {
        (DesiredState::Prepare, Stage::Pending) => report.stage = Stage::Prepared,
        (DesiredState::Run, Stage::Prepared) => {
            report.stage = Stage::Running;
            report.started_at = Some(now.wall);
            report.containers[0].runtime_id = Some(run.id().to_string().as_str().into());
            report.containers[0].address = Some(Ipv4Addr::new(10, 0, 0, run.record.seq as u8).into());
            report.ready = tag(run) != "sick";
            report.waiting = (!report.ready).then(|| WaitCode::Health.because("waiting for main to pass its check"));
        }
        (DesiredState::Run, Stage::Running)
            if run.inspection_requested_at > report.inspected_at && tag(run) != "hung" =>
        {
            report.inspected_at = run.inspection_requested_at;
        }
        (DesiredState::Stop(_) | DesiredState::Kill(_), Stage::Pending | Stage::Prepared) => report = ended(run, now),
        (DesiredState::Remove, Stage::Stopped) => report.stage = Stage::Removed,
        _ => return None,
    }
    Some(report)
}

fn ended(run: &TrackedRun, now: Now) -> RunReport {
    let ready_for = if run.report.ready { now.at.since(run.ready_at) } else { Duration::ZERO };
    RunReport {
        stage: Stage::Stopped,
        ready: false,
        waiting: None,
        health_error: None,
        stop_reason: run.requested_stop().cloned(),
        stopped_at: Some(now.wall),
        ending: Some(Ending { at: now.wall, ready_for }),
        ..RunReport::clone(&run.report)
    }
}
