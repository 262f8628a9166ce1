//! The queue for creates and for starts. They are bound by CPU, so with more at once the last is done no sooner, the
//! first much later, and each risks its deadline. Stops have no queue.

use std::num::NonZero;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::model::{Assignment, Kind};

const PER_CORE: usize = 4;
/// A call that takes longer may hang, and so goes on without holding up the rest.
const TURN: Duration = Duration::from_secs(5);

pub struct ConcurrencyLimiter(Semaphore);

impl ConcurrencyLimiter {
    pub fn for_this_host() -> ConcurrencyLimiter {
        ConcurrencyLimiter(Semaphore::new(PER_CORE * std::thread::available_parallelism().map_or(1, NonZero::get)))
    }

    /// Daemons are first up. A task with volumes does not queue either, as its mounts have only just been looked at.
    pub async fn take<T>(&self, assignment: &Assignment, call: impl Future<Output = T>) -> T {
        if assignment.kind == Kind::Daemon || !assignment.volumes.is_empty() {
            call.await
        } else {
            self.queue(call).await
        }
    }

    async fn queue<T>(&self, call: impl Future<Output = T>) -> T {
        let (turn, mut call) = (self.0.acquire().await, pin!(call));
        if let Ok(answer) = timeout(TURN, &mut call).await {
            return answer;
        }
        drop(turn);
        call.await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_take_turns_and_one_that_hangs_gives_its_turn_up() {
        let (turns, began) = (ConcurrencyLimiter(Semaphore::new(1)), Instant::now());
        let call = async |seconds| {
            turns.queue(async { sleep(Duration::from_secs(seconds)).await }).await;
            began.elapsed().as_secs()
        };
        assert_eq!(join_all([1, 600, 1].map(call)).await, [1, 601, 7]);
    }
}
