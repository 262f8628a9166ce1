//! Everything that the actors know of the outside world. Give them other ports and they run in another world.

pub mod csi;
pub mod host;
pub mod runtime;
pub mod sandbox;
pub mod secrets;
pub mod store;

use std::sync::Arc;

use self::csi::Csi;
use self::host::Host;
use self::runtime::Runtime;
use self::sandbox::Sandbox;
use self::secrets::Secrets;
use self::store::Store;
use crate::actor::Tracer;
use crate::base::clock::Clock;

#[derive(Clone)]
pub struct Ports {
    pub runtime: Arc<dyn Runtime>,
    pub csi: Arc<dyn Csi>,
    pub secrets: Arc<dyn Secrets>,
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    pub host: Arc<dyn Host>,
    pub sandbox: Arc<dyn Sandbox>,
    pub tracer: Arc<dyn Tracer>,
}
