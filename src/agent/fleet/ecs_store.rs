//! The ECS API's records in etcd, so that every manager serves the same cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::running::Context;
use crate::model::fleet::{Command, EcsWrite};
use crate::ports::store::{Records, Store, StoreError, Write};

/// Serves one operation. What the host has stored from before it was a manager shows wherever etcd has nothing.
pub struct EcsStore {
    context: Arc<Context>,
    /// What the operation has read from etcd, which must not have changed when it writes.
    read: Mutex<BTreeMap<String, Value>>,
}

impl EcsStore {
    pub fn new(context: Arc<Context>) -> EcsStore {
        EcsStore { context, read: Mutex::default() }
    }

    async fn command<T: DeserializeOwned>(&self, command: Command) -> Result<T, StoreError> {
        let answer = async { self.context.manager().await?.command(command, None).await };
        answer.await.map_err(|error| StoreError::Io(error.message))
    }
}

#[async_trait]
impl Store for EcsStore {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let mut read = self.read.lock().await;
        let mut changes = Vec::new();
        for Write { key, json } in &writes {
            let new: Option<Value> = json.as_ref().and_then(|json| serde_json::from_slice(json).ok());
            let old = read.remove(key);
            read.extend(new.clone().map(|new| (key.clone(), new)));
            changes.push(EcsWrite { key: key.clone(), old, new });
        }
        self.command::<()>(Command::WriteEcs(changes)).await?;
        let deletions: Vec<_> = writes.into_iter().filter(|write| write.json.is_none()).collect();
        if deletions.is_empty() { Ok(()) } else { self.context.ports.store.commit(deletions).await }
    }

    async fn scan(&self, prefix: String) -> Result<Records, StoreError> {
        let shared: BTreeMap<String, Value> = self.command(Command::ReadEcs(prefix.clone())).await?;
        let mut records = self.context.ports.store.scan(prefix).await?;
        records.extend(shared.iter().map(|(key, value)| (key.clone(), value.to_string().into_bytes())));
        self.read.lock().await.extend(shared);
        Ok(records)
    }

    async fn check_free_space(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
