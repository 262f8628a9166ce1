//! The port that reads secrets, and the conversion of a secret to text.
//!
//! A value is kept only in memory, from when a run is prepared until its containers are created. What remains is a
//! keyed hash, by which a change can be seen. No type here prints a value, and no error quotes one.

mod changed;
mod hashes;
mod pair;
mod redact;
mod resolved;

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use self::changed::ChangedSecrets;
pub use self::hashes::SecretHashes;
pub use self::pair::Pair;
#[cfg(test)]
pub use self::pair::PairError;
pub use self::redact::Redactor;
pub use self::resolved::{Login, ResolvedSecrets, parse_login, read_login};
use crate::base::keyed_hash::HashKey;
use crate::input::decode;
use crate::spec::{AwsService, SecretRef};

/// Says which secret could not be read, and why. Both parts are shown to users.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the secret {reference}: {reason}")]
pub struct SecretError {
    reference: String,
    reason: String,
}

impl SecretError {
    pub fn new(reference: &impl ToString, reason: impl ToString) -> SecretError {
        SecretError { reference: reference.to_string(), reason: reason.to_string() }
    }
}

/// The value of a secret.
#[derive(Clone)]
pub enum Secret {
    /// A value from AWS, in which every byte counts.
    Exact(Vec<u8>),
    /// A value from a file or a command. Editors and `echo` add a newline, so its text excludes trailing newlines.
    Saved(Vec<u8>),
}

#[async_trait]
pub trait Secrets: Send + Sync {
    /// Reads secrets with as few calls as possible, and returns them in the order of `references`. Each is whole, even
    /// if its reference names a JSON key. In AWS, a plain name is read from `default_service`. The call has a timeout,
    /// and retries by itself.
    async fn fetch_each(
        &self,
        references: &[&SecretRef],
        default_service: AwsService,
    ) -> Result<Vec<Secret>, SecretError>;

    /// Whether the secret has a file in the secrets folder, so that reading it often costs nothing.
    async fn is_in_folder(&self, _reference: &SecretRef) -> bool {
        false
    }

    /// Reads an environment file that has no stored copy. The default suits an implementation that has no file system.
    async fn read_file(&self, path: &str) -> Result<Vec<u8>, SecretError> {
        Err(SecretError::new(&path, "this source of secrets reads no files"))
    }

    /// The host's key for the hashes of secrets. Without one, no hash is recorded and no change is seen.
    async fn hash_key(&self) -> Option<HashKey>;
}

/// Secrets that were read together, by their references.
pub struct FetchedSecrets<'a>(BTreeMap<&'a SecretRef, Secret>);

impl<'a> FetchedSecrets<'a> {
    /// Reads all of `references`. As in ECS, a plain name is an SSM parameter.
    pub async fn all(secrets: &dyn Secrets, references: Vec<&'a SecretRef>) -> Result<FetchedSecrets<'a>, SecretError> {
        let values = secrets.fetch_each(&references, AwsService::Ssm).await?;
        Ok(FetchedSecrets(references.into_iter().zip(values).collect()))
    }

    fn get(&self, reference: &SecretRef) -> Result<&Secret, SecretError> {
        self.0.get(reference).ok_or_else(|| SecretError::new(reference, "it was not asked for"))
    }

    /// Returns the value as the content of a secret file.
    fn bytes(&self, reference: &SecretRef) -> Result<Vec<u8>, SecretError> {
        if reference.locator().json_key.is_some() {
            return self.text(reference).map(String::into_bytes);
        }
        let (Secret::Exact(bytes) | Secret::Saved(bytes)) = self.get(reference)?;
        Ok(bytes.clone())
    }

    /// Returns the value as text for an environment variable or an option. A JSON key selects a part of the value.
    pub fn text(&self, reference: &SecretRef) -> Result<String, SecretError> {
        let not_text = || SecretError::new(reference, "it is not text; give it to the container in secretFiles");
        let text = match self.get(reference)? {
            Secret::Exact(bytes) => decode(bytes).ok_or_else(not_text)?,
            Secret::Saved(bytes) => decode(bytes).ok_or_else(not_text)?.trim_end_matches(['\n', '\r']).to_owned(),
        };
        let Some(key) = reference.locator().json_key else { return Ok(text) };
        // The parser's error is dropped, because it can quote the value.
        let Ok(mut object) = serde_json::from_str::<Map<_, _>>(&text) else {
            return Err(SecretError::new(reference, "it is not a JSON object, and so has no keys"));
        };
        match object.remove(key) {
            None => Err(SecretError::new(reference, format!("it has no key {key:?}"))),
            Some(Value::String(text)) if text.contains('\0') => Err(not_text()),
            Some(Value::String(text)) => Ok(text),
            Some(other) => Ok(other.to_string()),
        }
    }
}
