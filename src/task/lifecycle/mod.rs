//! The life of one run: a group of containers, from pull to removal. Tasks and daemons share it.
//!
//! ```text
//!      secrets, images, dependsOn met                        inspected              inspected
//!  Waiting ─────────────────────────────► Creating ─► Starting ─────────► Running ────────────► Exited
//!     │                                      │           │  └────────────────────────────────────► ┘
//!     └──────────────────────────────────────┴───────────┴─► Unstarted      (it failed, or the run is to end)
//! ```
//!
//! A `restartPolicy` is the one way back, from an exit to Starting.
//!
//! A [`Lifecycle`] reads no clock and does no I/O. Its driver repeats four steps:
//!
//! 1. [`hear`](Lifecycle::hear) an input. This also decides what follows, and notes it in the [`Progress`].
//! 2. Store the progress.
//! 3. Make the [`calls`](Lifecycle::calls), whose answers are later inputs.
//! 4. Pass on the [`report`](Lifecycle::report), and sleep until [`wake_at`](Lifecycle::wake_at).
//!
//! It keeps these promises:
//!
//! - A container is created or started only once the progress says that it may have been.
//! - It is started only when it is known never to have run, or not to have run since the exit that it restarts from.
//! - Events and lists are hints. An inspection decides, and while none can be had, nothing is concluded.
//! - A container is told to stop only when everything that depends on it has exited.

mod calls;
mod client;
mod container_restart;
mod decide;
mod driver;
mod observe;
mod plan;
mod progress;
mod report;
mod sandbox;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use self::calls::Calls;
pub use self::calls::{Answer, Call, Effect, Operation};
use self::driver::Probing;
pub use self::progress::Progress;
use self::progress::{Cause, Phase};
use self::sandbox::Holding;
use crate::base::clock::{Moment, Now, Timestamp};
use crate::model::{AllocatedResources, Assignment, BootId, DesiredState, Health, StopCode, StopReason, Transfer};
use crate::ports::runtime::{Event, ListedContainer, RunningInfo};
use crate::ports::secrets::ResolvedSecrets;
use crate::spec::{Condition, ContainerDefinition, Name};

/// How long a start is retried while the log driver cannot reach its collector.
const LOG_DRIVER_PATIENCE: Duration = Duration::from_secs(60);
/// A health verdict counts until this many checks have failed to happen.
const MISSED_CHECKS: u32 = 3;
/// The runtime kills a container when its grace is over. If it has not done so this much later, we do.
const KILL_SLACK: Duration = Duration::from_secs(2);
/// The exit code of a process that was ended by SIGKILL.
const KILLED: i32 = 137;

#[derive(Debug)]
pub enum Input {
    Ordered(DesiredState, AllocatedResources),
    Answered(Call, Answer),
    /// The pull of this container's image has moved on.
    Pulling(usize, Transfer),
    /// A client has attached to this container, which it knows to have been restarted so often.
    Attached(Name, u32),
    Happened(Event),
    /// Those of the run's containers that are in the runtime's list.
    Listed(Vec<ListedContainer>),
    /// The runtime cannot be reached, until the next list.
    Blinded,
    /// Only time has passed.
    Woken,
}

#[derive(Debug)]
pub struct Lifecycle {
    assignment: Assignment,
    boot: BootId,
    progress: Progress,
    /// In the order of the task's members.
    views: Vec<View>,
    /// For each member, those that it starts after and stops before.
    gates: Vec<Vec<(usize, Option<Condition>)>>,
    calls: Calls,
    probing: Probing,
    holding: Holding,
    blind: bool,
    /// A client was waited for in vain.
    is_client_gone: bool,
    is_unplugged: bool,
    swept: bool,
}

/// What is known of a container beyond the progress. It is lost with the actor, and regained by looking.
#[derive(Clone, Debug, Default)]
struct View {
    resolved: Option<Arc<ResolvedSecrets>>,
    has_image: bool,
    transfer: Option<Transfer>,
    /// What we know of it is out of date until an inspection succeeds.
    status_unknown: bool,
    /// Something has happened that no inspection under way can know of.
    look: bool,
    /// The runtime has announced its exit, with this code if it gave one.
    died: Option<Option<i32>>,
    /// The latest inspection found it running, like this.
    running_info: Option<RunningInfo>,
    /// When it is inspected again, to see whether the runtime still runs its health check.
    look_at: Option<Moment>,
    /// The runtime calls it healthy, but has stopped checking.
    stale: Option<Stale>,
    /// A client is attached for its next start. If none is, this is when the wait for one ends.
    has_client: bool,
    client_by: Option<Moment>,
    removed: bool,
}

/// Our own checks, which stand in for the runtime's.
#[derive(Clone, Copy, Debug)]
struct Stale {
    passes: bool,
    is_due: bool,
}

impl Lifecycle {
    /// Begins a run, or takes one up from its stored `progress`. The two differ only in how much there is to look at.
    pub fn new(assignment: Assignment, progress: Option<Progress>, boot: BootId) -> Lifecycle {
        let progress =
            progress.unwrap_or_else(|| Progress::new(assignment.run.clone(), assignment.task.members().count()));
        let view = |phase: &Phase| View { status_unknown: phase.may_run(), look: phase.may_run(), ..View::default() };
        let views = progress.phases.iter().map(view).collect();
        Lifecycle {
            gates: assignment.task.gates(),
            assignment,
            boot,
            progress,
            views,
            calls: Calls::default(),
            probing: Probing::default(),
            holding: Holding::default(),
            blind: false,
            is_client_gone: false,
            is_unplugged: false,
            swept: false,
        }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn hear(&mut self, now: Now, input: Input) {
        match input {
            Input::Ordered(desired, allocated) => {
                (self.assignment.desired, self.assignment.allocated) = (desired, allocated)
            }
            Input::Answered(call, answer) => self.answered(now, call, answer),
            Input::Pulling(index, transfer) => self.views[index].transfer = Some(transfer),
            Input::Attached(container, restarts) => self.client_attached(&container, restarts),
            Input::Happened(event) => self.happened(now, &event),
            Input::Listed(listed_containers) => self.listed(&listed_containers),
            Input::Blinded => self.blinded(),
            Input::Woken => {}
        }
        self.decide(now);
    }

    fn indices(&self) -> std::ops::Range<usize> {
        0..self.views.len()
    }

    fn definition(&self, index: usize) -> &ContainerDefinition {
        self.assignment.task.member(index)
    }

    fn phase(&self, index: usize) -> &Phase {
        &self.progress.phases[index]
    }

    fn is_paused(&self, index: usize) -> bool {
        self.views[index].running_info.as_ref().is_some_and(|running_info| running_info.is_paused)
    }

    fn address(&self, index: usize) -> Option<IpAddr> {
        self.cni_address().or_else(|| self.network(index)?.address)
    }

    /// The container whose address and ports are this one's.
    fn network(&self, index: usize) -> Option<&RunningInfo> {
        self.views[self.assignment.task.network_owner(index)].running_info.as_ref()
    }

    fn is_ending(&self) -> bool {
        self.progress.cause.is_some()
    }

    /// The reason to end a run that was started in an earlier boot.
    fn reboot(&self) -> Option<StopReason> {
        self.is_from_another_boot().then(|| StopCode::Rebooted.because("the host rebooted"))
    }

    /// Whether it was started in an earlier boot, so that no exit code of its containers can be trusted.
    fn is_from_another_boot(&self) -> bool {
        self.progress.started.as_ref().is_some_and(|started| started.boot != self.boot)
    }

    /// The run is to end. The first reason stands.
    fn end_because(&mut self, at: Timestamp, reason: StopReason) {
        self.progress.cause.get_or_insert(Cause { reason, at, exit_code: None });
    }

    /// The container will never run. That ends the run if it is essential.
    fn give_up(&mut self, now: Now, index: usize, code: StopCode, why: String) {
        if self.definition(index).essential {
            self.end_because(now.wall, code.because(format!("container {} {why}", self.definition(index).name)));
        }
        let created = *self.phase(index) != Phase::Waiting;
        self.progress.phases[index] = Phase::Unstarted { created, why: Some(why) };
    }

    /// `None` if it has no health check or does not run.
    fn health(&self, index: usize) -> Option<Health> {
        self.definition(index).health_check.as_ref()?;
        let (running, view) = (self.phase(index).running()?, &self.views[index]);
        Some(match view.running_info.as_ref().and_then(|running_info| running_info.health) {
            _ if view.status_unknown || view.died.is_some() => Health::Unknown,
            _ if view.stale.is_some_and(|stale| !stale.passes) => Health::Unknown,
            Some(verdict) => verdict,
            None if running.proven => Health::Healthy,
            None => Health::Unknown,
        })
    }

    /// That it is unhealthy, with the end of what its check printed.
    fn health_error(&self, index: usize) -> String {
        let output =
            self.views[index].running_info.as_ref().map_or("", |running_info| running_info.health_output.trim());
        let name = &self.definition(index).name;
        match output.lines().next_back() {
            Some(line) => format!("{name} is unhealthy{}\"{line:.200}\"", StopReason::QUOTE),
            None => format!("{name} is unhealthy"),
        }
    }
}
