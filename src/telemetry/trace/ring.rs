//! The tracer of a real agent: always on, and bounded.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::sync::watch;

use crate::actor::{MessageId, TraceEntry, Tracer};
use crate::telemetry::metrics;

/// A task's whole life is about 50 messages, and an idle host adds 18 a minute. This many take about 1 MiB.
const CAPACITY: usize = 4096;

#[derive(Default)]
pub struct Ring {
    ids: AtomicU64,
    recent: watch::Sender<Recent>,
}

#[derive(Default)]
struct Recent {
    entries: VecDeque<TraceEntry>,
    /// How many there have ever been.
    count: usize,
}

impl Ring {
    /// What is in the ring, and with `follow` whatever comes. No actor waits for a reader: one that falls a whole ring
    /// behind skips what it has missed.
    pub fn read(&self, follow: bool) -> impl Stream<Item = TraceEntry> + use<> {
        let mut recent = self.recent.subscribe();
        recent.mark_changed();
        let batches = stream::unfold((recent, 0), async |(mut recent, read)| {
            recent.changed().await.ok()?;
            let (batch, count) = {
                let Recent { entries, count } = &*recent.borrow_and_update();
                (entries.range(entries.len().saturating_sub(count - read)..).cloned().collect::<Vec<_>>(), *count)
            };
            Some((stream::iter(batch), (recent, count)))
        });
        batches.take(if follow { usize::MAX } else { 1 }).flatten()
    }
}

impl Tracer for Ring {
    fn next_id(&self) -> MessageId {
        MessageId(self.ids.fetch_add(1, Ordering::Relaxed))
    }

    fn record(&self, entry: TraceEntry) {
        metrics::queued(&entry.receiver, Duration::from_micros(entry.queued_micros));
        self.recent.send_modify(|Recent { entries, count }| {
            entries.pop_front_if(|_| *count >= CAPACITY);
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
        let (ring, overflow) = (Ring::default(), CAPACITY as u64 + 10);
        (0..overflow).for_each(|id| ring.record(entry(id, None, "client", "engine")));
        let ids = |follow| Box::pin(ring.read(follow).map(|entry| entry.id.0));
        assert_eq!(ids(false).collect::<Vec<_>>().await, (10..overflow).collect::<Vec<_>>());

        let mut follower = ids(true).skip(CAPACITY - 1);
        assert_eq!(follower.next().await, Some(overflow - 1));
        ring.record(entry(overflow, None, "client", "engine"));
        assert_eq!(follower.next().await, Some(overflow));
    }
}
