//! Everything that outlives an agent: the time, Docker, the disk and the journal.
//!
//! All of it runs on one thread. Chance comes only from the seeded generator, and waiting only from paused timers and
//! from [`World::until`], so a simulation has exactly one course.

pub mod csi;
pub mod disk;
pub mod docker;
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

/// Midnight on 1 January 2030.
const FIRST_WALL: Duration = Duration::from_secs(1_893_456_000);

pub const MEMORY: Memory = Memory(650);

#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

pub struct State {
    began: Instant,
    pub rng: fastrand::Rng,
    pub journal: Vec<Line>,
    /// A long simulation does without them.
    pub keeps_messages: bool,
    /// A benchmark does without it.
    pub keeps_journal: bool,
    pub docker: DockerState,
    pub storage: CsiState,
    pub kernel: Kernel,
    pub disk: Disk,
    pub capacity: Capacity,
    pub needs_repair: bool,
    pub boots: u32,
    pub booted_at: Duration,
    /// What the wall clock read when the simulation began, as it now seems.
    pub wall_base: Duration,
    /// Counts the agent's deaths. Ports that were made for an earlier count are dead.
    pub life: u32,
    pub agent: Option<EngineHandle>,
    pub messages: u64,
    /// How many effects all the agents have begun, and what lies in wait for later ones.
    pub effects: u32,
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
            storage: CsiState::default(),
            kernel: Kernel::default(),
            disk: Disk::formatted(),
            capacity: Capacity { cpu: Cpu::CORE, memory: MEMORY, gpus: 0 },
            needs_repair: false,
            boots: 0,
            booted_at: Duration::ZERO,
            wall_base: FIRST_WALL,
            life: 0,
            agent: None,
            messages: 0,
            effects: 0,
            pending_crashes: Vec::new(),
        };
        World { state: Arc::new(Mutex::new(state)), changed: Arc::default() }
    }

    /// For reading, and for changes that nobody waits for.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    pub async fn until<T>(&self, mut found: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = found(&mut self.state()) {
                return found;
            }
            changed.await;
        }
    }

    pub fn note(&self, entry: Entry) {
        self.state().note(entry);
    }

    /// Sleeps for some milliseconds in `range`. The scheduler tries only one order, so these make the variety.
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

    pub fn note(&mut self, entry: Entry) {
        if self.keeps_journal {
            self.journal.push(Line { at: self.elapsed(), entry });
        }
    }

    /// As SIGKILL does: whatever it has written stays, and whatever it has sent arrives.
    pub fn kill_agent(&mut self) {
        self.life += 1;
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
        (self.boots, self.booted_at) = (self.boots + 1, self.elapsed());
        self.note(Entry::Rebooted);
    }
}
