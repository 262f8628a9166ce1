//! Hashes a secret in the form in which a container gets it, so that only what a container would notice is a change.

use super::FetchedSecrets;
use crate::base::keyed_hash::{HashKey, KeyedHash, KeyedHashes};
use crate::input::env_file;
use crate::spec::SecretRef;

/// The hashes of the values of secrets, by their references.
pub type SecretHashes = KeyedHashes<SecretRef>;

/// A form in which a container gets a secret. The printed names are a part of the stored hashes.
#[derive(Clone, Copy, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Form {
    /// A variable or a log option, in which the last newline of a saved value does not count.
    Text,
    /// A file, in which every byte counts.
    File,
    /// The variables of an environment file, in which comments and the order of the lines do not count.
    Variables,
}

impl FetchedSecrets<'_> {
    /// Hashes a secret in one form. Returns `None` if it cannot have that form.
    pub(super) fn hash(&self, key: &HashKey, reference: &SecretRef, form: Form) -> Option<KeyedHash> {
        let value = match form {
            Form::Text => self.text(reference).ok()?.into_bytes(),
            Form::File => self.bytes(reference).ok()?,
            Form::Variables => serde_json::to_vec(&env_file::variables(&self.text(reference).ok()?).0).ok()?,
        };
        Some(key.hash(&format!("{form} {reference}"), &value))
    }
}
