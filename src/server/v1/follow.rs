//! How far a client has come in a stream of logs, so that it can go on after a restart of the agent.

use std::collections::BTreeMap;

use super::wire::LogLine;
use crate::base::clock::Timestamp;
use crate::model::RuntimeId;

/// For each stream of each container, the time of its last line, and how many lines had that time. Counting from the
/// start would not do: a log that is rotated loses its start.
type Marks = BTreeMap<(RuntimeId, usize), (Timestamp, usize)>;

#[derive(Default)]
pub struct Position {
    given: Marks,
    /// What is yet to come a second time.
    repeats: Marks,
}

impl Position {
    /// The logs are about to be read again.
    pub fn rewind(&mut self) {
        self.repeats.clone_from(&self.given);
    }

    /// Says whether the line is new.
    pub fn advance(&mut self, line: &LogLine) -> bool {
        let Some(at) = line.at else { return true };
        let key = (line.runtime_id.clone(), line.stream as usize);
        match self.repeats.get_mut(&key) {
            Some((last, _)) if at < *last => return false,
            Some((last, left @ 1..)) if at == *last => {
                *left -= 1;
                return false;
            }
            _ => drop(self.repeats.remove(&key)),
        }
        let mark = self.given.entry(key).or_insert((at, 0));
        *mark = (at, if mark.0 == at { mark.1 + 1 } else { 1 });
        true
    }
}
