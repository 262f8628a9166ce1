//! What the proxy's threads have in common.

mod certificates;
mod descriptors;
mod limits;
mod log;
pub mod paths;
mod peers;
mod routing;
mod tally;
mod target;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, watch};
use tokio_rustls::TlsAcceptor;

pub use self::certificates::Certificates;
pub use self::descriptors::{Descriptor, Descriptors};
pub use self::limits::Limits;
pub use self::log::Log;
pub use self::peers::{Greeting, Peers};
pub use self::routing::{Entrance, LiveBackend, Routing};
pub use self::tally::Tally;
pub use self::target::{LiveTarget, Standing};
use crate::model::ingress::Folder;
use crate::spec::Name;

/// A service and the name of one of its ports.
pub type BackendKey = (Name, Name);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Another proxy takes the new connections, and this one keeps its own until they end.
    HandingOver,
    /// No other proxy follows, so this one only finishes its open requests.
    Stopping,
}

pub struct Shared {
    pub folder: Folder,
    pub limits: Limits,
    /// The table in force. It is also marked as changed when a target passes its check, which ends a hold.
    pub routing: watch::Sender<Arc<Routing>>,
    pub phase: watch::Sender<Phase>,
    pub descriptors: Arc<Descriptors>,
    pub certificates: Arc<Certificates>,
    pub tls: TlsAcceptor,
    pub peers: Arc<Peers>,
    pub log: Log,
    /// The traffic that the agent has not been told of yet.
    pub tally: Mutex<Tally>,
    pub has_traffic: Notify,
}

impl Shared {
    pub fn new(folder: Folder, limits: Limits, access_log: impl Write + Send + 'static) -> io::Result<Arc<Shared>> {
        let certificates = Arc::new(Certificates::default());
        Ok(Arc::new(Shared {
            peers: Arc::new(Peers::new(folder.fleet_identity())),
            folder,
            routing: watch::Sender::default(),
            phase: watch::Sender::new(Phase::Serving),
            descriptors: Descriptors::new(limits.descriptors),
            tls: certificates.clone().acceptor().map_err(io::Error::other)?,
            certificates,
            log: Log::start(access_log)?,
            tally: Mutex::default(),
            has_traffic: Notify::new(),
            limits,
        }))
    }
}

/// Locks a mutex even after a panic, because one failed request must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
