//! Everything that the actors know of the outside world. Give them other ports and they run in another world.

use std::sync::Arc;

use crate::clock::Clock;
use crate::csi::Csi;
use crate::host::{Host, Resources};
use crate::protocol::Tracer;
use crate::runtime::Runtime;
use crate::secrets::Secrets;
use crate::store::Store;

#[derive(Clone)]
pub struct Ports {
    pub runtime: Arc<dyn Runtime>,
    pub csi: Arc<dyn Csi>,
    pub secrets: Arc<dyn Secrets>,
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    pub host: Arc<dyn Host>,
    pub resources: Arc<dyn Resources>,
    pub tracer: Arc<dyn Tracer>,
}
