//! The secrets port. [`Sources`] is its real side: a folder, a command and AWS.
//!
//! A value lives in memory, from the preparation of a run until its containers are created. No type here prints one,
//! and no error quotes one.

mod aws;
mod sources;
mod supplies;
mod veil;

use async_trait::async_trait;

pub use self::sources::Sources;
pub use self::supplies::{Login, Supplies};
pub use self::veil::Veil;
use crate::spec::SecretRef;
use crate::spec::read::decode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the secret {from}: {why}")]
pub struct SecretError {
    from: String,
    why: String,
}

impl SecretError {
    fn new(from: &impl ToString, why: impl ToString) -> SecretError {
        SecretError { from: from.to_string(), why: why.to_string() }
    }
}

pub enum Secret {
    Exact(Vec<u8>),
    /// As an editor or `echo` leaves it, so a last newline is no part of its text.
    Saved(Vec<u8>),
}

#[async_trait]
pub trait Secrets: Send + Sync {
    /// The whole secret, whichever JSON key the reference names. It has a deadline, and retries what may pass.
    async fn fetch(&self, from: &SecretRef) -> Result<Secret, SecretError>;

    /// As a file holds it.
    async fn bytes(&self, from: &SecretRef) -> Result<Vec<u8>, SecretError> {
        if from.locator().json_key.is_some() {
            return self.text(from).await.map(String::into_bytes);
        }
        let (Secret::Exact(bytes) | Secret::Saved(bytes)) = self.fetch(from).await?;
        Ok(bytes)
    }

    /// As a variable or an option holds it.
    async fn text(&self, from: &SecretRef) -> Result<String, SecretError> {
        let text = match self.fetch(from).await? {
            Secret::Exact(bytes) => decode(&bytes),
            Secret::Saved(bytes) => decode(&bytes).map(|text| text.trim_end_matches(['\n', '\r']).to_owned()),
        };
        let not_text = || SecretError::new(from, "it is not text; give it to the container in secretFiles");
        let text = text.ok_or_else(not_text)?;
        let Some(key) = from.locator().json_key else { return Ok(text) };
        let object = serde_json::from_str::<serde_json::Map<_, _>>(&text);
        match object.map_err(|_| SecretError::new(from, "it is not a JSON object, and so has no keys"))?.remove(key) {
            None => Err(SecretError::new(from, format!("it has no key {key:?}"))),
            Some(serde_json::Value::String(text)) if text.contains('\0') => Err(not_text()),
            Some(serde_json::Value::String(text)) => Ok(text),
            Some(other) => Ok(other.to_string()),
        }
    }
}
