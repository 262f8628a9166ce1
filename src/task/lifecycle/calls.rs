//! The calls that a run makes to the outside, and the pace at which they are repeated.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::base::clock::Moment;
use crate::model::{Assignment, RunId, RuntimeId};
use crate::ports::runtime::{Container, Inspection, RuntimeError};
use crate::ports::sandbox::Holder;
use crate::ports::secrets::{ResolvedSecrets, SecretError};
use crate::spec::Mac;

const FIRST_PAUSE: Duration = Duration::from_millis(25);

/// What is to be done to which container. At most one of each is under way, so it also names its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub container: usize,
    pub verb: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    /// Reads its secrets.
    Resolve,
    Fetch,
    Create,
    Start,
    Inspect,
    Probe,
    Stop,
    Kill,
    Remove,
    /// Removes the run's volumes. It is about no one container.
    #[strum(to_string = "remove the volumes of")]
    Sweep,
    /// Removes what an ended run has on the host: a driver's socket folder, secret files, a log router's files.
    Unplug,
    /// Waits for an interface to appear.
    Await,
    Attach,
    /// Gives back the cgroup, the address and the interfaces.
    Release,
}

impl Operation {
    pub fn on(self, container: usize) -> Call {
        Call { container, verb: self }
    }

    /// A probe's pause delays everything that waits for readiness, so it stays short.
    fn longest_pause(self) -> Duration {
        match self {
            Operation::Probe | Operation::Start => Duration::from_secs(1),
            _ => Duration::from_secs(5),
        }
    }
}

/// A call with everything that it takes to make it.
#[derive(Clone, Debug)]
pub enum Effect {
    Resolve(Container),
    Fetch(Container),
    Create(Container),
    Start(Container, RuntimeId),
    /// A CSI driver, and with the flag also what plugin it is.
    Probe(RunId, bool),
    Unplug(Container),
    Inspect(Container),
    Check {
        id: RuntimeId,
        argv: Vec<String>,
        timeout: Duration,
    },
    Connect(Vec<SocketAddr>),
    Stop(RuntimeId, Duration),
    Kill(RuntimeId),
    Remove(Container),
    Sweep(Container),
    Await(Mac, Duration),
    Attach(Assignment, Holder),
    Release(RunId),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    Resolved(Result<Arc<ResolvedSecrets>, SecretError>),
    Created(RuntimeId),
    Inspected(Option<Inspection>),
    Probed {
        has_controller: bool,
    },
    Appeared(Mac),
    Attached(Option<IpAddr>),
    /// A probe that did not pass.
    NotYet,
    Failed(RuntimeError),
}

impl Answer {
    /// What it comes to, in none of the runtime's own words.
    pub fn gist(&self) -> String {
        match self {
            Answer::Resolved(Err(_)) => "refused".to_owned(),
            Answer::Done | Answer::Resolved(Ok(_)) | Answer::Created(_) | Answer::Probed { .. } => "done".to_owned(),
            Answer::Inspected(found) => found.as_ref().map_or("absent".to_owned(), |found| found.status.to_string()),
            Answer::Appeared(_) | Answer::Attached(_) => "done".to_owned(),
            Answer::NotYet => "not yet".to_owned(),
            Answer::Failed(error) => <&str>::from(error).to_owned(),
        }
    }
}

#[derive(Debug, Default)]
struct Attempts {
    under_way: bool,
    repeats: u32,
    not_before: Moment,
    error: Option<RuntimeError>,
}

/// The calls that are under way or have been made before.
#[derive(Debug, Default)]
pub(super) struct Calls(BTreeMap<Call, Attempts>);

impl Calls {
    pub fn is_under_way(&self, call: Call) -> bool {
        self.0.get(&call).is_some_and(|attempts| attempts.under_way)
    }

    /// When it may next be made, unless it is under way.
    pub fn due_at(&self, call: Call) -> Option<Moment> {
        self.0
            .get(&call)
            .map_or(Some(Moment::default()), |attempts| (!attempts.under_way).then_some(attempts.not_before))
    }

    /// Why it failed last time.
    pub fn error(&self, call: Call) -> Option<&RuntimeError> {
        self.0.get(&call)?.error.as_ref()
    }

    pub fn begin(&mut self, call: Call) {
        self.0.entry(call).or_default().under_way = true;
    }

    pub fn forget(&mut self, call: Call) {
        self.0.remove(&call);
    }

    /// If the same call is wanted again, whatever its answer was, it waits longer each time. So nothing that the
    /// runtime says can make a run spin. Only looking is free.
    pub fn end(&mut self, call: Call, now: Moment, answer: &Answer) {
        if matches!(answer, Answer::Inspected(_)) {
            self.0.remove(&call);
            return;
        }
        let attempts = self.0.entry(call).or_default();
        let pause = FIRST_PAUSE.mul_f32(1.5_f32.powi(attempts.repeats.min(20) as i32)).min(call.verb.longest_pause());
        *attempts = Attempts {
            under_way: false,
            repeats: attempts.repeats.saturating_add(1),
            not_before: now + pause,
            error: if let Answer::Failed(error) = answer { Some(error.clone()) } else { None },
        };
    }
}
