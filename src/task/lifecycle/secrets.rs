//! Records the hashes of the secrets that each container is given, by which `apply` sees a change.
//!
//! An agent can die between a create and its answer. The next agent reads the secrets again, and may then find the
//! container of that first create. So the hashes are stored with the intent to create, and each later read keeps only
//! those that it agrees with. What is left holds for the container, whichever create has made it.

use std::sync::Arc;

use super::Lifecycle;
use crate::ports::secrets::{ResolvedSecrets, SecretHashes};

impl Lifecycle {
    pub(super) fn on_secrets_read(&mut self, index: usize, secrets: Arc<ResolvedSecrets>) {
        if let Some(earlier) = self.progress.secret_hashes.get_mut(&index) {
            *earlier = earlier.intersection(&secrets.hashes);
        }
        self.observed[index].secrets = Some(secrets);
    }

    /// Records that the container has the values that this actor has read, or will have them if it is created.
    pub(super) fn record_secret_hashes(&mut self, index: usize) {
        match &self.observed[index].secrets {
            Some(secrets) if !secrets.hashes.is_empty() => {
                self.progress.secret_hashes.insert(index, secrets.hashes.clone())
            }
            _ => self.progress.secret_hashes.remove(&index),
        };
    }

    /// The hashes of the values that the run's containers have, or that have been read for them.
    pub(super) fn secret_hashes(&self) -> SecretHashes {
        SecretHashes::union(self.indices().filter_map(|index| {
            let read = self.observed[index].secrets.as_ref().map(|secrets| &secrets.hashes);
            self.progress.secret_hashes.get(&index).or(read)
        }))
    }
}
