//! The state machine of one run: a group of containers, from image pull to removal. Tasks and daemons share it.
//!
//! Each container of the run moves through these phases:
//!
//! ```text
//!                                        ┌─ restartPolicy ─┐
//!                                        ▼                 │
//!  Waiting ───────► Creating ───────► Starting ───────► Running ───────► Exited
//!     │                │                │   │                              ▲
//!     │                │                │   └──────────────────────────────┘
//!     └────────────────┴────────────────┴─► Unstarted
//! ```
//!
//! | To | When |
//! |---|---|
//! | `Creating` | The run's secrets, images and interfaces are there, and the container's `dependsOn` is met. |
//! | `Starting` | The container exists, or it has exited and its `restartPolicy` starts it again. |
//! | `Running` | An inspection finds it running. |
//! | `Exited` | An inspection finds it exited or gone, or the inspection after an exit event fails. |
//! | `Unstarted` | It cannot be started, or the run ends first. |
//!
//! A [`Lifecycle`] reads no clock and does no I/O. Its actor repeats four steps:
//!
//! 1. [`handle`](Lifecycle::handle) an input. This also decides what follows, and records that in the [`Progress`].
//! 2. Store the progress.
//! 3. Make the calls from [`begin_calls`](Lifecycle::begin_calls). Their answers are later inputs.
//! 4. Send the [`report`](Lifecycle::report), and sleep until [`wake_at`](Lifecycle::wake_at).
//!
//! The lifecycle guarantees the following:
//!
//! - A container is created or started only after the stored progress says that it may have been.
//! - A container is started only if it is known never to have run, or not to have run since the exit that its
//!   `restartPolicy` restarts it from.
//! - Events and lists are only hints to inspect a container. While it cannot be inspected, it counts as neither dead
//!   nor healthy, unless the runtime has announced its exit.
//! - A container is told to stop only after everything that depends on it has exited.
//!
//! An input passes through `observe`, which updates what is known, and then `decide`, which moves the phases on. `plan`
//! derives the calls from the result, and `report` the status. Each of the other files holds one topic for these four.

mod attach;
mod calls;
mod container_restart;
mod csi_driver;
mod decide;
mod dependencies;
mod exit;
mod observe;
mod plan;
mod progress;
mod readiness;
mod report;
mod sandbox;
mod secrets;
mod stop;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use self::calls::CallTracker;
pub use self::calls::{Answer, Call, Effect, Operation};
use self::csi_driver::DriverProbe;
use self::dependencies::Dependency;
pub use self::progress::Progress;
use self::progress::{Phase, StopCause};
use self::readiness::FallbackCheck;
use self::sandbox::SandboxState;
use crate::base::clock::{Moment, Now, Timestamp};
use crate::model::{AllocatedResources, Assignment, BootId, DesiredState, ReasonText, StopCode, StopReason, Transfer};
use crate::ports::runtime::{Event, ListedContainer, RunningInfo};
use crate::ports::secrets::ResolvedSecrets;
use crate::spec::{ContainerDefinition, Name, PinnedImage, Pins};

/// How long a start is retried while the log driver cannot reach its collector.
const LOG_DRIVER_TIMEOUT: Duration = Duration::from_secs(60);

/// Something that has happened to a run.
#[derive(Debug)]
pub enum Input {
    /// The engine has sent the parts of the assignment that can change.
    Assigned { desired: DesiredState, allocated: AllocatedResources, pins: Arc<Pins> },
    /// The engine has asked at this time for the running containers to be inspected.
    InspectionRequested(Moment),
    /// A call from [`Lifecycle::begin_calls`] has finished.
    Answered(Call, Answer),
    /// The image pull for the container at this index has made progress.
    PullProgress { container: usize, transfer: Transfer },
    /// A client has attached to the container, and believes that it has been restarted this many times.
    ClientAttached { container: Name, restarts: u32 },
    /// The runtime has sent an event about one of the run's containers.
    Event(Event),
    /// The run's containers that are in the runtime's latest list.
    Listed(Vec<ListedContainer>),
    /// The runtime is unreachable until the next list arrives.
    RuntimeUnreachable,
    /// Only time has passed.
    Tick,
}

/// The state of one run. A container is identified by its index among the task's members, which are the user's
/// containers followed by the pause container, if there is one.
#[derive(Debug)]
pub struct Lifecycle {
    assignment: Assignment,
    boot: BootId,
    /// The only part of the state that is stored.
    progress: Progress,
    /// What has been observed of each container.
    observed: Vec<Observed>,
    /// For each container, the containers that it starts after and stops before.
    dependencies: Vec<Vec<Dependency>>,
    calls: CallTracker,
    driver_probe: DriverProbe,
    /// A `startTimeout` for readiness counts from this time, if the container was started earlier. It is set when a
    /// container's status becomes known again, and when a driver answers that it is still starting.
    start_timeout_reset_at: Moment,
    /// The time of the engine's last request for an inspection, and that of the last one which has been carried out.
    inspection_requested_at: Option<Moment>,
    inspected_at: Option<Moment>,
    sandbox: SandboxState,
    runtime_unreachable: bool,
    /// A container has waited for a client that never attached.
    client_timed_out: bool,
    /// An image could not be pulled, and the one on the host is used.
    pull_failure: Option<String>,
    run_files_removed: bool,
    volumes_removed: bool,
}

/// What is known of a container beyond its stored phase. A new actor starts without this, and inspects to regain it.
#[derive(Clone, Debug, Default)]
struct Observed {
    /// The container's secrets, which are held only until it has been created.
    secrets: Option<Arc<ResolvedSecrets>>,
    has_image: bool,
    /// The container's image, as the pull or an inspection has shown it.
    image: Option<PinnedImage>,
    pull_progress: Option<Transfer>,
    /// What is known of the container is out of date until an inspection succeeds.
    status_unknown: bool,
    /// Something has happened since the latest inspection began, so another inspection is needed.
    needs_inspection: bool,
    /// The runtime has announced an exit, which no inspection has confirmed yet.
    exit_event: Option<ExitEvent>,
    /// What the latest inspection found, if the container was running.
    running_info: Option<RunningInfo>,
    /// When to inspect the container again, to see whether the runtime still runs its health check.
    inspect_at: Option<Moment>,
    /// Set while the runtime calls the container healthy but has stopped checking it.
    fallback_check: Option<FallbackCheck>,
    /// A client is attached for the container's next start.
    has_client: bool,
    /// When the wait for a client ends.
    client_deadline: Option<Moment>,
    removed: bool,
}

/// The runtime's announcement that a container has exited.
#[derive(Clone, Copy, Debug)]
struct ExitEvent {
    code: Option<i32>,
}

impl Lifecycle {
    /// Begins a run, or resumes it from its stored `progress`. Containers that may be running are inspected first.
    pub fn new(assignment: Assignment, progress: Option<Progress>, boot: BootId) -> Lifecycle {
        let progress =
            progress.unwrap_or_else(|| Progress::new(assignment.run.clone(), assignment.task.members().count()));
        let observed = progress.phases.iter().map(|phase| Observed {
            status_unknown: phase.may_be_running(),
            needs_inspection: phase.may_be_running(),
            ..Observed::default()
        });
        Lifecycle {
            observed: observed.collect(),
            dependencies: Dependency::of_each_member(&assignment.task),
            assignment,
            boot,
            progress,
            calls: CallTracker::default(),
            driver_probe: DriverProbe::default(),
            start_timeout_reset_at: Moment::default(),
            inspection_requested_at: None,
            inspected_at: None,
            sandbox: SandboxState::default(),
            runtime_unreachable: false,
            client_timed_out: false,
            pull_failure: None,
            run_files_removed: false,
            volumes_removed: false,
        }
    }

    /// The part of the state that must be stored before the next calls are made.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Applies one input, and moves the run on as far as it can go.
    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::Assigned { desired, allocated, pins } => {
                self.assignment.pins = pins;
                self.assignment.desired = desired;
                self.assignment.allocated = allocated;
            }
            Input::InspectionRequested(at) => self.on_inspection_requested(at),
            Input::Answered(call, answer) => self.on_answer(now, call, answer),
            Input::PullProgress { container, transfer } => self.observed[container].pull_progress = Some(transfer),
            Input::ClientAttached { container, restarts } => self.on_client_attached(&container, restarts),
            Input::Event(event) => self.on_event(now, &event),
            Input::Listed(containers) => self.on_list(&containers),
            Input::RuntimeUnreachable => self.on_runtime_unreachable(),
            Input::Tick => {}
        }
        self.decide(now);
    }

    fn indices(&self) -> Range<usize> {
        0..self.observed.len()
    }

    fn definition(&self, index: usize) -> &ContainerDefinition {
        self.assignment.task.member(index)
    }

    fn phase(&self, index: usize) -> &Phase {
        &self.progress.phases[index]
    }

    fn is_pause_container(&self, index: usize) -> bool {
        self.assignment.task.pause() == Some(index)
    }

    fn address(&self, index: usize) -> Option<IpAddr> {
        self.cni_address().or_else(|| self.network_owner_info(index)?.address)
    }

    /// The latest inspection of the container whose network namespace, and so whose address and ports, this one uses.
    fn network_owner_info(&self, index: usize) -> Option<&RunningInfo> {
        self.observed[self.assignment.task.network_owner(index)].running_info.as_ref()
    }

    fn is_any_status_unknown(&self) -> bool {
        self.observed.iter().any(|observed| observed.status_unknown)
    }

    /// Whether it has been decided that the run ends. This stays true after it has ended.
    fn is_ending(&self) -> bool {
        self.progress.cause.is_some()
    }

    fn stop_code(&self) -> Option<StopCode> {
        self.progress.cause.as_ref().map(|cause| cause.reason.code)
    }

    /// Whether the run was started in an earlier boot, in which case its containers' exit codes cannot be trusted.
    fn is_from_earlier_boot(&self) -> bool {
        self.progress.started.as_ref().is_some_and(|started| started.boot != self.boot)
    }

    /// The reason to end the run, if it was started in an earlier boot.
    fn reboot_reason(&self) -> Option<StopReason> {
        self.is_from_earlier_boot().then(|| StopCode::Rebooted.because("the host rebooted"))
    }

    /// Decides that the run ends. If that has been decided already, the earlier reason is kept.
    fn end_run(&mut self, at: Timestamp, reason: StopReason) {
        self.progress.cause.get_or_insert(StopCause { reason, at, exit_code: None });
    }

    /// Records that the container will never run, and ends the run if the container is essential.
    fn fail_container(&mut self, now: Now, index: usize, code: StopCode, why: impl Into<ReasonText>) {
        let why = why.into();
        if self.definition(index).essential {
            self.end_run(
                now.wall,
                code.because(why.prefixed(format_args!("container {} ", self.definition(index).name))),
            );
        }
        let may_exist = *self.phase(index) != Phase::Waiting;
        self.progress.phases[index] = Phase::Unstarted { may_exist, why: Some(why.to_string()) };
    }
}
