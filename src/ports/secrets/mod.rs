//! The secrets port. [`Sources`] is its real side: a folder, a command and AWS.
//!
//! A value lives in memory, from the preparation of a run until its containers are created. No type here prints one,
//! and no error quotes one.

mod redact;
mod resolved;

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::try_join_all;

pub use self::redact::Redactor;
pub use self::resolved::{Login, ResolvedSecrets};
use crate::input::decode;
use crate::spec::{AwsService, SecretRef};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the secret {from}: {why}")]
pub struct SecretError {
    from: String,
    why: String,
}

impl SecretError {
    pub fn new(from: &impl ToString, why: impl ToString) -> SecretError {
        SecretError { from: from.to_string(), why: why.to_string() }
    }
}

#[derive(Clone)]
pub enum Secret {
    Exact(Vec<u8>),
    /// As an editor or `echo` leaves it, so a last newline is no part of its text.
    Saved(Vec<u8>),
}

#[async_trait]
pub trait Secrets: Send + Sync {
    /// The whole secret, whichever JSON key the reference names. It has a deadline, and retries what may pass.
    async fn fetch(&self, from: &SecretRef) -> Result<Secret, SecretError>;

    /// The same for several, in their order and with as few calls as can be. `plain` is the service of a plain name.
    async fn fetch_each(&self, all: &[&SecretRef], _plain: AwsService) -> Result<Vec<Secret>, SecretError> {
        try_join_all(all.iter().map(|from| self.fetch(from))).await
    }
}

/// Secrets that were read together.
pub struct Fetched<'a>(BTreeMap<&'a SecretRef, Secret>);

impl<'a> Fetched<'a> {
    /// As in ECS, a plain name is an SSM parameter's.
    pub async fn all(secrets: &dyn Secrets, all: Vec<&'a SecretRef>) -> Result<Fetched<'a>, SecretError> {
        let found = secrets.fetch_each(&all, AwsService::Ssm).await?;
        Ok(Fetched(all.into_iter().zip(found).collect()))
    }

    /// As in ECS, a registry's login is in Secrets Manager, under a plain name too.
    async fn login(secrets: &dyn Secrets, from: &'a SecretRef) -> Result<Fetched<'a>, SecretError> {
        let found = secrets.fetch_each(&[from], AwsService::SecretsManager).await?;
        Ok(Fetched([from].into_iter().zip(found).collect()))
    }

    fn whole(&self, from: &SecretRef) -> Result<&Secret, SecretError> {
        self.0.get(from).ok_or_else(|| SecretError::new(from, "it was not asked for"))
    }

    /// As a file holds it.
    fn bytes(&self, from: &SecretRef) -> Result<Vec<u8>, SecretError> {
        if from.locator().json_key.is_some() {
            return self.text(from).map(String::into_bytes);
        }
        let (Secret::Exact(bytes) | Secret::Saved(bytes)) = self.whole(from)?;
        Ok(bytes.clone())
    }

    /// As a variable or an option holds it.
    pub fn text(&self, from: &SecretRef) -> Result<String, SecretError> {
        let text = match self.whole(from)? {
            Secret::Exact(bytes) => decode(bytes),
            Secret::Saved(bytes) => decode(bytes).map(|text| text.trim_end_matches(['\n', '\r']).to_owned()),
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
