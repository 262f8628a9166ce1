//! Tracks how far a client has read each host's events, so that it can continue after a restart of a fleet's manager.

use std::collections::BTreeMap;

use crate::base::clock::Timestamp;
use crate::model::Event;
use crate::spec::Name;

/// Each host's highest cursor and latest time. The time shows that an event is new if a host's cursors begin again.
type Offsets = BTreeMap<Option<Name>, (u64, Timestamp)>;

/// Tells new events from those that are repeated when the events are read a second time.
#[derive(Default)]
pub struct EventPosition {
    delivered: Offsets,
    to_skip: Offsets,
}

impl EventPosition {
    /// Records that the events are about to be read again from their start.
    pub fn rewind(&mut self) {
        self.to_skip.clone_from(&self.delivered);
    }

    /// Records an event, and says whether it is new.
    pub fn advance(&mut self, event: &Event) -> bool {
        let (cursor, at) = self.delivered.entry(event.host.clone()).or_insert((event.cursor, event.at));
        (*cursor, *at) = (event.cursor.max(*cursor), event.at.max(*at));
        self.to_skip.get(&event.host).is_none_or(|(cursor, at)| event.cursor > *cursor || event.at > *at)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::model::{EventKind, Subject};

    #[test]
    fn after_a_rewind_only_new_events_pass_even_those_of_a_host_with_a_slow_clock() {
        let event = |(host, cursor, second): (&str, u64, u64)| {
            let at = Timestamp(UNIX_EPOCH + Duration::from_secs(second));
            Event { cursor, host: host.parse().ok(), ..Event::new(at, Subject::Host, None, None, EventKind::Resumed) }
        };
        let events = [("slow", 1, 10), ("quick", 7, 90), ("slow", 2, 11), ("quick", 8, 90)].map(event);
        let mut position = EventPosition::default();
        assert!(events[..2].iter().all(|event| position.advance(event)));
        position.rewind();
        assert_eq!(events.map(|event| position.advance(&event)), [false, false, true, true]);
    }
}
