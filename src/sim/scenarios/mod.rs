//! What to simulate. [`random`] makes a scenario from a seed, and the other modules hold the standard workloads.

pub mod csi;
mod history;
mod ingress;
mod random;
pub mod releases;
pub mod schedules;
pub mod standard;

use std::str::FromStr;
use std::time::Duration;

use super::fault::{Crash, Fault};
use super::journal::Line;
use super::script::Step;
use super::world::csi::DriverBehavior;

/// A check of one scenario's own. It returns what is wrong with the journal, if anything.
pub type Expectation = fn(&[Line]) -> Option<String>;

/// A script of requests, and a plan of faults.
///
/// Each has a name, from which it can be parsed: a seed, the name of a standard workload, or such a name with the one
/// fault of a sweep, as in `drain:17:kill-after`.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(super) name: String,
    pub(super) seed: u64,
    pub(super) script: Vec<Step>,
    /// The faults beside those of the script, each with its time.
    pub(super) faults: Vec<(Duration, Fault)>,
    /// The one crash of a sweep, with the number of its effect.
    pub(super) crash: Option<(u32, Crash)>,
    pub(super) driver_behavior: DriverBehavior,
    /// This many of the first releases of a run's resources fail.
    pub(super) failing_releases: u32,
    /// Docker cancels a start whose caller has died, as it does from version 24.
    pub(super) cancels_starts: bool,
    /// Whether the journal gets the actors' messages.
    pub(super) keeps_messages: bool,
    /// Whether the host runs the system daemons.
    pub(super) has_ingress: bool,
    /// What must hold of this scenario, beyond what must hold of all.
    pub(super) expectation: Option<Expectation>,
}

impl Scenario {
    pub(super) fn new(name: impl ToString, script: Vec<Step>) -> Scenario {
        let name = name.to_string();
        Scenario {
            name,
            seed: 0,
            script,
            faults: Vec::new(),
            crash: None,
            driver_behavior: DriverBehavior::default(),
            failing_releases: 0,
            cancels_starts: false,
            keeps_messages: true,
            has_ingress: false,
            expectation: None,
        }
    }

    /// The name from which the scenario can be parsed.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The standard workloads, which the sweep crashes at every effect.
    pub fn standard() -> Vec<Scenario> {
        [
            standard::workloads(),
            csi::workloads(),
            releases::workloads(),
            history::workloads(),
            schedules::workloads(),
            vec![ingress::workload()],
        ]
        .concat()
    }

    /// A random scenario. The seed picks the workload, the faults and every delay.
    pub fn from_seed(seed: u64) -> Scenario {
        random::scenario(seed)
    }

    /// The agent is killed again and again while a stack comes up, and then the host loses power.
    pub fn restart() -> Scenario {
        standard::restart()
    }

    /// A drain, in which first the log daemon is killed and then the agent.
    pub fn drain() -> Scenario {
        standard::drain()
    }

    /// A daemon fails seven times, and the agent is killed during its back-off.
    pub fn crash_loop() -> Scenario {
        standard::crash_loop()
    }

    /// An attachment arrives after the agent was killed while it started an on-demand CSI driver.
    pub fn csi_restore() -> Scenario {
        csi::csi_restore()
    }

    /// The power fails under a database, which leaves a dead socket and no mounts.
    pub fn stale_socket() -> Scenario {
        csi::stale_socket()
    }

    /// One CSI driver never listens, and the next hangs after it was healthy.
    pub fn deaf_plugin() -> Scenario {
        csi::deaf_plugin()
    }

    /// How many faults must happen in a run of this scenario.
    pub(super) fn planned_faults(&self) -> usize {
        let scripted = self.script.iter().filter(|step| matches!(step, Step::Inject(_))).count();
        scripted + self.faults.len() + usize::from(self.crash.is_some())
    }

    /// The same scenario with a crash at one effect. The crash may change the outcome, so the expectation is dropped.
    pub(super) fn with_crash(&self, effect: u32, crash: Crash) -> Scenario {
        Scenario {
            name: format!("{}:{effect}:{crash}", self.name),
            crash: Some((effect, crash)),
            expectation: None,
            ..self.clone()
        }
    }
}

/// No scenario has this name.
#[derive(Debug, thiserror::Error)]
#[error("there is no scenario {0:?}; give a seed, or the name that a failure printed")]
pub struct UnknownScenario(String);

impl FromStr for Scenario {
    type Err = UnknownScenario;

    fn from_str(name: &str) -> Result<Scenario, UnknownScenario> {
        let workload = |name: &str| Scenario::standard().into_iter().find(|workload| workload.name == name);
        let found = || match name.split(':').collect::<Vec<_>>()[..] {
            [name] => name.parse().ok().map(Scenario::from_seed).or_else(|| workload(name)),
            [name, effect, crash] => Some(workload(name)?.with_crash(effect.parse().ok()?, crash.parse().ok()?)),
            _ => None,
        };
        found().ok_or_else(|| UnknownScenario(name.to_owned()))
    }
}
