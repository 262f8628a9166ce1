//! What a worker knows of its clients' connections, and which of them it closes when descriptors run short.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use hyper::header::HeaderValue;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::Instant;

use super::progress::Progress;
use crate::builtin::ingress::shared::{Entrance, Greeting};
use crate::builtin::sockets::Endpoint;
use crate::model::HostId;
use crate::model::ingress::Hop;

/// How long a public connection may be idle until a request has led it to a backend, which has its own limit.
const UNROUTED_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// In a shortage, a public connection without a request is spared until it has been quiet for this long, so that a new
/// client has time to ask.
const STRANGER_SPARED_FOR: Duration = Duration::from_millis(250);

/// In a shortage, any other connection is spared until it has been quiet for this long.
const OTHERS_SPARED_FOR: Duration = Duration::from_secs(5);

pub struct Client {
    pub peer: IpAddr,
    pub peer_text: HeaderValue,
    /// The port that the client has connected to.
    pub port: u16,
    pub port_text: HeaderValue,
    pub endpoint: Endpoint,
    pub entrance: Entrance,
    /// The connection may come from outside the host.
    pub is_public: bool,
    pub progress: Rc<Progress>,
    pub idle_timeout: Cell<Option<Duration>>,
    pub open_requests: Cell<u32>,
    /// Who the client is and what it has asked for, if it is another host's proxy.
    pub from_host: OnceCell<Box<(HostId, Greeting)>>,
}

impl Client {
    pub fn new(peer: IpAddr, endpoint: Endpoint, entrance: Entrance) -> Client {
        let port = match endpoint {
            Endpoint::Service { port, .. } => port,
            Endpoint::Host(address) => address.port(),
        };
        Client {
            peer,
            peer_text: HeaderValue::try_from(peer.to_string()).unwrap_or(HeaderValue::from_static("unknown")),
            port,
            port_text: port.into(),
            endpoint,
            is_public: entrance.is_public(endpoint),
            entrance,
            progress: Rc::new(Progress::new()),
            idle_timeout: Cell::new(Some(UNROUTED_IDLE_TIMEOUT)),
            open_requests: Cell::new(0),
            from_host: OnceCell::new(),
        }
    }

    pub fn last_hop(&self) -> Option<Hop> {
        self.from_host.get().map(|from| from.1.1)
    }

    pub fn is_busy(&self) -> bool {
        self.open_requests.get() > 0
    }
}

#[derive(Default)]
pub struct Clients {
    open: RefCell<BTreeMap<u64, (Rc<Client>, AbortHandle)>>,
    last_id: Cell<u64>,
    pub emptied: Notify,
}

impl Clients {
    /// Runs the task of a connection. The function gets the id that the task must pass to [`Clients::remove`].
    pub fn spawn<F: Future<Output = ()> + 'static>(&self, client: Rc<Client>, serve: impl FnOnce(u64) -> F) {
        self.last_id.update(|id| id + 1);
        let task = spawn_local(serve(self.last_id.get()));
        self.open.borrow_mut().insert(self.last_id.get(), (client, task.abort_handle()));
    }

    pub fn remove(&self, id: u64) {
        self.open.borrow_mut().remove(&id);
        if self.is_empty() {
            self.emptied.notify_one();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.borrow().is_empty()
    }

    pub fn are_busy(&self) -> bool {
        self.open.borrow().values().any(|(client, _)| client.is_busy())
    }

    /// Closes up to a sixteenth of the connections. Public ones go first, and of those the idle ones. The requests of
    /// the host's own clients are never cut.
    pub fn close_quietest(&self) {
        let now = Instant::now();
        let open = self.open.borrow();
        let mut candidates = Vec::new();
        for (client, task) in open.values() {
            let moved_at = client.progress.moved_at();
            let spared_for =
                if client.is_public && !client.is_busy() { STRANGER_SPARED_FOR } else { OTHERS_SPARED_FOR };
            if (client.is_public || !client.is_busy()) && now >= moved_at + spared_for {
                candidates.push(((!client.is_public, client.is_busy(), moved_at), task));
            }
        }
        candidates.sort_unstable_by_key(|(rank, _)| *rank);
        for (_, task) in candidates.into_iter().take(open.len().div_ceil(16)) {
            task.abort();
        }
    }
}
