//! Creates, checks and revokes tokens. The store has only the hash of each.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

use super::caller::Caller;
use crate::base::clock::Timestamp;
use crate::base::random::random_hex;
use crate::model::RequestError;
use crate::model::api_v1::{CreateTokenRequest, CreatedToken, TokenSummary, token};
use crate::ports::store::{Record, Store, StoreError};
use crate::spec::{Name, Problem, Problems};

/// Each request is compared with every token.
const TOKENS_MAX: usize = 1_000;

/// Gives the pin of the agent's own key. It is a function, so that a host which has no tokens needs no key.
pub type Pin = Box<dyn Fn() -> io::Result<String> + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct StoredToken {
    #[serde(flatten)]
    summary: TokenSummary,
    /// A token is random and long, so a quick hash is as safe as a slow one.
    #[serde(with = "hex")]
    sha256: [u8; 32],
}

impl Record for StoredToken {
    const KIND: &str = "token";
}

type Known = BTreeMap<Name, (StoredToken, CancellationToken)>;

pub struct Tokens {
    store: Arc<dyn Store>,
    pin: Pin,
    known: Mutex<Known>,
    /// Is held through a change, so that checking a token never waits for the disk.
    changing: tokio::sync::Mutex<()>,
}

impl Tokens {
    /// A record that cannot be read is skipped, so its token is refused.
    pub async fn load(store: Arc<dyn Store>, pin: Pin) -> Result<Tokens, StoreError> {
        let mut known = Known::new();
        for (key, json) in store.scan(StoredToken::key("")).await? {
            match StoredToken::read(&key, &json) {
                Ok(token) => known.extend([(token.summary.name.clone(), (token, CancellationToken::new()))]),
                Err(error) => tracing::warn!("a token no longer works, as {error}; create it again"),
            }
        }
        Ok(Tokens { store, pin, known: Mutex::new(known), changing: Default::default() })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The caller who has this token, unless it is unknown or revoked.
    pub fn caller(&self, token: &str) -> Option<Caller> {
        let sha256 = Sha256::digest(token);
        let known = self.known();
        let (StoredToken { summary, .. }, revoked) = known.values().find(|(it, _)| it.sha256.ct_eq(&sha256).into())?;
        let name = Some(format!("token {}", summary.name));
        (!revoked.is_cancelled()).then(|| Caller { name, is_read_only: summary.read_only, revoked: revoked.clone() })
    }

    pub fn list(&self) -> Vec<TokenSummary> {
        self.known().values().map(|(token, _)| token.summary.clone()).collect()
    }

    pub async fn create(
        &self,
        CreateTokenRequest { name, read_only }: CreateTokenRequest,
        created_by: Option<String>,
        created_at: Timestamp,
    ) -> Result<CreatedToken, RequestError> {
        let _changing = self.changing.lock().await;
        let name = name.unwrap_or_else(|| random_hex(4).parse().expect("digits make a valid name"));
        if name.is_qualified() {
            return Err(Problems::from(Problem::new("name", "a token's name has no slash; leave it out")).into());
        }
        if self.known().contains_key(&name) {
            return Err(RequestError::InUse(format!(
                "there is a token {name} already; revoke it, or give another name"
            )));
        }
        if self.known().len() >= TOKENS_MAX {
            return Err(RequestError::InUse(format!(
                "this host has {TOKENS_MAX} tokens, which is the limit; revoke one"
            )));
        }
        let pin = (self.pin)().map_err(|error| RequestError::Store(error.to_string()))?;
        let token = token::compose(&random_hex(24), &pin);
        let summary = TokenSummary { name: name.clone(), read_only, created_at, created_by };
        let stored = StoredToken { summary, sha256: Sha256::digest(&token).into() };
        self.store.commit(vec![stored.put(&name)]).await.map_err(|error| RequestError::Store(error.to_string()))?;
        self.known().insert(name.clone(), (stored, CancellationToken::new()));
        Ok(CreatedToken { name, token })
    }

    /// The token stops working at once, even if the store cannot be written. It then stays listed, so that the user can
    /// revoke it again.
    pub async fn revoke(&self, name: &Name) -> Result<TokenSummary, RequestError> {
        let _changing = self.changing.lock().await;
        let found = self.known().get(name).map(|(token, revoked)| (token.summary.clone(), revoked.clone()));
        let (summary, revoked) = found.ok_or_else(|| {
            RequestError::NotFound(format!("there is no token {name}; `longshore token ls` shows what there is"))
        })?;
        revoked.cancel();
        self.store.commit(vec![StoredToken::delete(name)]).await.map_err(|error| {
            RequestError::Store(format!("{error}, so token {name} is refused only until the agent restarts"))
        })?;
        self.known().remove(name);
        Ok(summary)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_records_keep_their_bytes() {
        crate::base::golden::assert_round_trips::<super::StoredToken>("records/token");
    }
}
