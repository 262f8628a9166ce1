//! How far an HTTP/1.1 connection, an HTTP/2 stream or a tunnel has come, and when its time is up.
//!
//! Each has one timer for all its timeouts. The timer is set again only when it rings or a limit becomes shorter, so a
//! busy connection leaves it alone.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// A client that has closed its side has usually gone, but a few still wait for their answer. So its request goes on
/// until it has been quiet for this long.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(2);

/// The state of a request's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadState {
    /// The body has been read to its end, or there is none.
    Complete,
    Flowing,
    WaitingForClient,
    Failed,
}

pub struct Progress {
    pub upload: Cell<UploadState>,
    /// How long the request may be quiet until its body is complete.
    pub upload_timeout: Cell<Option<Duration>>,
    pub is_half_closed: Cell<bool>,
    /// The whole answer has been passed to hyper.
    pub is_answered: Cell<bool>,
    moved_at: Cell<Instant>,
    idle_timeout: Cell<Option<Duration>>,
    deadline: Cell<Option<Instant>>,
    is_suspended: Cell<bool>,
    timer: RefCell<Pin<Box<Sleep>>>,
}

impl Progress {
    pub fn new() -> Progress {
        Progress {
            upload: Cell::new(UploadState::Complete),
            upload_timeout: Cell::new(None),
            is_half_closed: Cell::new(false),
            is_answered: Cell::new(false),
            moved_at: Cell::new(Instant::now()),
            idle_timeout: Cell::new(None),
            deadline: Cell::new(None),
            is_suspended: Cell::new(false),
            timer: RefCell::new(Box::pin(sleep(Duration::MAX))),
        }
    }

    /// Records that something has been carried.
    pub fn touch(&self) {
        self.moved_at.set(Instant::now());
    }

    pub fn moved_at(&self) -> Instant {
        self.moved_at.get()
    }

    /// Sets how long nothing may be carried, and how long all may take from now.
    pub fn limit(&self, idle: Option<Duration>, total: Option<Duration>) {
        self.touch();
        self.idle_timeout.set(idle);
        self.deadline.set(total.and_then(|total| self.moved_at().checked_add(total)));
        self.is_suspended.set(false);
    }

    /// Lifts every limit until the next is set.
    pub fn suspend(&self) {
        self.is_suspended.set(true);
    }

    pub fn is_uploaded(&self) -> bool {
        self.upload.get() == UploadState::Complete
    }

    fn due(&self) -> Option<Instant> {
        if self.is_suspended.get() {
            return None;
        }
        let mut idle = self.idle_timeout.get();
        if !self.is_uploaded() {
            idle = earlier(idle, self.upload_timeout.get());
        }
        if self.is_half_closed.get() {
            idle = earlier(idle, Some(HALF_CLOSED_TIMEOUT));
        }
        earlier(self.deadline.get(), idle.and_then(|idle| self.moved_at().checked_add(idle)))
    }

    /// Is ready when a limit has passed. Only one task may poll this, and it must do so again after it changes a limit.
    pub fn poll_expired(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(due) = self.due() else { return Poll::Pending };
        let mut timer = self.timer.borrow_mut();
        if due < timer.deadline() {
            timer.as_mut().reset(due);
        }
        loop {
            ready!(timer.as_mut().poll(cx));
            if due <= timer.deadline() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(due);
        }
    }

    /// Runs a future until it completes or a limit passes.
    pub fn within<F: Future + Unpin>(&self, mut future: F) -> impl Future<Output = Option<F::Output>> {
        std::future::poll_fn(move |cx| match Pin::new(&mut future).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.poll_expired(cx).map(|()| None),
        })
    }
}

/// Returns the lesser of two limits, of which either may be absent.
pub fn earlier<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        (one, other) => one.or(other),
    }
}
