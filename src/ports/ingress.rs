//! The port through which the engine reaches its system daemons.

use std::sync::Arc;

use futures::stream::BoxStream;

use crate::model::RunId;
use crate::model::ingress::{Report, Table, Traffic};

/// The agent's side of its connections to the network daemon and the proxies.
pub trait Ingress: Send + Sync {
    /// The path of the ingress folder on the host, which the system daemons mount.
    fn folder(&self) -> String;

    /// Tells the folder from any earlier one at its path, which a running daemon would still have mounted.
    fn folder_id(&self) -> String;

    /// Tells this build of the executable from every other, so that an upgrade replaces the proxy.
    fn build(&self) -> String;

    /// Sends the table to every daemon that is connected, and to each that connects later. This does not wait, and a
    /// daemon may skip a table that a later one has overtaken.
    fn publish(&self, table: Arc<Table>);

    /// Streams what the daemons say, in the order in which each has said it. The engine calls this once.
    fn updates(&self) -> BoxStream<'static, IngressUpdate>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum IngressUpdate {
    Reported(Report),
    Traffic(Traffic),
    /// The connection of the daemon with this run has ended, so its last report no longer holds.
    Disconnected(RunId),
}
