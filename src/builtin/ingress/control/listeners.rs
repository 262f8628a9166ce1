//! Keeps a listener for each address in the table, and accepts its connections.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::threads::Threads;
use crate::builtin::agent_link::Received;
use crate::builtin::ingress::serve::Accepted;
use crate::builtin::ingress::shared::Shared;
use crate::builtin::sockets::{Borrower, Endpoint, bind};
use crate::model::ingress::Table;

/// A port that is new in the table may be held for a moment more by a daemon that has the previous table. So it is
/// tried this many times more, at short intervals, before its error is reported.
const QUICK_RETRIES: u32 = 8;
const SHORT_PAUSE: Duration = Duration::from_millis(25);

const NO_LENDER: &str = "the network daemon is not running";

/// A table whose listeners have been tried, with the errors by the address.
#[derive(Clone, Default)]
pub struct Tried {
    pub table: Arc<Table>,
    pub errors: BTreeMap<String, String>,
}

pub struct Listeners {
    shared: Arc<Shared>,
    threads: Arc<Threads>,
    lender: Option<Borrower>,
    open: BTreeMap<Endpoint, Listener>,
    errors: BTreeMap<Endpoint, String>,
}

struct Listener {
    socket: Arc<TcpListener>,
    /// The one task that accepts.
    task: JoinSet<()>,
    /// The present connection to the network daemon has lent this socket, or has taken it.
    is_with_lender: bool,
}

impl Listeners {
    pub fn new(shared: Arc<Shared>, threads: Threads) -> Listeners {
        Listeners { shared, threads: Arc::new(threads), lender: None, open: BTreeMap::new(), errors: BTreeMap::new() }
    }

    /// Follows the tables until their channel closes. The sockets then stay open in the network daemon.
    pub async fn run(mut self, mut tables: watch::Receiver<Received>, tried: watch::Sender<Tried>) {
        let mut stopped = tables.clone();
        tokio::select! {
            () = self.follow(&mut tables, &tried) => {}
            () = async { while stopped.changed().await.is_ok() {} } => {}
        }
    }

    async fn follow(&mut self, tables: &mut watch::Receiver<Received>, tried: &watch::Sender<Tried>) {
        loop {
            let table = tables.borrow_and_update().table.clone();
            let wanted: BTreeSet<_> = Endpoint::of_table(&table).collect();
            let known_errors = std::mem::take(&mut self.errors);
            self.reconcile(&wanted).await;
            for _ in 0..QUICK_RETRIES {
                let is_new = |endpoint| matches!(endpoint, &Endpoint::Host(_)) && !known_errors.contains_key(endpoint);
                if !self.errors.keys().any(is_new) {
                    break;
                }
                sleep(SHORT_PAUSE).await;
                self.reconcile(&wanted).await;
            }
            let errors = self.errors.iter().map(|(endpoint, why)| (label(&table, *endpoint), why.clone())).collect();
            tried.send_replace(Tried { table, errors });

            let interval = self.shared.limits.interval;
            let lender_ended = async {
                match &self.lender {
                    Some(lender) => lender.closed().await,
                    None => sleep(interval / 10).await,
                }
            };
            tokio::select! {
                Ok(()) = tables.changed() => {}
                () = sleep(interval), if !self.errors.is_empty() => {}
                () = lender_ended => if self.lender.is_some() {
                    self.lose_lender(&io::ErrorKind::UnexpectedEof.into()).await;
                },
            }
        }
    }

    async fn reconcile(&mut self, wanted: &BTreeSet<Endpoint>) {
        self.errors.clear();
        if self.lender.is_none() {
            self.lender = Borrower::connect(&self.shared.folder).ok();
        }
        // Sockets close before others open, because the old address of a port may overlap its new one.
        let unwanted: Vec<_> = self.open.keys().filter(|endpoint| !wanted.contains(endpoint)).copied().collect();
        for endpoint in unwanted {
            self.close(endpoint).await;
            if let Some(lender) = &self.lender
                && let Err(error) = lender.release(endpoint).await
            {
                self.lose_lender(&error).await;
            }
        }
        // The first round may lose the network daemon, and with it the service addresses that it has lent so far.
        for _ in 0..2 {
            for &endpoint in wanted {
                if let Err(error) = self.open(endpoint).await {
                    self.lose_lender(&error).await;
                }
            }
            if self.lender.is_some() {
                break;
            }
        }
    }

    /// Borrows or binds a socket, and sees that the network daemon has it. An error is the connection's to that daemon.
    async fn open(&mut self, endpoint: Endpoint) -> io::Result<()> {
        let is_host = matches!(endpoint, Endpoint::Host(_));
        let needs_socket = match self.open.get(&endpoint) {
            Some(listener) => !is_host && !listener.is_with_lender && self.lender.is_some(),
            None => true,
        };
        if needs_socket {
            let borrowed = match &self.lender {
                Some(lender) => lender.borrow(endpoint).await?,
                None => Err(NO_LENDER.to_owned()),
            };
            let is_with_lender = borrowed.is_ok();
            let socket = match (borrowed, endpoint) {
                (Err(_), Endpoint::Host(address)) => bind(address).map_err(|error| error.to_string()),
                (borrowed, _) => borrowed,
            };
            match socket.and_then(|socket| TcpListener::from_std(socket.into()).map_err(|error| error.to_string())) {
                Ok(socket) => {
                    let (socket, mut task) = (Arc::new(socket), JoinSet::new());
                    task.spawn(accept(socket.clone(), endpoint, self.shared.clone(), self.threads.clone()));
                    self.open.insert(endpoint, Listener { socket, task, is_with_lender });
                    self.errors.remove(&endpoint);
                }
                Err(why) => drop(self.errors.insert(endpoint, why)),
            }
        }
        if let (Some(lender), Some(listener)) = (&self.lender, self.open.get_mut(&endpoint))
            && is_host
            && !listener.is_with_lender
        {
            lender.deposit(endpoint, listener.socket.as_fd()).await?;
            listener.is_with_lender = true;
        }
        Ok(())
    }

    async fn close(&mut self, endpoint: Endpoint) {
        if let Some(mut listener) = self.open.remove(&endpoint) {
            listener.task.shutdown().await;
        }
    }

    async fn lose_lender(&mut self, error: &io::Error) {
        self.lender = None;
        for listener in self.open.values_mut() {
            listener.is_with_lender = false;
        }
        // The service addresses end with the network daemon's namespace, but they still work while it only hangs.
        if error.kind() != io::ErrorKind::TimedOut {
            let lent = self.open.keys().filter(|endpoint| matches!(endpoint, Endpoint::Service { .. }));
            for endpoint in lent.copied().collect::<Vec<_>>() {
                self.close(endpoint).await;
            }
        }
    }
}

/// Returns the key of an endpoint in a report.
fn label(table: &Table, endpoint: Endpoint) -> String {
    match endpoint {
        Endpoint::Host(address) => address.to_string(),
        Endpoint::Service { address, port } => {
            let backend = table.backends.iter().find(|backend| backend.address == address);
            format!("{}:{port}", backend.map_or("", |backend| backend.service.as_str()))
        }
    }
}

async fn accept(listener: Arc<TcpListener>, endpoint: Endpoint, shared: Arc<Shared>, threads: Arc<Threads>) {
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(_) => {
                sleep(SHORT_PAUSE).await;
                continue;
            }
        };
        let is_public = shared.routing.borrow().entrances.get(&endpoint).is_none_or(|to| to.is_public(endpoint));
        // Later connections wait in the socket's queue while the workers make room for this one.
        let descriptor = loop {
            match shared.descriptors.for_client(is_public) {
                Some(descriptor) => break descriptor,
                None => sleep(SHORT_PAUSE).await,
            }
        };
        // The worker registers the socket with its own runtime.
        if let Ok(socket) = socket.into_std() {
            threads.serve(Accepted { socket, peer: peer.ip().to_canonical(), endpoint, descriptor });
        }
    }
}
