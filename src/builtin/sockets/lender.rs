//! The network daemon's side of the lender socket.
//!
//! The two daemons get each table at slightly different times. So a socket stays open while the lender's table has it
//! or a connected proxy uses it, and it closes as soon as the last proxy that used it has released it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use ipnet::Ipv4Net;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::bind::bind;
use super::protocol::{Channel, Endpoint, Reply, Request};
use crate::builtin::agent_link::Received;
use crate::model::ingress::{Folder, Table};

/// Serves the folder's lender socket, until that fails. Service addresses are in `subnet`.
pub async fn lend(folder: Folder, subnet: Ipv4Net, mut tables: watch::Receiver<Received>) -> io::Result<()> {
    let path = folder.lender_socket();
    let _ = fs::remove_file(&path);
    let listener = Channel::listen(&path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display())))?;
    let sockets = Arc::new(Mutex::new(Sockets { subnet, in_table: BTreeSet::new(), open: BTreeMap::new() }));
    let mut proxies = JoinSet::new();
    let mut last_proxy = 0;
    tables.mark_changed();
    loop {
        tokio::select! {
            Ok(()) = tables.changed() => {
                let table = tables.borrow_and_update().table.clone();
                lock(&sockets).follow(&table);
            }
            accepted = Channel::accept(&listener) => match accepted {
                Ok(channel) => {
                    last_proxy += 1;
                    proxies.spawn(serve(channel, last_proxy, sockets.clone()));
                }
                // A lack of descriptors or memory passes, and must not end the name server.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = proxies.join_next() => {}
        }
    }
}

async fn serve(channel: Channel, proxy: u64, sockets: Arc<Mutex<Sockets>>) {
    while let Ok((json, deposit)) = channel.receive().await {
        let answer = match serde_json::from_slice(&json) {
            Ok(request) => lock(&sockets).answer(proxy, request, deposit),
            Err(_) => Err(io::Error::other("the network daemon does not know this request")),
        };
        let sent = match answer {
            Ok(socket) => channel.send(&Reply::default(), socket.as_ref().map(AsFd::as_fd)).await,
            Err(error) => channel.send(&Reply { error: Some(error.to_string()) }, None).await,
        };
        if sent.is_err() {
            break;
        }
    }
    lock(&sockets).forget(proxy);
}

fn lock(sockets: &Mutex<Sockets>) -> MutexGuard<'_, Sockets> {
    sockets.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Sockets {
    subnet: Ipv4Net,
    in_table: BTreeSet<Endpoint>,
    open: BTreeMap<Endpoint, Kept>,
}

struct Kept {
    socket: OwnedFd,
    /// The connected proxies that use the socket.
    users: BTreeSet<u64>,
}

impl Sockets {
    fn follow(&mut self, table: &Table) {
        self.in_table = Endpoint::of_table(table).collect();
        self.close_unused();
        // A service address listens before any proxy asks for it, so that its first clients wait and are not refused.
        // The proxy learns of an error when it borrows the socket.
        for endpoint in Endpoint::of_table(table) {
            let _ = self.open_service(endpoint);
        }
    }

    fn answer(&mut self, proxy: u64, request: Request, deposit: Option<OwnedFd>) -> io::Result<Option<OwnedFd>> {
        match request {
            Request::Borrow(endpoint) => {
                self.open_service(endpoint)?;
                if let Some(kept) = self.open.get_mut(&endpoint) {
                    kept.users.insert(proxy);
                    return kept.socket.try_clone().map(Some);
                }
            }
            Request::Deposit(endpoint) => {
                let socket = deposit.ok_or_else(|| io::Error::other("the deposit came without a socket"))?;
                let mut users = self.open.remove(&endpoint).map(|kept| kept.users).unwrap_or_default();
                users.insert(proxy);
                self.open.insert(endpoint, Kept { socket, users });
            }
            Request::Release(endpoint) => {
                // The socket closes even if the lender's table still has it, because the proxy may be about to bind an
                // address that overlaps it.
                if let Some(kept) = self.open.get_mut(&endpoint)
                    && kept.users.remove(&proxy)
                    && kept.users.is_empty()
                {
                    self.open.remove(&endpoint);
                }
            }
        }
        Ok(None)
    }

    /// Binds the endpoint if it is a service address that is not open yet.
    fn open_service(&mut self, endpoint: Endpoint) -> io::Result<()> {
        if let Endpoint::Service { address, port } = endpoint
            && !self.open.contains_key(&endpoint)
        {
            let Some(address) = address.in_subnet(self.subnet) else {
                return Err(io::Error::other(format!("the subnet {} has no address left for a service", self.subnet)));
            };
            self.open.insert(endpoint, Kept { socket: bind((address, port).into())?, users: BTreeSet::new() });
        }
        Ok(())
    }

    fn forget(&mut self, proxy: u64) {
        for kept in self.open.values_mut() {
            kept.users.remove(&proxy);
        }
        self.close_unused();
    }

    fn close_unused(&mut self) {
        self.open.retain(|endpoint, kept| self.in_table.contains(endpoint) || !kept.users.is_empty());
    }
}
