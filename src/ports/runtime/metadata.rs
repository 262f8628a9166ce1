//! The port through which the task endpoint gets its listener, and learns which container is asking.
//!
//! The runtime owns both, because it writes the endpoint's URL into a container's environment when it creates it.

use async_trait::async_trait;
use tokio::net::TcpListener;

use crate::model::RunId;

/// The address and the ids in the metadata URLs that containers are given.
#[async_trait]
pub trait MetadataEndpoint: Send + Sync {
    /// Waits until a container needs the endpoint, and gives its listener, or `None` if this host cannot serve it.
    ///
    /// `has_tasks` says that containers of an earlier agent may have the URL already, so that they need it at once.
    async fn listener(&self, has_tasks: bool) -> Option<TcpListener>;

    /// Finds the container whose URL has this id, and gives its run and its index in the task. Gives `None` for an id
    /// that this host has not issued.
    fn owner(&self, id: &str) -> Option<(RunId, usize)>;
}
