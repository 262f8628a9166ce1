//! The calls that a run makes to the outside world, their answers, and the back-off between repeats.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::clock::Moment;
use crate::model::{Assignment, RunId, RuntimeId};
use crate::ports::runtime::{Container, FetchedImage, Inspection, RuntimeError};
use crate::ports::sandbox::PauseContainer;
use crate::ports::secrets::{ResolvedSecrets, SecretError};
use crate::spec::Mac;

const CALL_BACKOFF: Backoff = Backoff { first: Duration::from_millis(25), factor: 1.5, max: Duration::from_secs(5) };
/// The back-off of starts and probes stays short, because it delays everything that waits for the run to be ready.
const READINESS_BACKOFF: Backoff = Backoff { max: Duration::from_secs(1), ..CALL_BACKOFF };

/// One operation on one container. At most one such call is in flight, so this also identifies its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    /// The container's index among the task's members.
    pub container: usize,
    pub operation: Operation,
}

/// The kinds of call. Traces and status messages show their printed names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    #[strum(serialize = "resolve")]
    ResolveSecrets,
    #[strum(serialize = "fetch")]
    PullImage,
    Create,
    Start,
    Inspect,
    /// Tests for readiness, with a health check, a TCP connection or a CSI `Probe`.
    Probe,
    Stop,
    Kill,
    Remove,
    /// Removes the Docker volumes that were made for this run alone.
    #[strum(serialize = "remove the volumes of")]
    RemoveVolumes,
    /// Removes an ended run's files from the host: a driver's socket folder, secret files and a log router's files.
    #[strum(serialize = "unplug")]
    RemoveRunFiles,
    /// Waits for a network interface that the task claims to appear on the host.
    #[strum(serialize = "await")]
    AwaitInterface,
    /// Adds the CNI network and the claimed interfaces to the pause container's namespace.
    #[strum(serialize = "attach")]
    AttachNetwork,
    /// Gives back the run's cgroup, address and interfaces.
    #[strum(serialize = "release")]
    ReleaseSandbox,
}

impl Operation {
    /// This operation on the container at the given index.
    pub fn on(self, container: usize) -> Call {
        Call { container, operation: self }
    }

    /// This operation on the run as a whole. Such a call is tracked under the first container.
    pub fn on_run(self) -> Call {
        self.on(0)
    }

    /// Whether the call starts or creates something that a later agent could only find through the stored progress.
    pub(super) fn needs_stored_intent(self) -> bool {
        matches!(self, Operation::Create | Operation::Start | Operation::AttachNetwork)
    }

    fn backoff(self) -> Backoff {
        match self {
            Operation::Probe | Operation::Start => READINESS_BACKOFF,
            _ => CALL_BACKOFF,
        }
    }
}

/// A call together with all the arguments that are needed to make it.
#[derive(Clone, Debug)]
pub enum Effect {
    ResolveSecrets(Container),
    PullImage(Container),
    Create(Container),
    Start(Container, RuntimeId),
    Inspect(Container),
    /// Probes a CSI driver. With `identify`, this also asks whether its plugin has a controller.
    ProbeDriver {
        run: RunId,
        identify: bool,
    },
    RunHealthCheck {
        id: RuntimeId,
        argv: Vec<String>,
        timeout: Duration,
    },
    /// Tests whether all of these addresses accept a TCP connection.
    ProbePorts(Vec<SocketAddr>),
    Stop {
        id: RuntimeId,
        grace: Duration,
    },
    Kill(RuntimeId),
    Remove(Container),
    RemoveVolumes(Assignment),
    RemoveRunFiles(Assignment),
    AwaitInterface {
        mac: Mac,
        timeout: Duration,
    },
    AttachNetwork(Assignment, PauseContainer),
    ReleaseSandbox(RunId),
}

/// The result of a call.
#[derive(Clone, Debug)]
pub enum Answer {
    /// The call has succeeded, or the probe has passed.
    Done,
    Secrets(Result<Arc<ResolvedSecrets>, SecretError>),
    Fetched(FetchedImage),
    Created(RuntimeId),
    /// `None` means that the container does not exist.
    Inspected(Option<Inspection>),
    DriverReady {
        has_controller: bool,
    },
    InterfaceAppeared(Mac),
    /// Holds the run's address, if CNI has given it one.
    NetworkAttached(Option<IpAddr>),
    /// The probe has not passed, or the interface has not appeared.
    NotYet,
    Failed(RuntimeError),
}

impl Answer {
    /// A word or two for a trace. It leaves out the runtime's error text, which could contain a secret.
    pub fn summary(&self) -> String {
        match self {
            Answer::Done
            | Answer::Secrets(Ok(_))
            | Answer::Fetched(_)
            | Answer::Created(_)
            | Answer::DriverReady { .. }
            | Answer::InterfaceAppeared(_)
            | Answer::NetworkAttached(_) => "done".to_owned(),
            Answer::Secrets(Err(_)) => "refused".to_owned(),
            Answer::Inspected(Some(inspection)) => inspection.status.to_string(),
            Answer::Inspected(None) => "absent".to_owned(),
            Answer::NotYet => "not yet".to_owned(),
            Answer::Failed(error) => <&str>::from(error).to_owned(),
        }
    }
}

/// The history of one call.
#[derive(Debug, Default)]
struct Attempts {
    in_flight: bool,
    finished: u32,
    not_before: Moment,
    last_error: Option<RuntimeError>,
}

/// Tracks which calls are in flight, and when each finished call may be made again.
#[derive(Debug, Default)]
pub(super) struct CallTracker(BTreeMap<Call, Attempts>);

impl CallTracker {
    pub fn is_in_flight(&self, call: Call) -> bool {
        self.0.get(&call).is_some_and(|attempts| attempts.in_flight)
    }

    /// When the call may next be made, or `None` while it is in flight.
    pub fn due_at(&self, call: Call) -> Option<Moment> {
        match self.0.get(&call) {
            None => Some(Moment::default()),
            Some(attempts) if attempts.in_flight => None,
            Some(attempts) => Some(attempts.not_before),
        }
    }

    /// The error of the call's latest finished attempt, if that attempt failed.
    pub fn last_error(&self, call: Call) -> Option<&RuntimeError> {
        self.0.get(&call)?.last_error.as_ref()
    }

    pub fn begin(&mut self, call: Call) {
        self.0.entry(call).or_default().in_flight = true;
    }

    pub fn forget(&mut self, call: Call) {
        self.0.remove(&call);
    }

    /// Records an answer. A repeated call backs off even if it succeeded, so no sequence of answers can make a run
    /// spin. The exception is a successful inspection, which may be repeated at once.
    pub fn finish(&mut self, call: Call, now: Moment, answer: &Answer) {
        if matches!(answer, Answer::Inspected(_)) {
            self.forget(call);
            return;
        }
        let attempts = self.0.entry(call).or_default();
        *attempts = Attempts {
            in_flight: false,
            finished: attempts.finished.saturating_add(1),
            not_before: now + call.operation.backoff().delay(attempts.finished),
            last_error: if let Answer::Failed(error) = answer { Some(error.clone()) } else { None },
        };
    }
}
