//! Implements the CSI port: it connects to a driver, and limits the time and the concurrency of each call.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;

use super::connection::Connection;
use super::rpcs;
use crate::base::clock::Roughly;
use crate::model::RunId;
use crate::ports::csi::{CALL_TIMEOUT, Call, Code, Csi, CsiError, Layout, PROBE_TIMEOUT, Reply, Rpc};
use crate::spec::Name;

/// The client for all the CSI drivers of one agent.
pub struct CsiClient {
    layout: Layout,
    /// Concurrent attachments race for device names, so each plugin attaches or detaches one volume at a time.
    attach_locks: Mutex<BTreeMap<Name, Arc<tokio::sync::Mutex<()>>>>,
}

impl CsiClient {
    pub fn new(layout: Layout) -> CsiClient {
        CsiClient { layout, attach_locks: Mutex::default() }
    }

    /// Each call opens its own connection, because a connection that was kept open would hide the driver's death.
    async fn connect(&self, driver: &RunId) -> Result<Connection, CsiError> {
        Connection::open(&self.layout.socket_dir(driver)).await
    }

    fn attach_lock(&self, plugin: &Name) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.attach_locks.lock().unwrap_or_else(PoisonError::into_inner);
        locks.entry(plugin.clone()).or_default().clone()
    }
}

#[async_trait]
impl Csi for CsiClient {
    async fn probe(&self, driver: &RunId, identify: bool) -> Result<Option<bool>, CsiError> {
        with_timeout(PROBE_TIMEOUT, async { rpcs::probe(&mut self.connect(driver).await?, identify).await }).await
    }

    async fn call(&self, driver: &RunId, call: Call) -> Result<Reply, CsiError> {
        let _guard = match call.rpc {
            Rpc::Attach { .. } | Rpc::Detach { .. } => Some(self.attach_lock(&call.volume.driver).lock_owned().await),
            _ => None,
        };
        with_timeout(CALL_TIMEOUT, async { rpcs::perform(&mut self.connect(driver).await?, call).await }).await
    }
}

async fn with_timeout<T>(timeout: Duration, call: impl Future<Output = Result<T, CsiError>>) -> Result<T, CsiError> {
    match tokio::time::timeout(timeout, call).await {
        Ok(result) => result,
        Err(_) => Err(CsiError::new(Code::DeadlineExceeded, format!("no answer within {}", Roughly(timeout)))),
    }
}
