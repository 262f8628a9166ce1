//! Drives a [`Lifecycle`] directly, with no actor. This file has the harness, and the other files have the cases.

mod ending;
mod ready;
mod recovery;
mod starting;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Answer, Call, Effect, Input, Lifecycle, Operation, Progress};
use crate::base::clock::{Moment, Now};
use crate::model::{
    Assignment, ContainerStatus, DesiredState, Health, RunReport, RuntimeId, Stage, State, StopCode, WaitCode,
};
use crate::ports::runtime::{
    Change, Event, Identity, Inspection, ListedContainer, ListedState, RunningInfo, RuntimeError, Status,
};

const BOOT: &str = "boot-0";

/// An essential container with the given fields, in the stored format of a container definition.
fn container(name: &str, fields: Value) -> Value {
    merged(json!({"name": name, "image": name, "essential": true}), fields)
}

fn app() -> Value {
    container("app", json!({}))
}

fn sidecar() -> Value {
    container("sidecar", json!({"essential": false}))
}

/// The container `app`, which depends on the container `other`.
fn app_after(other: &str, condition: &str) -> Value {
    container("app", json!({"dependsOn": [{"containerName": other, "condition": condition}]}))
}

fn health_check() -> Value {
    json!({"command": ["CMD", "check"], "interval": "10s", "timeout": "5s", "retries": 3, "startPeriod": "0s"})
}

/// The assignment to run a service with these containers. `fields` are in the stored format of an assignment.
fn assignment(containers: &[Value], fields: Value) -> Assignment {
    let base = json!({
        "run": {"task": "task", "attempt": 1},
        "kind": "service",
        "name": "web",
        "task": {"family": "web", "containerDefinitions": containers},
        "readiness": "running",
        "want": "run",
    });
    serde_json::from_value(merged(base, fields)).unwrap()
}

fn merged(mut base: Value, fields: Value) -> Value {
    let (Some(base_fields), Value::Object(fields)) = (base.as_object_mut(), &fields) else { return fields };
    for (key, value) in fields {
        let old = base_fields.remove(key).unwrap_or_default();
        base_fields.insert(key.clone(), merged(old, value.clone()));
    }
    base
}

fn unavailable() -> Answer {
    Answer::Failed(RuntimeError::Unavailable("timed out".to_owned()))
}

fn refused() -> Answer {
    Answer::Failed(RuntimeError::Refused("no".to_owned()))
}

fn stop() -> DesiredState {
    DesiredState::Stop(StopCode::Requested.because("stopped by request"))
}

fn created() -> Status {
    Status::Created { failure: None }
}

fn running() -> Status {
    Status::Running(RunningInfo::default())
}

/// An exit with this code, `at_ms` after a start at time zero.
fn exited(code: i32, at_ms: u64) -> Status {
    Status::Exited { code, oom: false, at: Some(Now::at_ms(at_ms).wall), ran_for: Duration::from_millis(at_ms) }
}

/// A lifecycle, and a small model of Docker that answers its calls at once.
///
/// The methods that give the lifecycle an input return the calls that follow, as in `"Start app, Inspect app"`.
struct Run {
    lifecycle: Lifecycle,
    now_ms: u64,
    /// The containers that exist, by name.
    docker: BTreeMap<String, Status>,
    /// How often any container has gone from not running to running.
    starts: u32,
    /// Calls that get this answer and have no effect, by names such as `"Start app"`.
    answers: BTreeMap<String, Answer>,
    /// Like Docker, the model answers a stop only when the container exits.
    stops_in_flight: Vec<Call>,
    is_stored: bool,
}

impl Run {
    fn new(assignment: Assignment) -> Run {
        Run::resume(assignment, None, BOOT)
    }

    fn resume(assignment: Assignment, progress: Option<Progress>, boot: &str) -> Run {
        Run {
            lifecycle: Lifecycle::new(assignment, progress, boot.into()),
            now_ms: 0,
            docker: BTreeMap::new(),
            starts: 0,
            answers: BTreeMap::new(),
            stops_in_flight: Vec::new(),
            is_stored: true,
        }
    }

    /// A run that has gone as far as it can at time zero.
    fn started(containers: &[Value], fields: Value) -> Run {
        let mut run = Run::new(assignment(containers, fields));
        run.settle();
        run
    }

    /// Replaces the lifecycle with one that knows only the stored progress, as a restart of the agent does.
    fn restart_agent(&mut self, boot: &str) {
        let stored = serde_json::to_string(self.lifecycle.progress()).unwrap();
        let progress = serde_json::from_str(&stored).unwrap();
        self.lifecycle = Lifecycle::new(self.lifecycle.assignment.clone(), Some(progress), boot.into());
        self.stops_in_flight.clear();
    }

    fn now(&self) -> Now {
        Now::at_ms(self.now_ms)
    }

    fn answer(&mut self, call: &str, answer: Answer) {
        self.answers.insert(call.to_owned(), answer);
    }

    /// Makes and answers calls until none is due.
    fn settle(&mut self) -> String {
        let mut made = Vec::new();
        loop {
            self.lifecycle.handle(self.now(), Input::Tick);
            let calls = self.lifecycle.begin_calls(self.now().at, self.is_stored);
            if calls.is_empty() {
                return made.join(", ");
            }
            for (call, effect) in calls {
                let name = self.lifecycle.definition(call.container).name.to_string();
                let label = format!("{:?} {name}", call.operation);
                let answer = self.answers.get(&label).cloned().or_else(|| self.perform(call, &name, effect));
                if let Some(answer) = answer {
                    self.lifecycle.handle(self.now(), Input::Answered(call, answer));
                }
                made.push(label);
            }
            assert!(made.len() < 100, "the run spins: {made:?}");
        }
    }

    fn perform(&mut self, call: Call, name: &str, effect: Effect) -> Option<Answer> {
        match effect {
            Effect::Create(_) if self.docker.contains_key(name) => {
                return Some(Answer::Failed(RuntimeError::NameTaken));
            }
            Effect::Create(_) => {
                self.docker.insert(name.to_owned(), created());
                return Some(Answer::Created(name.into()));
            }
            Effect::Inspect(_) => {
                let status = self.docker.get(name).cloned();
                return Some(Answer::Inspected(status.map(|status| Inspection {
                    image: None,
                    id: name.into(),
                    status,
                })));
            }
            Effect::Start(..) if !matches!(self.docker[name], Status::Running(_)) => {
                self.starts += 1;
                self.docker.insert(name.to_owned(), running());
            }
            Effect::Stop { .. } => {
                self.send_event(name, Change::Signalled);
                self.stops_in_flight.push(call);
                return None;
            }
            Effect::Kill(_) => self.end_process(name, exited(137, self.now_ms)),
            Effect::Remove(_) => {
                self.docker.remove(name);
            }
            Effect::PullImage(_) => return Some(Answer::Fetched(Default::default())),
            Effect::ResolveSecrets(_) => return Some(Answer::Secrets(Ok(Default::default()))),
            Effect::AttachNetwork(..) => return Some(Answer::NetworkAttached(Some([10, 0, 0, 7].into()))),
            _ if matches!(call.operation, Operation::Probe | Operation::AwaitInterface) => return Some(Answer::NotYet),
            _ => {}
        }
        Some(Answer::Done)
    }

    fn identity(&self, name: &str) -> Identity {
        let run = self.lifecycle.assignment.run.clone();
        Identity { run, container: name.parse().unwrap(), id: RuntimeId::from(name) }
    }

    fn send_event(&mut self, name: &str, change: Change) {
        self.lifecycle.handle(self.now(), Input::Event(Event { identity: self.identity(name), change }));
    }

    fn end_process(&mut self, name: &str, status: Status) {
        let Status::Exited { code, .. } = status else { panic!("{status:?} is not an exit") };
        self.docker.insert(name.to_owned(), status);
        self.send_event(name, Change::Died { code: Some(code) });
        let index = self.lifecycle.assignment.task.position(&name.parse().unwrap()).unwrap();
        if let Some(position) = self.stops_in_flight.iter().position(|call| call.container == index) {
            let call = self.stops_in_flight.remove(position);
            self.lifecycle.handle(self.now(), Input::Answered(call, Answer::Done));
        }
    }

    fn input(&mut self, input: Input) -> String {
        self.lifecycle.handle(self.now(), input);
        self.settle()
    }

    fn assign(&mut self, desired: DesiredState) -> String {
        self.input(Input::Assigned {
            desired,
            allocated: self.lifecycle.assignment.allocated.clone(),
            pins: self.lifecycle.assignment.pins.clone(),
        })
    }

    fn exit(&mut self, name: &str, code: i32) -> String {
        self.end_process(name, exited(code, self.now_ms));
        self.settle()
    }

    /// Changes what Docker says of a running container, and sends the event for that.
    fn update(&mut self, name: &str, info: RunningInfo) -> String {
        self.docker.insert(name.to_owned(), Status::Running(info));
        self.send_event(name, Change::Other);
        self.settle()
    }

    fn set_health(&mut self, name: &str, health: Health) -> String {
        self.update(name, RunningInfo { health: Some(health), ..RunningInfo::default() })
    }

    /// Sends Docker's list of containers.
    fn list(&mut self) -> String {
        let listed = self.docker.iter().map(|(name, status)| ListedContainer {
            identity: self.identity(name),
            seen: match status {
                Status::Created { .. } => ListedState::Created,
                Status::Running(info) => info.seen(),
                Status::Exited { .. } => ListedState::Exited,
            },
        });
        self.input(Input::Listed(listed.collect()))
    }

    /// Lets time pass. The lifecycle is woken only when it has asked to be, so a deadline without an alarm is missed.
    fn advance(&mut self, ms: u64) -> String {
        let end = self.now_ms + ms;
        let mut made = Vec::new();
        while let Some(at) = self.lifecycle.wake_at(self.now().at)
            && at <= Now::at_ms(end).at
        {
            self.now_ms = u64::try_from(at.since(Moment::default()).as_micros().div_ceil(1_000)).unwrap();
            made.push(self.settle());
        }
        self.now_ms = end;
        made.retain(|calls| !calls.is_empty());
        made.join(", ")
    }

    fn report(&self) -> RunReport {
        self.lifecycle.report(self.now())
    }

    fn status(&self, name: &str) -> ContainerStatus {
        self.report().containers.into_iter().find(|status| status.name.as_str() == name).unwrap()
    }

    fn stop_code(&self) -> Option<StopCode> {
        self.report().stop_reason.map(|reason| reason.code)
    }

    fn stop_message(&self) -> String {
        self.report().stop_reason.unwrap().message.to_string()
    }

    fn wait_code(&self) -> Option<WaitCode> {
        self.report().waiting.map(|waiting| waiting.code)
    }

    fn wait_message(&self) -> String {
        self.report().waiting.unwrap().message
    }
}
