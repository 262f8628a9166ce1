//! Tracks how far a client has read a stream of logs, so that it can continue after a restart of the agent.

use std::collections::BTreeMap;

use crate::base::clock::Timestamp;
use crate::model::RuntimeId;
use crate::model::api_v1::LogLine;

/// Identifies one stream of one container.
type StreamKey = (RuntimeId, usize);

/// A position in one stream. A count of lines from the start would not work, because a rotated log loses its start.
#[derive(Clone)]
struct Offset {
    /// The time of the last line.
    at: Timestamp,
    /// How many lines have exactly that time.
    lines: usize,
}

/// Tells new lines from those that are repeated when the logs are read a second time.
#[derive(Default)]
pub struct LogPosition {
    /// How far each stream has been passed on.
    delivered: BTreeMap<StreamKey, Offset>,
    /// How much of each stream is still to be skipped since the last [`LogPosition::rewind`].
    to_skip: BTreeMap<StreamKey, Offset>,
}

impl LogPosition {
    /// Records that the logs are about to be read again from their start.
    pub fn rewind(&mut self) {
        self.to_skip.clone_from(&self.delivered);
    }

    /// Records a line, and says whether it is new.
    pub fn advance(&mut self, line: &LogLine) -> bool {
        let Some(at) = line.at else { return true };
        let key = (line.runtime_id.clone(), line.stream as usize);
        if let Some(skip) = self.to_skip.get_mut(&key) {
            if at < skip.at {
                return false;
            }
            if at == skip.at && skip.lines > 0 {
                skip.lines -= 1;
                return false;
            }
            self.to_skip.remove(&key);
        }
        let delivered = self.delivered.entry(key).or_insert(Offset { at, lines: 0 });
        if delivered.at == at {
            delivered.lines += 1;
        } else {
            *delivered = Offset { at, lines: 1 };
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    /// Passes lines of one container with these times, and gives the times of those that are new.
    fn read(position: &mut LogPosition, container: &str, seconds: &[u64]) -> Vec<u64> {
        let blank = LogLine::blank("task".into(), "web".parse().unwrap(), "main".parse().unwrap(), container.into());
        let line = |second| LogLine { at: Some(Timestamp(UNIX_EPOCH + Duration::from_secs(second))), ..blank.clone() };
        seconds.iter().copied().filter(|second| position.advance(&line(*second))).collect()
    }

    #[test]
    fn after_a_rewind_only_new_lines_pass_even_if_the_log_has_lost_its_start() {
        let mut position = LogPosition::default();
        assert_eq!(read(&mut position, "a", &[1, 2, 3, 3]), [1, 2, 3, 3]);
        position.rewind();
        assert_eq!(read(&mut position, "a", &[2, 3, 3, 3, 4]), [3, 4]);
        assert_eq!(read(&mut position, "b", &[1]), [1]);
    }
}
