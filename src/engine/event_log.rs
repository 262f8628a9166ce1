//! Stores the host's events, which `longshore events` shows.
//!
//! An event is emitted when a fact about the state differs from the value that was last emitted for it. That value is
//! committed together with the event, so a crash neither loses nor repeats one: the next agent finds the same
//! difference. Events are written a moment after they are emitted, in a commit of their own that nothing waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::restore::of_kind;
use crate::base::clock::Timestamp;
use crate::model::{Event, EventKind, History, RunId, Subject};
use crate::ports::store::{Record, Records, Write};
use crate::spec::Name;

const EVENTS_KEPT: u64 = 2_000;
/// How long events are gathered for one commit.
pub const BATCH_DELAY: Duration = Duration::from_millis(100);

impl Record for Event {
    const KIND: &str = "event";
}

/// What a group of facts is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Host,
    /// A daemon, a service, a job or a volume.
    Named(Subject, Name),
    Run(RunId),
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Topic::Host => write!(f, "host"),
            Topic::Named(kind, name) => write!(f, "{kind}/{name}"),
            Topic::Run(run) => write!(f, "run/{run}"),
        }
    }
}

/// For each fact about a topic, the value that was last emitted. A fact that was never emitted has the value 0.
#[derive(Serialize, Deserialize)]
struct LastEmitted {
    topic: Topic,
    facts: BTreeMap<String, u32>,
}

impl Record for LastEmitted {
    const KIND: &str = "told";
}

pub struct EventLog {
    last_emitted: BTreeMap<Topic, LastEmitted>,
    unsaved_topics: BTreeSet<Topic>,
    unsaved_events: Vec<Event>,
    commit: Option<Commit>,
    history: watch::Sender<History>,
}

/// What the commit that is under way holds.
struct Commit {
    topics: BTreeSet<Topic>,
    /// So many of the first unsaved events.
    events: usize,
}

impl EventLog {
    /// A record that cannot be read is skipped, since no decision rests on any of these.
    pub fn restore(records: &Records) -> EventLog {
        let mut history = History { events: readable::<Event>(records).map(Arc::new).collect(), noted: 0 };
        history.noted = history.newest();
        EventLog {
            last_emitted: readable::<LastEmitted>(records).map(|last| (last.topic.clone(), last)).collect(),
            unsaved_topics: BTreeSet::new(),
            unsaved_events: Vec::new(),
            commit: None,
            history: watch::Sender::new(history),
        }
    }

    pub fn history(&self) -> watch::Receiver<History> {
        self.history.subscribe()
    }

    /// The topics for which any fact has been emitted: the host, then the named ones, and then the runs.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.last_emitted.keys()
    }

    pub fn last_value(&self, topic: &Topic, fact: &str) -> u32 {
        self.last_emitted.get(topic).and_then(|last| last.facts.get(fact)).copied().unwrap_or_default()
    }

    /// Records the fact's value, and returns whether it has changed. If it has, the caller [appends](Self::append) an
    /// event.
    pub fn update_fact(&mut self, topic: &Topic, fact: &str, value: u32) -> bool {
        if self.last_value(topic, fact) == value {
            return false;
        }
        let blank = || LastEmitted { topic: topic.clone(), facts: BTreeMap::new() };
        self.last_emitted.entry(topic.clone()).or_insert_with(blank).facts.insert(fact.to_owned(), value);
        self.unsaved_topics.insert(topic.clone());
        true
    }

    /// Forgets the facts about something that no longer exists.
    pub fn forget(&mut self, topic: Topic) {
        if self.last_emitted.remove(&topic).is_some() {
            self.unsaved_topics.insert(topic);
        }
    }

    /// Adds an event, and gives it the next cursor.
    pub fn append(&mut self, event: Event) {
        let cursor = self.history.borrow().noted + 1;
        self.unsaved_events.push(Event { cursor, ..event });
        self.history.send_modify(|history| history.noted = cursor);
    }

    /// The time of the latest event of this kind.
    pub fn latest(&self, kind: EventKind) -> Option<Timestamp> {
        let history = self.history.borrow();
        let mut events = history.events.iter().map(Arc::as_ref).chain(&self.unsaved_events);
        events.rfind(|event| event.event == kind).map(|event| event.at)
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved_topics.is_empty() && self.unsaved_events.is_empty()
    }

    /// Returns the writes for the next commit. Its outcome goes to [`Self::end_commit`].
    pub fn begin_commit(&mut self) -> Vec<Write> {
        let key = |cursor: u64| format!("{cursor:016}");
        let topics = std::mem::take(&mut self.unsaved_topics);
        let mut writes = Vec::new();
        for topic in &topics {
            writes.push(match self.last_emitted.get(topic) {
                Some(last) => last.put(topic),
                None => LastEmitted::delete(topic),
            });
        }
        writes.extend(self.unsaved_events.iter().map(|event| event.put(key(event.cursor))));
        let beyond_the_limit = self.unsaved_events.iter().filter(|event| event.cursor > EVENTS_KEPT);
        writes.extend(beyond_the_limit.map(|event| Event::delete(key(event.cursor - EVENTS_KEPT))));
        self.commit = Some(Commit { topics, events: self.unsaved_events.len() });
        writes
    }

    /// Shows the committed events to readers. After a failure, they stay unsaved and go into the next commit.
    pub fn end_commit(&mut self, has_succeeded: bool) {
        let Some(commit) = self.commit.take() else { return };
        if !has_succeeded {
            return self.unsaved_topics.extend(commit.topics);
        }
        self.history.send_modify(|history| {
            history.events.extend(self.unsaved_events.drain(..commit.events).map(Arc::new));
            history.events.drain(..history.events.len().saturating_sub(EVENTS_KEPT as usize));
        });
    }
}

fn readable<R: Record>(records: &Records) -> impl Iterator<Item = R> {
    of_kind::<R>(records).filter_map(|(key, json)| R::read(key, json).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Now;
    use crate::base::golden::assert_round_trips;

    fn save(log: &mut EventLog, records: &mut Records) {
        for Write { key, json } in log.begin_commit() {
            match json {
                Some(json) => records.insert(key, json),
                None => records.remove(&key),
            };
        }
        log.end_commit(true);
    }

    #[test]
    fn the_log_is_bounded_and_goes_on_where_it_was() {
        let event = Event::new(Now::at_ms(0).wall, Subject::Host, None, None, EventKind::Drained);
        let mut records = Records::new();
        let mut log = EventLog::restore(&records);
        assert!(log.update_fact(&Topic::Host, "drain", 2));
        for _ in 0..EVENTS_KEPT + 5 {
            log.append(event.clone());
        }
        assert_eq!(log.history().borrow().newest(), 0, "nothing shows before it is on disk");
        save(&mut log, &mut records);

        let mut next = EventLog::restore(&records);
        assert!(!next.update_fact(&Topic::Host, "drain", 2));
        next.append(event);
        save(&mut next, &mut records);
        let cursors: Vec<_> = next.history().borrow().after(0).map(|event| event.cursor).collect();
        assert_eq!(cursors, Vec::from_iter(7..=EVENTS_KEPT + 6));
        assert_eq!(records.len() as u64, EVENTS_KEPT + 1);
    }

    #[test]
    fn stored_records_keep_their_bytes() {
        assert_round_trips::<Event>("records/event");
        assert_round_trips::<LastEmitted>("records/told");
    }
}
