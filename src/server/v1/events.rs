//! `GET /events`: streams the host's events from a cursor on.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};

use crate::engine::EngineHandle;
use crate::model::api_v1::{ApiError, ErrorCode, EventQuery};
use crate::model::{Event, EventKind, History, Selection, Subject};

/// Gives the stored events that match the query, and with `follow` each later one.
pub async fn read(
    engine: &EngineHandle,
    query: EventQuery,
) -> Result<impl Stream<Item = Arc<Event>> + use<>, ApiError> {
    let mut history = engine.history().await;
    let last = history.borrow().noted;
    if let Some(after) = query.after
        && after > last
    {
        return Err(ErrorCode::Invalid.because(format!("there is no event {after} on this host; the last is {last}")));
    }
    let mut filter = Filter { query, selection: Selection::default() };
    if let Some(target) = filter.query.target.clone() {
        match engine.resolve(target).await {
            Ok(selection) => filter.selection = selection,
            // The engine does not know a target that has been removed, but its events are still there.
            Err(_) if history.borrow().events.iter().any(|event| filter.matches_target(event)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    history.mark_changed();
    let batches = stream::unfold((history, filter.query.after), async |(mut history, after)| {
        history.changed().await.ok()?;
        let batch = events_after(&history.borrow_and_update(), after);
        let after = batch.last().map(|event| event.cursor).or(after);
        Some((stream::iter(batch), (history, after)))
    });
    let batch_count = if filter.query.follow { usize::MAX } else { 1 };
    Ok(batches.take(batch_count).flatten().filter(move |event| std::future::ready(filter.matches(event))))
}

/// Gives the events after a cursor. If some of them are no longer kept, a `gap` event comes first and says how many.
fn events_after(history: &History, after: Option<u64>) -> Vec<Arc<Event>> {
    let mut events = Vec::new();
    if let (Some(oldest), Some(after)) = (history.events.front(), after)
        && oldest.cursor > after + 1
    {
        events.push(Arc::new(Event {
            cursor: oldest.cursor - 1,
            message: format!("{} events are no longer kept", oldest.cursor - 1 - after),
            ..Event::new(oldest.at, Subject::Host, None, None, EventKind::Gap)
        }));
    }
    events.extend(history.after(after.unwrap_or_default()).cloned());
    events
}

struct Filter {
    query: EventQuery,
    /// What the query's target stands for. It is empty if there is no target, or if the target has been removed.
    selection: Selection,
}

impl Filter {
    fn matches(&self, event: &Event) -> bool {
        let is_recent = self.query.since.is_none_or(|since| event.at >= since);
        event.event == EventKind::Gap || (self.matches_target(event) && is_recent)
    }

    fn matches_target(&self, event: &Event) -> bool {
        let Some(target) = &self.query.target else { return true };
        if let Some(name) = &event.name
            && (name.as_str() == target || self.selection.workloads.contains(name))
        {
            return true;
        }
        let Some(id) = &event.task else { return false };
        let was_removed = self.selection == Selection::default() && !target.is_empty();
        self.selection.tasks.contains(id) || (was_removed && id.as_str().starts_with(target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Timestamp;

    #[test]
    fn a_reader_that_has_missed_events_gets_a_gap_first() {
        let event = Event::new(Timestamp(std::time::UNIX_EPOCH), Subject::Host, None, None, EventKind::Drained);
        let mut history = History::default();
        history.events.extend([5, 6].map(|cursor| Arc::new(Event { cursor, ..event.clone() })));
        let cursors = |after| events_after(&history, after).iter().map(|event| event.cursor).collect::<Vec<_>>();
        assert_eq!(cursors(None), [5, 6]);
        assert_eq!(cursors(Some(4)), [5, 6]);
        assert_eq!(cursors(Some(1)), [4, 5, 6]);
        let gap = events_after(&history, Some(1)).remove(0);
        assert_eq!((gap.event, gap.message.as_str()), (EventKind::Gap, "3 events are no longer kept"));
    }
}
