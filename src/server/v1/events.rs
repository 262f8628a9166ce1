//! Reads the history, from a cursor on.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};

use crate::engine::EngineHandle;
use crate::model::api_v1::{ApiError, ErrorCode, EventQuery};
use crate::model::{Event, EventKind, History, Selection, Subject};

pub async fn read(
    engine: &EngineHandle,
    query: EventQuery,
) -> Result<impl Stream<Item = Arc<Event>> + use<>, ApiError> {
    let mut history = engine.history().await;
    let noted = history.borrow().noted;
    if let Some(after) = query.after.filter(|after| *after > noted) {
        return Err(ErrorCode::Invalid.because(format!("there is no event {after} on this host; the last is {noted}")));
    }
    let mut filter = Filter { query, selection: Selection::default() };
    if let Some(target) = filter.query.target.clone() {
        match engine.resolve(target).await {
            Ok(selection) => filter.selection = selection,
            // What has been removed still has its history.
            Err(_) if history.borrow().events.iter().any(|event| filter.is_about(event)) => {}
            Err(refusal) => return Err(refusal.into()),
        }
    }
    history.mark_changed();
    let (after, batches) = (filter.query.after, if filter.query.follow { usize::MAX } else { 1 });
    let all = stream::unfold((history, after), async |(mut history, after)| {
        history.changed().await.ok()?;
        let batch = since(&history.borrow_and_update(), after);
        let after = batch.last().map(|event| event.cursor).or(after);
        Some((stream::iter(batch), (history, after)))
    });
    Ok(all.take(batches).flatten().filter(move |event| std::future::ready(filter.passes(event))))
}

fn since(history: &History, after: Option<u64>) -> Vec<Arc<Event>> {
    let missed = history.events.front().zip(after).filter(|(oldest, after)| oldest.cursor > after + 1);
    let gap = missed.map(|(oldest, after)| Event {
        cursor: oldest.cursor - 1,
        message: format!("{} events are no longer kept", oldest.cursor - 1 - after),
        ..Event::new(oldest.at, Subject::Host, None, None, EventKind::Gap)
    });
    gap.map(Arc::new).into_iter().chain(history.after(after.unwrap_or_default()).cloned()).collect()
}

struct Filter {
    query: EventQuery,
    selection: Selection,
}

impl Filter {
    fn passes(&self, event: &Event) -> bool {
        event.event == EventKind::Gap || (self.is_about(event) && Some(event.at) >= self.query.since)
    }

    fn is_about(&self, event: &Event) -> bool {
        let Some(target) = &self.query.target else { return true };
        let is_unknown = self.selection == Selection::default() && !target.is_empty();
        event.name.as_ref().is_some_and(|name| name.as_str() == target || self.selection.workloads.contains(name))
            || event
                .task
                .as_ref()
                .is_some_and(|id| self.selection.tasks.contains(id) || (is_unknown && id.as_str().starts_with(target)))
    }
}
