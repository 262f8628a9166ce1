//! Tracks how far a client has read a stream of logs, so that it can continue after a restart of the agent.

use std::collections::BTreeMap;

use crate::base::clock::Timestamp;
use crate::model::RuntimeId;
use crate::model::api_v1::LogLine;

/// For each stream of each container, the time of its last line and how many lines had that time. A count from the
/// start would not work, because a log that is rotated loses its start.
type Marks = BTreeMap<(RuntimeId, usize), (Timestamp, usize)>;

/// Tells new lines from those that a second reading of the logs repeats.
#[derive(Default)]
pub struct LogPosition {
    /// The last lines that were passed on.
    delivered: Marks,
    /// The last lines that the present reading has yet to repeat.
    repeats: Marks,
}

impl LogPosition {
    /// Records that the logs are about to be read again from their start.
    pub fn rewind(&mut self) {
        self.repeats.clone_from(&self.delivered);
    }

    /// Records a line, and says whether it is new.
    pub fn advance(&mut self, line: &LogLine) -> bool {
        let Some(at) = line.at else { return true };
        let key = (line.runtime_id.clone(), line.stream as usize);
        match self.repeats.get_mut(&key) {
            Some((last, _)) if at < *last => return false,
            Some((last, left @ 1..)) if at == *last => {
                *left -= 1;
                return false;
            }
            _ => {}
        }
        self.repeats.remove(&key);
        let (last, count) = self.delivered.entry(key).or_insert((at, 0));
        *count = if *last == at { *count + 1 } else { 1 };
        *last = at;
        true
    }
}
