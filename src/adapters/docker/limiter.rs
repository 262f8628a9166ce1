//! Limits how many creates or starts Docker is given at once. Stops are not limited.
//!
//! These calls are bound by CPU. With more of them at once, the last finishes no sooner, the first finishes much later,
//! and all of them risk their timeout.

use std::num::NonZero;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::model::{Assignment, Kind};

const CALLS_PER_CORE: usize = 4;
/// A call that takes longer than this may be hung, so it gives up its permit and continues without blocking the others.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A first-in, first-out queue for one kind of call.
pub struct ConcurrencyLimiter(Semaphore);

impl ConcurrencyLimiter {
    pub fn for_this_host() -> ConcurrencyLimiter {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        ConcurrencyLimiter(Semaphore::new(CALLS_PER_CORE * cores))
    }

    /// Runs the call when a permit is free.
    ///
    /// A daemon skips the queue, because daemons must start first. So does a task with CSI volumes, because its mounts
    /// have just been checked, and that check would go stale in the queue.
    pub async fn run<T>(&self, assignment: &Assignment, call: impl Future<Output = T>) -> T {
        if assignment.kind == Kind::Daemon || !assignment.volumes.is_empty() {
            call.await
        } else {
            self.run_queued(call).await
        }
    }

    async fn run_queued<T>(&self, call: impl Future<Output = T>) -> T {
        let permit = self.0.acquire().await;
        let mut call = pin!(call);
        if let Ok(result) = timeout(PERMIT_TIMEOUT, &mut call).await {
            return result;
        }
        drop(permit);
        call.await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_run_in_order_and_a_hung_call_gives_up_its_permit() {
        let limiter = ConcurrencyLimiter(Semaphore::new(1));
        let began = Instant::now();
        let call = async |seconds| {
            limiter.run_queued(async { sleep(Duration::from_secs(seconds)).await }).await;
            began.elapsed().as_secs()
        };
        assert_eq!(join_all([1, 600, 1].map(call)).await, [1, 601, 7]);
    }
}
