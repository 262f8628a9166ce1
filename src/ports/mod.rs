//! The traits through which the actors reach everything outside the process, and the data that those traits exchange.
//!
//! `adapters` implements each trait for a real host, and `sim` implements each for the simulator.

pub mod csi;
pub mod files;
pub mod fleet;
pub mod host;
pub mod ingress;
pub mod log_files;
pub mod roles;
pub mod runtime;
pub mod sandbox;
pub mod secrets;
pub mod store;

use std::sync::Arc;

use self::csi::Csi;
use self::files::FileStore;
use self::host::Host;
use self::ingress::Ingress;
use self::runtime::Runtime;
use self::sandbox::Sandbox;
use self::secrets::Secrets;
use self::store::Store;
use crate::actor::Tracer;
use crate::base::clock::Clock;
use crate::telemetry::metrics::Metrics;

/// One implementation of each port that the actors use.
#[derive(Clone)]
pub struct Ports {
    /// Creates, starts and watches containers.
    pub runtime: Arc<dyn Runtime>,
    /// Calls CSI drivers.
    pub csi: Arc<dyn Csi>,
    /// Fetches the values of secrets.
    pub secrets: Arc<dyn Secrets>,
    /// Keeps records across restarts of the agent.
    pub store: Arc<dyn Store>,
    /// Keeps the copies of the files that releases hold.
    pub files: Arc<dyn FileStore>,
    /// Tells the time.
    pub clock: Arc<dyn Clock>,
    /// Answers questions about the machine.
    pub host: Arc<dyn Host>,
    /// Sets up and releases a run's cgroup and network interfaces.
    pub sandbox: Arc<dyn Sandbox>,
    /// Reaches the network daemon and the proxy.
    pub ingress: Arc<dyn Ingress>,
    /// Records the messages that the actors exchange.
    pub tracer: Arc<dyn Tracer>,
    /// Counts and times what the actors do.
    pub metrics: Arc<Metrics>,
}
