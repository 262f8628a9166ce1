//! Everything that outlives an agent: the time, Docker, the CSI driver, the kernel, the disk and the journal.
//!
//! All of it runs on one thread. Randomness comes only from the seeded generator, and waiting only from paused timers
//! and from [`World::until`], so a simulation has exactly one course. Drawing one more random number, or drawing two in
//! another order, changes the course of every seed.

pub mod csi;
pub mod disk;
pub mod docker;
pub mod files;
pub mod ingress;
mod inject;
mod kernel;
pub mod ports;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use tokio::sync::Notify;
use tokio::time::Instant;

use self::csi::CsiState;
use self::disk::Disk;
use self::docker::DockerState;
use self::kernel::Kernel;
use super::fault::Crash;
use super::journal::{Entry, Line};
use crate::base::clock::{Moment, Now, Timestamp};
use crate::engine::EngineHandle;
use crate::model::Capacity;
use crate::spec::{Cpu, Memory};

/// The wall clock starts at midnight on 1 January 2030.
const FIRST_WALL: Duration = Duration::from_secs(1_893_456_000);

pub const HOST_ID: &str = "5171a7ed0000";
/// The memory of the simulated host.
pub const MEMORY: Memory = Memory(650);

/// A shared handle on the [`State`], through which a task can wait for a change.
#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

pub struct State {
    began: Instant,
    pub rng: fastrand::Rng,
    pub journal: Vec<Line>,
    /// Whether the journal gets the actors' messages. A long simulation does without them.
    pub keeps_messages: bool,
    /// Whether there is a journal at all. A benchmark does without one.
    pub keeps_journal: bool,
    pub docker: DockerState,
    pub csi: CsiState,
    pub kernel: Kernel,
    pub disk: Disk,
    pub files: files::Files,
    pub ingress: ingress::IngressState,
    pub capacity: Capacity,
    /// The store is lost, and must be repaired before the next agent starts.
    pub needs_repair: bool,
    /// How often the secret of the containers has changed.
    pub secret_changes: u32,
    /// How often the host has rebooted.
    pub boots: u32,
    pub booted_at: Duration,
    /// The wall clock reads this plus the elapsed time. A jump of the clock changes it.
    pub wall_base: Duration,
    /// The number of the present agent, which goes up with each death. The ports of an earlier agent are dead.
    pub agent_number: u32,
    pub agent: Option<EngineHandle>,
    /// How many messages the actors have sent.
    pub messages: u64,
    /// How many effects all the agents have begun.
    pub effects: u32,
    /// The crashes to come, each with the number of the first effect at which it may happen.
    pub pending_crashes: Vec<(u32, Crash)>,
}

impl World {
    pub fn new(seed: u64) -> World {
        let state = State {
            began: Instant::now(),
            rng: fastrand::Rng::with_seed(seed),
            journal: Vec::new(),
            keeps_messages: true,
            keeps_journal: true,
            docker: DockerState::default(),
            csi: CsiState::default(),
            kernel: Kernel::default(),
            disk: Disk::formatted(),
            files: files::Files::default(),
            ingress: Default::default(),
            capacity: Capacity { cpu: Cpu::CORE, memory: MEMORY, gpus: 0 },
            needs_repair: false,
            secret_changes: 0,
            boots: 0,
            booted_at: Duration::ZERO,
            wall_base: FIRST_WALL,
            agent_number: 0,
            agent: None,
            messages: 0,
            effects: 0,
            pending_crashes: Vec::new(),
        };
        World { state: Arc::new(Mutex::new(state)), changed: Arc::default() }
    }

    /// Locks the state for reading, or for a change that no task waits for.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and wakes the tasks that wait for a change.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `found` returns a value.
    pub async fn until<T>(&self, mut found: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = found(&mut self.state()) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn wait_until(&self, condition: impl Fn(&State) -> bool) {
        self.until(|state| condition(state).then_some(())).await;
    }

    pub fn note(&self, entry: Entry) {
        self.state().note(entry);
    }

    /// Sleeps for a random number of milliseconds. The scheduler is deterministic, so only these delays vary the order
    /// in which things happen.
    pub async fn random_delay(&self, range: std::ops::RangeInclusive<u64>) {
        let span = Duration::from_millis(self.state().rng.u64(range));
        tokio::time::sleep(span).await;
    }
}

impl State {
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn now(&self) -> Now {
        let elapsed = self.elapsed();
        Now {
            at: Moment::default() + (elapsed - self.booted_at),
            wall: Timestamp(UNIX_EPOCH + self.wall_base + elapsed),
        }
    }

    /// Appends an entry to the journal.
    pub fn note(&mut self, entry: Entry) {
        if self.keeps_journal {
            self.journal.push(Line { at: self.elapsed(), entry });
        }
    }

    /// Kills the agent as SIGKILL does: whatever it has written stays, and whatever it has sent arrives.
    pub fn kill_agent(&mut self) {
        self.agent_number += 1;
        self.agent = None;
        self.disk.close();
        self.note(Entry::AgentDied);
    }

    pub fn lose_power(&mut self) {
        self.kill_agent();
        self.disk.lose_power(&mut self.rng);
        self.drop_mounts();
        self.stop_docker(255);
        self.reboot_kernel();
        self.boots += 1;
        self.booted_at = self.elapsed();
        self.note(Entry::Rebooted);
    }
}
