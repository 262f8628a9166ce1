//! Keeps the history.
//!
//! An event is a fact that has not been told yet, and what has been told is stored with the events. So a kill loses
//! none and repeats none: the next agent finds the same facts. They are written a moment later, in a commit of their
//! own that nothing waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::base::clock::Timestamp;
use crate::model::{Event, EventKind, History, RunId, Subject};
use crate::ports::store::{Record, Records, Write};
use crate::spec::Name;
use crate::telemetry::metrics;

const KEPT: u64 = 2_000;
/// How long events are gathered for one commit.
pub const GATHER: Duration = Duration::from_millis(100);

impl Record for Event {
    const KIND: &str = "event";
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Host,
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

/// For each fact about a topic, the value that was last told. One that was never told is 0.
#[derive(Serialize, Deserialize)]
struct LastEmitted {
    topic: Topic,
    facts: BTreeMap<String, u32>,
}

impl Record for LastEmitted {
    const KIND: &str = "told";
}

pub struct EventLog {
    told: BTreeMap<Topic, LastEmitted>,
    /// What is not on disk, and of that what is on its way there.
    changed: BTreeSet<Topic>,
    unsaved: Vec<Event>,
    saving: Option<(BTreeSet<Topic>, usize)>,
    history: watch::Sender<History>,
}

impl EventLog {
    /// A record that cannot be read is passed over: no decision rests on any.
    pub fn restore(records: &Records) -> EventLog {
        let told = readable::<LastEmitted>(records).map(|told| (told.topic.clone(), told)).collect();
        let mut history = History { events: readable::<Event>(records).map(Arc::new).collect(), noted: 0 };
        history.noted = history.newest();
        let (changed, unsaved, saving) = Default::default();
        EventLog { told, changed, unsaved, saving, history: watch::Sender::new(history) }
    }

    pub fn history(&self) -> watch::Receiver<History> {
        self.history.subscribe()
    }

    pub fn told(&self, topic: &Topic, fact: &str) -> u32 {
        self.told.get(topic).and_then(|told| told.facts.get(fact)).copied().unwrap_or_default()
    }

    /// Says whether the value is news, which the caller then has to [`note`](Chronicle::note).
    pub fn is_news(&mut self, topic: &Topic, fact: &str, value: u32) -> bool {
        let is_news = self.told(topic, fact) != value;
        if is_news {
            let blank = || LastEmitted { topic: topic.clone(), facts: BTreeMap::new() };
            self.told.entry(topic.clone()).or_insert_with(blank).facts.insert(fact.to_owned(), value);
            self.changed.insert(topic.clone());
        }
        is_news
    }

    pub fn note(&mut self, event: Event) {
        metrics::count(&event);
        let cursor = self.history.borrow().noted + 1;
        self.unsaved.push(Event { cursor, ..event });
        self.history.send_modify(|history| history.noted = cursor);
    }

    pub fn last(&self, occurrence: EventKind) -> Option<Timestamp> {
        let history = self.history.borrow();
        let all = history.events.iter().map(|event| &**event).chain(&self.unsaved);
        all.rev().find(|event| event.event == occurrence).map(|event| event.at)
    }

    /// Forgets the topics that are gone, and gives them.
    pub fn retain(&mut self, exists: impl Fn(&Topic) -> bool) -> Vec<Topic> {
        let gone: Vec<_> = self.told.extract_if(.., |topic, _| !exists(topic)).map(|(topic, _)| topic).collect();
        self.changed.extend(gone.iter().cloned());
        gone
    }

    pub fn is_saved(&self) -> bool {
        self.changed.is_empty() && self.unsaved.is_empty()
    }

    /// What to commit. Its outcome goes to [`saved`](Chronicle::saved).
    pub fn writes(&mut self) -> Vec<Write> {
        let (topics, key) = (std::mem::take(&mut self.changed), |cursor: u64| format!("{cursor:016}"));
        let told =
            topics.iter().map(|it| self.told.get(it).map_or_else(|| LastEmitted::delete(it), |told| told.put(it)));
        let events = self.unsaved.iter().map(|event| event.put(key(event.cursor)));
        let spent = self.unsaved.iter().filter(|it| it.cursor > KEPT).map(|it| Event::delete(key(it.cursor - KEPT)));
        let writes = told.chain(events).chain(spent).collect();
        self.saving = Some((topics, self.unsaved.len()));
        writes
    }

    pub fn saved(&mut self, has_worked: bool) {
        let Some((topics, events)) = self.saving.take() else { return };
        if !has_worked {
            return self.changed.extend(topics);
        }
        self.history.send_modify(|history| {
            history.events.extend(self.unsaved.drain(..events).map(Arc::new));
            history.events.drain(..history.events.len().saturating_sub(KEPT as usize));
        });
    }
}

fn readable<R: Record>(records: &Records) -> impl Iterator<Item = R> {
    let of_kind = records.iter().filter(|(key, _)| key.starts_with(&R::key("")));
    of_kind.filter_map(|(key, json)| R::read(key, json).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Now;

    fn save(chronicle: &mut EventLog, records: &mut Records) {
        for Write { key, json } in chronicle.writes() {
            drop(if let Some(json) = json { records.insert(key, json) } else { records.remove(&key) });
        }
        chronicle.saved(true);
    }

    #[test]
    fn it_is_bounded_and_goes_on_where_it_was() {
        let (mut records, event) =
            (Records::new(), Event::new(Now::at_ms(0).wall, Subject::Host, None, None, EventKind::Drained));
        let mut chronicle = EventLog::restore(&records);
        assert!(chronicle.is_news(&Topic::Host, "drain", 2));
        (0..KEPT + 5).for_each(|_| chronicle.note(event.clone()));
        assert_eq!(chronicle.history().borrow().newest(), 0, "nothing shows before it is on disk");
        save(&mut chronicle, &mut records);

        let mut next = EventLog::restore(&records);
        assert!(!next.is_news(&Topic::Host, "drain", 2));
        next.note(event);
        save(&mut next, &mut records);
        let cursors: Vec<_> = next.history().borrow().after(0).map(|event| event.cursor).collect();
        assert_eq!((cursors, records.len() as u64), ((7..=KEPT + 6).collect(), KEPT + 1));
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    crate::base::golden::assert_round_trips::<Event>("records/event");
    crate::base::golden::assert_round_trips::<LastEmitted>("records/told");
}
