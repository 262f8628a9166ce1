//! The agent's tracer, which is always on and keeps the latest entries in a ring buffer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::sync::watch;

use crate::actor::{MessageId, TraceEntry, Tracer};
use crate::telemetry::metrics::Metrics;

/// This many entries take about 1 MiB. A task makes about 50 from start to finish, and an idle host 18 a minute.
const CAPACITY: usize = 4096;

/// A ring buffer of trace entries, which readers can follow.
#[derive(Default)]
pub struct TraceBuffer {
    next_id: AtomicU64,
    recent: watch::Sender<Recent>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Recent {
    entries: VecDeque<TraceEntry>,
    /// The number of entries that were ever recorded.
    count: usize,
}

impl TraceBuffer {
    /// `metrics` is told how long each message waited in its mailbox.
    pub fn new(metrics: Arc<Metrics>) -> TraceBuffer {
        TraceBuffer { next_id: AtomicU64::default(), recent: watch::Sender::default(), metrics }
    }

    /// Streams the entries in the buffer and, with `follow`, all later ones. Actors never wait for a reader, so a
    /// reader that falls behind by more than the buffer's capacity misses entries.
    pub fn read(&self, follow: bool) -> impl Stream<Item = TraceEntry> + use<> {
        let mut recent = self.recent.subscribe();
        recent.mark_changed();
        let batches = stream::unfold((recent, 0), async |(mut recent, already_read)| {
            recent.changed().await.ok()?;
            let (batch, count) = {
                let Recent { entries, count } = &*recent.borrow_and_update();
                let first_unread = entries.len().saturating_sub(count - already_read);
                (entries.range(first_unread..).cloned().collect::<Vec<_>>(), *count)
            };
            Some((stream::iter(batch), (recent, count)))
        });
        batches.take(if follow { usize::MAX } else { 1 }).flatten()
    }
}

impl Tracer for TraceBuffer {
    fn next_id(&self) -> MessageId {
        MessageId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    fn record(&self, entry: TraceEntry) {
        self.metrics.queued(&entry.receiver, Duration::from_micros(entry.queued_micros));
        self.recent.send_modify(|Recent { entries, count }| {
            if entries.len() == CAPACITY {
                entries.pop_front();
            }
            entries.push_back(entry);
            *count += 1;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::trace::render::tests::entry;

    #[tokio::test]
    async fn the_ring_keeps_the_latest_and_a_follower_gets_each_once() {
        let ring = TraceBuffer::default();
        let overflow = CAPACITY as u64 + 10;
        for id in 0..overflow {
            ring.record(entry(id, None, "client", "engine"));
        }
        let ids = |follow| Box::pin(ring.read(follow).map(|entry| entry.id.0));
        assert_eq!(ids(false).collect::<Vec<_>>().await, (10..overflow).collect::<Vec<_>>());

        let mut follower = ids(true).skip(CAPACITY - 1);
        assert_eq!(follower.next().await, Some(overflow - 1));
        ring.record(entry(overflow, None, "client", "engine"));
        assert_eq!(follower.next().await, Some(overflow));
    }
}
