//! Renders trace entries as text. Entries are rendered one at a time, so a live trace can be streamed in any format.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::actor::{ActorName, TraceEntry};
use crate::base::clock::Timestamp;

/// How a trace of the actors' messages is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum TraceFormat {
    /// A line for each message
    Text,
    /// A JSON object for each message, one to a line
    Json,
    /// A Mermaid sequence diagram
    Mermaid,
    /// A Chrome trace file, for Perfetto
    #[value(alias = "chrome")]
    Perfetto,
}

/// Renders one trace. The output is [`begin`](Renderer::begin), then each [`entry`](Renderer::entry), and then
/// [`end`](Renderer::end).
pub struct Renderer {
    format: TraceFormat,
    /// Each actor's lane in a diagram. Lanes are numbered from 1, in the order in which the actors first appear.
    lanes: BTreeMap<ActorName, usize>,
}

impl Renderer {
    pub fn new(format: TraceFormat) -> Renderer {
        Renderer { format, lanes: BTreeMap::new() }
    }

    /// Renders a complete trace.
    #[cfg(any(test, feature = "sim"))]
    pub fn all<'a>(mut self, entries: impl IntoIterator<Item = &'a TraceEntry>) -> String {
        let mut output = self.begin().to_owned();
        for entry in entries {
            output += &self.entry(entry);
        }
        output + self.end()
    }

    pub fn begin(&self) -> &'static str {
        match self.format {
            TraceFormat::Text | TraceFormat::Json => "",
            TraceFormat::Mermaid => "sequenceDiagram\n",
            TraceFormat::Perfetto => {
                r#"{"traceEvents":[{"ph":"M","pid":1,"name":"process_name","args":{"name":"longshore"}}"#
            }
        }
    }

    pub fn entry(&mut self, entry: &TraceEntry) -> String {
        match self.format {
            TraceFormat::Text => text(entry),
            TraceFormat::Json => format!("{}\n", json!(entry)),
            TraceFormat::Mermaid => self.mermaid(entry),
            TraceFormat::Perfetto => self.perfetto(entry).iter().map(|event| format!(",\n{event}")).collect(),
        }
    }

    pub fn end(&self) -> &'static str {
        if self.format == TraceFormat::Perfetto { "\n]}\n" } else { "" }
    }

    /// Returns the lanes of the sender and the receiver, and what `declare` makes of each actor that has no lane yet.
    fn lanes<T>(&mut self, entry: &TraceEntry, declare: impl Fn(usize, &ActorName) -> T) -> ([usize; 2], Vec<T>) {
        let mut declarations = Vec::new();
        for actor in [&entry.sender, &entry.receiver] {
            if !self.lanes.contains_key(actor) {
                let lane = self.lanes.len() + 1;
                self.lanes.insert(actor.clone(), lane);
                declarations.push(declare(lane, actor));
            }
        }
        ([self.lanes[&entry.sender], self.lanes[&entry.receiver]], declarations)
    }

    fn mermaid(&mut self, entry: &TraceEntry) -> String {
        let declare =
            |lane, actor: &ActorName| format!("    participant p{lane} as {}\n", escape_mermaid(actor.as_str()));
        let ([from, to], declarations) = self.lanes(entry, declare);
        let arrow = if entry.panicked { "-x" } else { "->>" };
        format!("{}    p{from}{arrow}p{to}: {}\n", declarations.concat(), escape_mermaid(&title(entry)))
    }

    /// Renders a slice for the handler, a mark where the message was sent, and an arrow from the mark to the slice.
    fn perfetto(&mut self, entry: &TraceEntry) -> Vec<Value> {
        let declare = |lane, actor: &ActorName| json!({"ph": "M", "pid": 1, "tid": lane, "name": "thread_name", "args": {"name": actor}});
        let ([from, to], mut events) = self.lanes(entry, declare);
        let micros = |time: Timestamp| u64::try_from(time.since(Timestamp(UNIX_EPOCH)).as_micros()).unwrap_or(u64::MAX);
        let id = entry.id;
        let sent = micros(entry.sent_at);
        let received = micros(entry.received_at());
        events.extend([
            json!({"ph": "X", "pid": 1, "tid": from, "ts": sent, "dur": 0, "name": "send", "cat": "send"}),
            json!({"ph": "s", "pid": 1, "tid": from, "ts": sent, "id": id, "name": "message", "cat": "message"}),
            json!({"ph": "X", "pid": 1, "tid": to, "ts": received, "dur": entry.handled_micros, "name": title(entry), "cat": "handle", "args": entry}),
            json!({"ph": "f", "bp": "e", "pid": 1, "tid": to, "ts": received, "id": id, "name": "message", "cat": "message"}),
        ]);
        events
    }
}

/// Writes punctuation as entities, because Mermaid would read it as its own syntax or as markup.
fn escape_mermaid(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " ,./_-".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}

fn title(entry: &TraceEntry) -> String {
    format!("{} {}", entry.kind, entry.detail).trim_end().to_owned()
}

fn text(entry: &TraceEntry) -> String {
    let TraceEntry { id, sender, receiver, .. } = entry;
    let time = humantime::format_rfc3339_micros(entry.sent_at.0);
    let ids = match entry.cause {
        Some(cause) => format!("#{} from #{}", id.0, cause.0),
        None => format!("#{}", id.0),
    };
    let [queued, handled] = [entry.queued_micros, entry.handled_micros].map(Duration::from_micros);
    let panicked = if entry.panicked { ", PANICKED" } else { "" };
    format!(
        "{time}  {sender:>20} -> {receiver:<20}  {}  ({ids}, queued {queued:?}, handled {handled:?}{panicked})\n",
        title(entry)
    )
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::actor::MessageId;
    use crate::base::clock::Now;

    pub fn entry(id: u64, cause: Option<u64>, sender: &'static str, receiver: &'static str) -> TraceEntry {
        TraceEntry {
            id: MessageId(id),
            cause: cause.map(MessageId),
            sender: ActorName::named(sender),
            receiver: ActorName::named(receiver),
            kind: "Order".into(),
            detail: "stop; <b>".to_owned(),
            task: None,
            sent_at: Now::at_ms(1_000).wall,
            queued_micros: 20,
            handled_micros: 1_500,
            panicked: false,
        }
    }

    fn rendered(format: TraceFormat) -> String {
        Renderer::new(format).all(&[entry(1, None, "client", "engine"), entry(2, Some(1), "engine", "web/0a")])
    }

    #[test]
    fn text_shows_the_actors_the_cause_and_both_times() {
        let line = rendered(TraceFormat::Text).lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(
            line,
            "1970-01-01T00:00:01.000000Z engine -> web/0a Order stop; <b> (#2 from #1, queued 20µs, handled 1.5ms)"
        );
    }

    #[test]
    fn json_lines_read_back() {
        let last: TraceEntry = serde_json::from_str(rendered(TraceFormat::Json).lines().last().unwrap()).unwrap();
        assert_eq!(last, entry(2, Some(1), "engine", "web/0a"));
    }

    #[test]
    fn mermaid_declares_each_actor_once_and_escapes_its_syntax() {
        let expected = [
            "sequenceDiagram",
            "participant p1 as client",
            "participant p2 as engine",
            "p1->>p2: Order stop#59; #60;b#62;",
            "participant p3 as web/0a",
            "p2->>p3: Order stop#59; #60;b#62;",
        ];
        assert_eq!(rendered(TraceFormat::Mermaid).lines().map(str::trim).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn perfetto_is_one_json_file_with_a_slice_for_each_handler() {
        let file: Value = serde_json::from_str(&rendered(TraceFormat::Perfetto)).unwrap();
        let slices = file["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "handle");
        let slices: Vec<_> = slices.map(|slice| ["tid", "ts", "dur"].map(|key| slice[key].as_u64().unwrap())).collect();
        assert_eq!(slices, [[2, 1_000_020, 1_500], [3, 1_000_020, 1_500]]);
        assert!(serde_json::from_str::<Value>(&Renderer::new(TraceFormat::Perfetto).all([])).is_ok());
    }
}
