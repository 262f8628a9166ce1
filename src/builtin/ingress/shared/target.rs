//! The state of one target: its open requests, and what its checks have found.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::{Greeting, Peers, lock};
use crate::model::RunId;
use crate::model::ingress::{Hop, Target};
use crate::spec::AppProtocol;

/// The bit of the count that says that the target has left the table. The two share one word, so that no request can
/// begin once a report has said that none is open.
const HAS_LEFT: u32 = 1 << 31;

/// Whether a target takes requests. The proxy prefers the earlier of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Usable,
    /// The target is confirmed but fails its check, so it is used only if no other answers.
    Fallback,
    Unusable,
}

pub struct LiveTarget {
    pub run: RunId,
    pub address: SocketAddr,
    pub protocol: AppProtocol,
    pub check: Option<String>,
    /// This is set if the target is another host's proxy.
    pub peer: Option<(Arc<Peers>, Greeting)>,
    open: AtomicU32,
    is_confirmed: AtomicBool,
    is_passing: AtomicBool,
    is_failing: AtomicBool,
    verdict: Mutex<Option<Result<(), String>>>,
    left: CancellationToken,
    report_is_due: Arc<Notify>,
}

impl LiveTarget {
    pub fn new(target: &Target, peer: Option<(Arc<Peers>, Greeting)>, report_is_due: Arc<Notify>) -> LiveTarget {
        LiveTarget {
            peer,
            run: target.run.clone(),
            address: target.address,
            protocol: target.protocol,
            check: target.check.clone(),
            open: AtomicU32::new(0),
            is_confirmed: AtomicBool::new(target.is_confirmed),
            is_passing: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            verdict: Mutex::new(None),
            left: CancellationToken::new(),
            report_is_due,
        }
    }

    pub fn is_same_as(&self, target: &Target) -> bool {
        let is_same_place = self.run == target.run && self.address == target.address;
        is_same_place && self.protocol == target.protocol && self.check == target.check && self.hop() == target.hop
    }

    pub fn hop(&self) -> Option<Hop> {
        self.peer.as_ref().map(|(_, (_, hop))| *hop)
    }

    /// Whether the target may have a request that has come by this hop, or from a client itself.
    pub fn follows(&self, last_hop: Option<Hop>) -> bool {
        matches!((last_hop, self.hop()), (_, None) | (None, Some(Hop::First)) | (Some(Hop::First), Some(Hop::Second)))
    }

    pub async fn connect(&self) -> io::Result<Either<TcpStream, Box<TlsStream<TcpStream>>>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.peer {
            None => Either::Left(socket),
            Some((peers, greeting)) => Either::Right(Box::new(Box::pin(peers.greet(socket, greeting)).await?)),
        })
    }

    pub fn speaks_http2(&self) -> bool {
        matches!(self.protocol, AppProtocol::Http2 | AppProtocol::Grpc)
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed.load(Ordering::Relaxed)
    }

    pub fn set_confirmed(&self, is_confirmed: bool) {
        self.is_confirmed.store(is_confirmed, Ordering::Relaxed);
    }

    pub fn standing(&self) -> Standing {
        if self.has_left() {
            Standing::Unusable
        } else if self.is_passing.load(Ordering::Relaxed) {
            Standing::Usable
        } else if !self.is_confirmed() {
            Standing::Unusable
        } else if self.is_failing.load(Ordering::Relaxed) {
            Standing::Fallback
        } else {
            Standing::Usable
        }
    }

    pub fn verdict(&self) -> Option<Result<(), String>> {
        lock(&self.verdict).clone()
    }

    /// Records what the checks have found, and returns whether that is news.
    pub fn set_verdict(&self, verdict: Result<(), String>) -> bool {
        self.is_passing.store(verdict.is_ok(), Ordering::Relaxed);
        self.is_failing.store(verdict.is_err(), Ordering::Relaxed);
        let mut last = lock(&self.verdict);
        let is_news = last.as_ref() != Some(&verdict);
        if is_news {
            *last = Some(verdict);
            self.report_is_due.notify_one();
        }
        is_news
    }

    pub fn open_requests(&self) -> u32 {
        self.open.load(Ordering::Acquire) & !HAS_LEFT
    }

    /// Counts a request, unless the target has left the table.
    pub fn begin_request(&self) -> bool {
        let count = |open| (open & HAS_LEFT == 0).then_some(open + 1);
        self.open.fetch_update(Ordering::AcqRel, Ordering::Acquire, count).is_ok()
    }

    pub fn end_request(&self) {
        if self.open.fetch_sub(1, Ordering::AcqRel) & HAS_LEFT != 0 {
            self.report_is_due.notify_one();
        }
    }

    pub fn leave(&self) {
        self.open.fetch_or(HAS_LEFT, Ordering::AcqRel);
        self.left.cancel();
    }

    pub fn has_left(&self) -> bool {
        self.open.load(Ordering::Acquire) & HAS_LEFT != 0
    }

    /// Completes when the target has left the table.
    pub async fn left(&self) {
        self.left.cancelled().await;
    }
}
