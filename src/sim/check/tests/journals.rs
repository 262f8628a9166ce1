//! Journals of short and correct runs, and ways to falsify them. Each scenario is played once for all tests.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::model::{Assignment, Kind, Snapshot, TaskStatus, VolumeAction};
use crate::ports::csi::{Call, Code, CsiError};
use crate::ports::store::Write;
use crate::sim::check::{Check, Violation, judge};
use crate::sim::fault::Fault;
use crate::sim::journal::{Answer, ContainerInfo, DockerCall, Durability, Entry, Line, Transition};
use crate::sim::program::{Program, daemon, name, service, stack, task};
use crate::sim::scenarios::csi::{db, driver, with_volumes};
use crate::sim::scenarios::releases::{MIGRATE, migration};
use crate::sim::scenarios::standard::{chained_task, logs, proxy, seconds, web};
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request};
use crate::sim::{Scenario, run};
use crate::spec::{Daemon, Service, Stack, Workload};

/// The stack of [`shop`], with this version of `web`.
///
/// `logs` and `proxy` are required daemons, and `stats` is an optional one. `web` has two tasks, and needs the service
/// `api` and the job `migrate`.
pub fn shop_stack(version: u32) -> Stack {
    let plain = |family| task(family, [Program::server(10).container("main")]);
    let stats = Daemon { required: false, ..daemon(plain("stats"), &[]) };
    let web = Service { needs: vec![name("api"), name(MIGRATE)], ..web(Program { version, ..Program::server(10) }, 2) };
    let jobs = [(name(MIGRATE), migration(Program::job(100, 0), &[]))].into();
    Stack { jobs, ..stack([logs(1), proxy(1), stats], [service(plain("api"), 1), web]) }
}

/// The shop comes up, and the one-off `report` runs to its end.
pub fn shop() -> Journal {
    static PLAYED: LazyLock<Journal> = LazyLock::new(|| {
        let report = Ask(Request::Run(chained_task("report", Program::job(100, 0)), 1));
        let script = vec![Ask(Request::Apply(shop_stack(1))), Await(Goal::Ready), report, Await(Goal::Finished)];
        Journal::of(Scenario::new("shop", script))
    });
    PLAYED.clone()
}

/// The volume `cache` is made and removed. The service `db` runs on the volume `pgdata`, and is then stopped.
pub fn volumes() -> Journal {
    static PLAYED: LazyLock<Journal> = LazyLock::new(|| {
        let script = vec![
            Ask(Request::Apply(with_volumes(stack([driver(Program::server(10))], [db(Program::server(10))])))),
            Await(Goal::Ready),
            Ask(Request::Volume(name("cache"), VolumeAction::Remove)),
            seconds(5),
            Ask(stop("db", false)),
        ];
        Journal::of(Scenario::new("volumes", script))
    });
    PLAYED.clone()
}

macro_rules! standard {
    ($($function:ident: $name:literal),*) => {$(
        /// The journal of a standard workload.
        pub fn $function() -> Journal {
            static PLAYED: LazyLock<Journal> = LazyLock::new(|| Journal::of($name.parse().unwrap()));
            PLAYED.clone()
        }
    )*};
}
standard!(attached: "attached", crash_loop: "crash-loop", one_writer: "one-writer", resources: "resources");

standard!(schedule: "schedule", ingress: "ingress");

/// The shop in the steady state in which a test goes on by hand.
pub fn running_shop() -> Journal {
    shop().until(is_settled)
}

/// The standard workload `ingress`, while everything serves.
pub fn before_the_drain() -> Journal {
    ingress().until(|entry| matches!(entry, Entry::Asked(Request::Drain { .. })))
}

/// The agent stores its decision to stop the container's run.
pub fn told_to_stop(container: &ContainerInfo) -> Entry {
    commit(&format!("run/{}", container.run()), Some(r#"{"want":{"stop":{}}}"#))
}

pub fn stop(target: &str, remove: bool) -> Request {
    Request::Stop { target: name(target), remove }
}

pub fn drain(deadline: Option<u64>) -> Request {
    Request::Drain { deadline: deadline.map(Duration::from_secs), keep_daemons: false }
}

pub fn commit(key: &str, json: Option<&str>) -> Entry {
    Entry::Committed(vec![Write { key: key.to_owned(), json: json.map(Into::into) }], Durability::Sure)
}

/// The commit that puts version 1 of `web` back in the place of version 2.
pub fn rollback_of_web() -> Entry {
    let web = |version| Workload::Service(shop_stack(version).services["web"].clone());
    commit("workload/web", Some(&serde_json::json!({"spec": web(1), "setback": {"rejected": web(2)}}).to_string()))
}

pub fn is_settled(entry: &Entry) -> bool {
    matches!(entry, Entry::Settled(..))
}

/// Matches a transition of the containers of a workload, or of the containers with that name.
pub fn happens(of: &str, wanted: Transition) -> impl Fn(&Entry) -> bool {
    move |entry| matches!(entry, Entry::Happened(container, transition) if *transition == wanted && is_of(container, of))
}

pub fn is_called(rpc: &str) -> impl Fn(&Entry) -> bool {
    move |entry| matches!(entry, Entry::CsiCalled(_, call) if <&str>::from(&call.rpc) == rpc)
}

pub fn is_answered(rpc: &str) -> impl Fn(&Entry) -> bool {
    move |entry| matches!(entry, Entry::CsiAnswered(call, _) if <&str>::from(&call.rpc) == rpc)
}

fn is_of(container: &ContainerInfo, of: &str) -> bool {
    container.name().as_str() == of
        || container.definition().name.as_str() == of
        || (of == "pause" && container.is_pause())
}

#[derive(Clone)]
pub struct Journal {
    pub scenario: Scenario,
    lines: Vec<Line>,
    /// The time of the next line that is appended.
    now: Duration,
}

/// Reading the journal.
impl Journal {
    fn of(scenario: Scenario) -> Journal {
        let lines = run::play(&scenario).journal;
        let journal = Journal { now: lines.last().unwrap().at, scenario, lines };
        journal.passes();
        journal
    }

    pub fn violation(&self) -> Option<Violation> {
        judge(&self.scenario, &self.lines).0.err()
    }

    #[track_caller]
    pub fn passes(&self) {
        let violation = self.violation();
        assert!(violation.is_none(), "{violation:?}");
    }

    #[track_caller]
    pub fn trips(&self, check: Check) {
        let violation = self.violation();
        assert_eq!(violation.as_ref().map(|violation| violation.check), Some(check), "{violation:?}");
    }

    #[track_caller]
    fn position(&self, is: impl Fn(&Entry) -> bool) -> usize {
        self.lines.iter().position(|line| is(&line.entry)).expect("a matching entry")
    }

    #[track_caller]
    pub fn first(&self, is: impl Fn(&Entry) -> bool) -> Entry {
        self.lines[self.position(is)].entry.clone()
    }

    /// The container of this workload, or with this name, that started last.
    #[track_caller]
    pub fn container(&self, of: &str) -> Arc<ContainerInfo> {
        match self.lines.iter().map(|line| &line.entry).rfind(|entry| happens(of, Transition::Started)(entry)) {
            Some(Entry::Happened(container, _)) => container.clone(),
            _ => panic!("no container of {of} has started"),
        }
    }
}

/// Changing the lines that are there.
impl Journal {
    /// Drops every matching entry.
    #[track_caller]
    pub fn without(mut self, is: impl Fn(&Entry) -> bool) -> Journal {
        self.position(&is);
        self.lines.retain(|line| !is(&line.entry));
        self
    }

    /// Drops the first matching entry and all that follow it.
    #[track_caller]
    pub fn until(mut self, is: impl Fn(&Entry) -> bool) -> Journal {
        let position = self.position(is);
        self.now = self.lines[position].at;
        self.lines.truncate(position);
        self
    }

    /// Inserts an entry before the first that matches, at the time of the line before it.
    #[track_caller]
    pub fn insert_before(mut self, is: impl Fn(&Entry) -> bool, entry: Entry) -> Journal {
        let position = self.position(is);
        self.lines.insert(position, Line { at: self.lines[position - 1].at, entry });
        self
    }

    /// Inserts an entry after the first that matches.
    #[track_caller]
    pub fn insert_after(mut self, is: impl Fn(&Entry) -> bool, entry: Entry) -> Journal {
        let position = self.position(is);
        self.lines.insert(position + 1, Line { at: self.lines[position].at, entry });
        self
    }

    /// Repeats the first matching entry.
    #[track_caller]
    pub fn twice(self, is: impl Fn(&Entry) -> bool) -> Journal {
        let entry = self.first(&is);
        self.insert_after(is, entry)
    }

    /// Lets `more` append lines just before the host settles.
    pub fn before_settling(self, more: impl FnOnce(Journal) -> Journal) -> Journal {
        let settled = self.first(is_settled);
        more(self.until(is_settled)).then(settled)
    }

    /// Makes everything happen in one instant.
    pub fn without_delays(mut self) -> Journal {
        for line in &mut self.lines {
            line.at = Duration::ZERO;
        }
        self
    }

    pub fn alter(mut self, change: impl Fn(&mut Entry)) -> Journal {
        for line in &mut self.lines {
            change(&mut line.entry);
        }
        self
    }

    pub fn alter_status(self, change: impl Fn(&mut Snapshot)) -> Journal {
        self.alter(|entry| {
            if let Entry::Settled(Some(snapshot), _) = entry {
                change(Arc::make_mut(snapshot));
            }
        })
    }

    /// Changes the last status of each one-off.
    pub fn alter_one_offs(self, change: impl Fn(&mut TaskStatus)) -> Journal {
        self.alter_status(|status| {
            for task in status.tasks.iter_mut().filter(|task| task.kind == Kind::Task) {
                change(Arc::make_mut(task));
            }
        })
    }

    /// Changes the assignments of a workload or family wherever the journal mentions them.
    pub fn alter_assignments(self, of: &str, change: impl Fn(&mut Assignment)) -> Journal {
        self.alter(|entry| {
            if let Entry::Called(_, Some(container)) | Entry::Happened(container, _) = entry
                && container.name().as_str() == of
            {
                change(&mut Arc::make_mut(container).assignment);
            }
        })
    }

    pub fn alter_calls(self, rpc: &str, change: impl Fn(&mut Call)) -> Journal {
        self.alter(|entry| {
            if is_called(rpc)(entry)
                && let Entry::CsiCalled(_, call) = entry
            {
                change(Arc::make_mut(call));
            }
        })
    }

    /// Turns the driver's answers to this call into errors.
    pub fn failing(self, rpc: &str) -> Journal {
        self.alter(|entry| {
            if is_answered(rpc)(entry)
                && let Entry::CsiAnswered(_, outcome) = entry
            {
                *outcome = Err(CsiError::new(Code::Internal, "a failure"));
            }
        })
    }
}

/// Appending lines by hand.
impl Journal {
    pub fn wait(mut self, seconds: u64) -> Journal {
        self.now += Duration::from_secs(seconds);
        self
    }

    /// Appends an entry. A fault is added to the plan as well.
    pub fn then(mut self, entry: Entry) -> Journal {
        if let Entry::Fault(fault) = entry {
            self.scenario.faults.push((self.now, fault));
        }
        self.lines.push(Line { at: self.now, entry });
        self
    }

    /// The client sends a request, and the agent acknowledges it.
    pub fn ask(self, request: Request) -> Journal {
        self.then(Entry::Asked(request)).then(Entry::Answered(Answer::Done))
    }

    /// The agent makes a call on the last container of a workload.
    pub fn call(self, call: DockerCall, of: &str) -> Journal {
        let container = self.container(of);
        self.then(Entry::Called(call, Some(container)))
    }

    /// Something happens to the last container of a workload.
    pub fn happen(self, of: &str, transition: Transition) -> Journal {
        let container = self.container(of);
        self.then(Entry::Happened(container, transition))
    }

    /// A fault begins, and heals ten seconds later.
    pub fn outage(self, fault: impl FnOnce(Duration) -> Fault) -> Journal {
        let fault = fault(Duration::from_secs(10));
        self.then(Entry::Fault(fault)).wait(10).then(Entry::Healed(fault))
    }

    /// Docker is frozen on the last container of a workload for ten seconds.
    pub fn freeze(self, of: &str) -> Journal {
        self.happen(of, Transition::Frozen).wait(10).happen(of, Transition::Thawed)
    }

    /// The agent commits, creates and starts a new run like the last of a workload, with this change to its assignment.
    pub fn launch(self, of: &str, change: impl FnOnce(&mut Assignment)) -> Journal {
        let mut container = Arc::unwrap_or_clone(self.container(of));
        let id = format!("copy{}", self.lines.len());
        container.assignment.run.task = id.as_str().into();
        change(&mut container.assignment);
        let run = container.run().clone();
        let to_create = Arc::new(ContainerInfo { id: None, ..container.clone() });
        let created = Arc::new(ContainerInfo { id: Some(id.as_str().into()), ..container });
        self.then(commit(&format!("run/{run}"), Some(r#"{"admitted":true}"#)))
            .then(commit(&format!("progress/{run}"), Some(&format!(r#"{{"creating":"{id}"}}"#))))
            .then(Entry::Called(DockerCall::Create, Some(to_create)))
            .then(Entry::Happened(created.clone(), Transition::Created))
            .then(Entry::Called(DockerCall::Start, Some(created.clone())))
            .then(Entry::Happened(created.clone(), Transition::Started))
            .then(Entry::Happened(created, Transition::Serving))
    }

    /// The agent repeats its first call of this name, and the driver repeats its answer.
    pub fn repeat_call(self, rpc: &str) -> Journal {
        let (call, answer) = (self.first(is_called(rpc)), self.first(is_answered(rpc)));
        self.then(call).then(answer)
    }
}

pub fn set_replica(assignment: &mut Assignment, replica: u32) {
    assignment.workload_ref.as_mut().unwrap().replica = replica;
}
