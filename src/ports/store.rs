//! The store port: records as JSON under text keys, written in atomic, synced commits.
//!
//! The owner of a record says what is in it, by implementing [`Record`]. [`Database`] keeps them in redb,
//! on a [`Medium`] such as a [`StoreFile`], and [`Writer`] puts it on a thread of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The disk is full or failing. The same call may work later.
    #[error("{0}")]
    Io(String),
    #[error("it is missing")]
    Missing,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it has format {0}, which only a newer Longshore can read")]
    Newer(String),
}

/// How soon a commit that failed is tried again.
pub const STORE_RETRY: Duration = Duration::from_secs(1);

/// JSON by key.
pub type Records = BTreeMap<String, Vec<u8>>;

/// One change to one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: String,
    /// `None` deletes it.
    pub json: Option<Vec<u8>>,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes all the writes durable, or none. After an error it is not known which. Calls take effect in the order in
    /// which they were made.
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Every record whose key starts with `prefix`.
    async fn scan(&self, prefix: String) -> Result<Records, StoreError>;

    /// Whether there is room for new work. Without it, commits still succeed for as long as a reserve lasts.
    async fn has_room(&self) -> Result<(), StoreError>;
}

/// A kind of record. What one release has written, every later one must read: add fields only with a default.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &str;

    fn key(id: impl std::fmt::Display) -> String {
        format!("{}/{id}", Self::KIND)
    }

    fn put(&self, id: impl std::fmt::Display) -> Write {
        let json = serde_json::to_vec(self).expect("records hold nothing that JSON cannot");
        Write { key: Self::key(id), json: Some(json) }
    }

    fn delete(id: impl std::fmt::Display) -> Write {
        Write { key: Self::key(id), json: None }
    }

    fn read(key: &str, json: &[u8]) -> Result<Self, StoreError> {
        // The parser's own message can quote a value, and values include environment variables.
        let damaged = |error: serde_json::Error| format!("record {key} cannot be read at byte {}", error.column());
        serde_json::from_slice(json).map_err(|error| StoreError::Damaged(damaged(error)))
    }
}
