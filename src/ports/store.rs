//! The port to the store, which keeps JSON records under text keys and writes them in atomic, durable commits.
//!
//! The module that owns a kind of record defines its content, by implementing [`Record`].

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Why the store cannot be used. Only `Io` is worth a retry.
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

/// The delay before a failed commit is retried.
pub const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The JSON of each record, by its key.
pub type Records = BTreeMap<String, Vec<u8>>;

/// One change to one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: String,
    /// The record's new content, or `None` to delete the record.
    pub json: Option<Vec<u8>>,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes either all of the writes durable or none of them. After an error, the caller cannot know which happened.
    /// Commits take effect in the order in which they were called.
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Reads every record whose key starts with `prefix`.
    async fn scan(&self, prefix: String) -> Result<Records, StoreError>;

    /// Fails if the disk is too full to accept new work. Commits still succeed then, until the store's reserved space
    /// is used up.
    async fn check_free_space(&self) -> Result<(), StoreError>;
}

/// A kind of stored record. Every release must read what earlier releases wrote, so a new field needs a default.
pub trait Record: Serialize + DeserializeOwned {
    /// The prefix of the keys of these records.
    const KIND: &str;

    fn key(id: impl std::fmt::Display) -> String {
        format!("{}/{id}", Self::KIND)
    }

    /// Returns the write that stores this record under `id`.
    fn put(&self, id: impl std::fmt::Display) -> Write {
        let json = serde_json::to_vec(self).expect("records hold nothing that JSON cannot");
        Write { key: Self::key(id), json: Some(json) }
    }

    /// Returns the write that deletes the record under `id`.
    fn delete(id: impl std::fmt::Display) -> Write {
        Write { key: Self::key(id), json: None }
    }

    /// Parses a stored record. `key` is used only in the error.
    fn read(key: &str, json: &[u8]) -> Result<Self, StoreError> {
        // The parser's own message can quote a value, and values include environment variables.
        let damaged = |error: serde_json::Error| format!("record {key} cannot be read at byte {}", error.column());
        serde_json::from_slice(json).map_err(|error| StoreError::Damaged(damaged(error)))
    }
}
