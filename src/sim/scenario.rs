//! What to simulate, and what came of it.

use std::fmt::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use sha2::{Digest, Sha256};
use strum::VariantArray;

use super::client::Step;
use super::csi::Quirks;
use super::fault::{Fault, Trap};
use super::journal::{Entry, Line};
use super::run::Played;
use super::{check, classics, random, run, standard};
use crate::telemetry::trace::{Renderer, TraceFormat};

/// A script of requests, and a plan of faults.
///
/// Each has a name, from which it can be parsed: a seed, the name of a standard workload, or such a name with the one
/// fault of a sweep, as in `drain:17:kill-after`.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(super) name: String,
    pub(super) seed: u64,
    pub(super) script: Vec<Step>,
    /// Each with its time.
    pub(super) faults: Vec<(Duration, Fault)>,
    /// With the number of its effect.
    pub(super) trap: Option<(u32, Trap)>,
    pub(super) quirks: Quirks,
    pub(super) failing_releases: u32,
    /// Docker cancels a start whose caller has died, as it does from 24.
    pub(super) cancels_starts: bool,
    pub(super) keeps_messages: bool,
    /// What must hold of this one, beyond what must hold of all.
    pub(super) expectation: Option<check::Expectation>,
}

impl Scenario {
    pub(super) fn new(name: impl ToString, script: Vec<Step>) -> Scenario {
        let name = name.to_string();
        Scenario {
            name,
            seed: 0,
            script,
            faults: Vec::new(),
            trap: None,
            quirks: Quirks::default(),
            failing_releases: 0,
            cancels_starts: false,
            keeps_messages: true,
            expectation: None,
        }
    }

    /// The seed picks the workload, the faults and every delay.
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
        classics::csi_restore()
    }

    /// The power fails under a database, which leaves a dead socket and no mounts.
    pub fn stale_socket() -> Scenario {
        classics::stale_socket()
    }

    /// One CSI driver never listens, and the next hangs after it was healthy.
    pub fn deaf_plugin() -> Scenario {
        classics::deaf_plugin()
    }

    /// Every standard workload, once for each way of crashing at each of its effects.
    pub fn sweep() -> Vec<Scenario> {
        let crashes = |workload: Scenario| {
            let effects = 0..run::play(&workload).effects;
            effects
                .flat_map(|effect| Trap::VARIANTS.iter().map(move |trap| (effect, *trap)))
                .map(move |trap| workload.trapped(trap))
        };
        standard::workloads().into_iter().flat_map(crashes).collect()
    }

    fn trapped(&self, (effect, trap): (u32, Trap)) -> Scenario {
        Scenario {
            name: format!("{}:{effect}:{trap}", self.name),
            trap: Some((effect, trap)),
            expectation: None,
            ..self.clone()
        }
    }

    /// Plays it. Do not call this from inside a tokio runtime: it makes its own.
    pub fn run(&self) -> Report {
        let Played { journal, .. } = run::play(self);
        let broken = check::broken(self, &journal);
        Report { failure: broken.map(|what| Failure { scenario: self.name.clone(), what }), journal }
    }
}

/// No scenario has this name.
#[derive(Debug, thiserror::Error)]
#[error("there is no scenario {0:?}; give a seed, or the name that a failure printed")]
pub struct UnknownScenario(String);

impl FromStr for Scenario {
    type Err = UnknownScenario;

    fn from_str(name: &str) -> Result<Scenario, UnknownScenario> {
        let workload = |name: &str| standard::workloads().into_iter().find(|workload| workload.name == name);
        let found = || match name.split(':').collect::<Vec<_>>()[..] {
            [name] => name.parse().ok().map(Scenario::from_seed).or_else(|| workload(name)),
            [name, effect, trap] => Some(workload(name)?.trapped((effect.parse().ok()?, trap.parse().ok()?))),
            _ => None,
        };
        found().ok_or_else(|| UnknownScenario(name.to_owned()))
    }
}

/// A broken promise, with the command that replays it.
#[derive(Clone, thiserror::Error)]
#[error("seed {scenario}: {what}\n  replay it with: cargo run --example explore -- --seed {scenario}")]
pub struct Failure {
    scenario: String,
    what: String,
}

/// The same as its message, so that it reads well when `main` or a test ends with it.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// All that happened in one run of a scenario.
pub struct Report {
    pub(super) journal: Vec<Line>,
    failure: Option<Failure>,
}

impl Report {
    /// Whether every promise was kept, the work was done and the faults went off.
    pub fn verdict(&self) -> Result<(), Failure> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The requests, the faults and what became of the containers, a line each. It is for people, and may change.
    pub fn timeline(&self) -> String {
        self.lines(Entry::is_news)
    }

    /// The timeline with every call, commit and message.
    pub fn journal(&self) -> String {
        self.lines(|_| true)
    }

    /// A digest of every call, commit and answer, with its time, and of the last status. A change to the code that is
    /// meant to leave behaviour alone must leave this alone.
    pub fn fingerprint(&self) -> String {
        let mut digest = Sha256::new();
        for line in &self.journal {
            match &line.entry {
                Entry::Called(..) | Entry::CsiCalled(..) | Entry::Answered(_) => digest.update(line.to_string()),
                Entry::Committed(writes, _) => {
                    digest.update(line.to_string());
                    for json in writes.iter().filter_map(|write| write.json.as_ref()) {
                        digest.update(json);
                    }
                }
                Entry::Settled(Some(snapshot), _) => {
                    digest.update(serde_json::json!([snapshot.tasks, snapshot.host.workloads]).to_string());
                }
                _ => {}
            }
        }
        hex::encode(&digest.finalize()[..8])
    }

    /// The messages between the actors, as `longshore trace` shows them.
    pub fn trace(&self, format: TraceFormat) -> String {
        Renderer::new(format).all(self.journal.iter().filter_map(|line| match &line.entry {
            Entry::Message(entry) => Some(entry),
            _ => None,
        }))
    }

    fn lines(&self, is_wanted: fn(&Entry) -> bool) -> String {
        self.journal.iter().filter(|line| is_wanted(&line.entry)).fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "{line}");
            text
        })
    }
}
