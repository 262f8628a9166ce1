//! Runs one scenario, and reports what came of it.

use std::fmt::{self, Write};

use sha2::{Digest, Sha256};

use super::check::{Counts, Violation};
use super::journal::{Entry, Line};
use super::run::Played;
use super::scenarios::Scenario;
use super::{check, run};
use crate::telemetry::trace::{Renderer, TraceFormat};

impl Scenario {
    /// Plays the scenario and checks its journal. Do not call this from inside a tokio runtime, as it makes its own.
    pub fn run(&self) -> Report {
        let Played { journal, .. } = run::play(self);
        let (verdict, checks) = check::judge(self, &journal);
        let failure = verdict.err().map(|violation| Failure { scenario: self.name.clone(), violation });
        Report { journal, checks, failure }
    }
}

/// A broken promise, with the command that replays it.
#[derive(Clone, thiserror::Error)]
#[error("seed {scenario}: {} [{}]\n  replay it with: cargo run --example explore -- --seed {scenario}", .violation.message, .violation.check)]
pub struct Failure {
    scenario: String,
    violation: Violation,
}

/// Shows the message, so that a failure reads well when `main` or a test ends with it.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// All that happened in one run of a scenario.
pub struct Report {
    pub(super) journal: Vec<Line>,
    pub(super) checks: Counts,
    failure: Option<Failure>,
}

impl Report {
    /// Whether every promise was kept, the work was done and the faults went off.
    pub fn verdict(&self) -> Result<(), Failure> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    /// The requests, the faults and what became of the containers, one to a line. The format is for people, and may
    /// change.
    pub fn timeline(&self) -> String {
        self.lines(Entry::is_in_timeline)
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
        let mut text = String::new();
        for line in self.journal.iter().filter(|line| is_wanted(&line.entry)) {
            let _ = writeln!(text, "{line}");
        }
        text
    }
}
