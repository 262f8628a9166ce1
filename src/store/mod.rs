//! The store port: records as JSON under text keys, written in atomic, synced commits.
//!
//! The owner of a record says what is in it, by implementing [`Record`]. [`Database`] is the only code that knows
//! redb, and [`Writer`] puts it on a thread of its own.

mod database;
mod writer;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::database::Database;
pub use self::writer::Writer;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The disk is full or failing. The same call may work later.
    #[error("{0}")]
    Io(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it has format {0}, which only a newer Longshore can read")]
    Newer(String),
}

/// One change to one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: String,
    /// `None` deletes it.
    pub json: Option<Vec<u8>>,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes all the writes durable, or none. Calls take effect in the order in which they were made.
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Every record whose key starts with `prefix`, in the order of their keys.
    async fn scan(&self, prefix: String) -> Result<Vec<(String, Vec<u8>)>, StoreError>;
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
}

/// The records of one kind whose ids start with `prefix`. One that cannot be read is an error, never an absence.
pub async fn load<R: Record>(store: &dyn Store, prefix: &str) -> Result<Vec<R>, StoreError> {
    let read = |(key, json): (String, Vec<u8>)| {
        // The parser's own message can quote a value, and values include environment variables.
        let damaged = |error: serde_json::Error| format!("record {key} cannot be read at byte {}", error.column());
        serde_json::from_slice(&json).map_err(|error| StoreError::Damaged(damaged(error)))
    };
    store.scan(R::key(prefix)).await?.into_iter().map(read).collect()
}
