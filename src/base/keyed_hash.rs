//! Keyed hashes, which show whether a value has changed and tell nothing else about it.
//!
//! A plain hash would let whoever has a copy of the store try out passwords against it. An HMAC does not, unless they
//! also have the key.

use std::collections::BTreeSet;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// The key of the hashes. It has no `Debug` output, so that it cannot reach a log.
pub struct HashKey(pub [u8; 32]);

impl HashKey {
    /// Hashes a value. The `subject` says what it is the value of, and only hashes of one subject can be compared.
    pub fn hash(&self, subject: &str, value: &[u8]) -> KeyedHash {
        // Each subject has a key of its own, so the hashes do not show that two subjects have the same value.
        let key = hmac(&self.0, subject.as_bytes());
        KeyedHash {
            subject: hex::encode(&hmac(&key, b"subject")[..8]),
            hmac: hex::encode(hmac(&key, &[b"value ", value].concat())),
        }
    }
}

fn hmac(key: &[u8], message: &[u8]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("an HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyedHash {
    /// Identifies the subject and the key. With another key every subject is new, so no value seems to have changed.
    subject: String,
    hmac: String,
}

impl KeyedHash {
    fn contradicts(&self, other: &KeyedHash) -> bool {
        self.subject == other.subject && self.hmac != other.hmac
    }
}

/// The hashes of some values, each with the name by which users know it. A name may have several hashes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyedHashes<N: Ord>(BTreeSet<(N, KeyedHash)>);

impl<N: Ord + Clone> KeyedHashes<N> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> BTreeSet<&N> {
        self.0.iter().map(|(name, _)| name).collect()
    }

    pub fn insert(&mut self, name: N, hash: KeyedHash) {
        self.0.insert((name, hash));
    }

    /// The hashes that are in any of `sets`.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a KeyedHashes<N>>) -> KeyedHashes<N>
    where
        N: 'a,
    {
        KeyedHashes(sets.into_iter().flat_map(|set| &set.0).cloned().collect())
    }

    /// The hashes that `other` has too.
    pub fn intersection(&self, other: &KeyedHashes<N>) -> KeyedHashes<N> {
        KeyedHashes(&self.0 & &other.0)
    }

    /// The names that are known to have another value in `other`. A value without a hash on both sides does not count.
    pub fn differing_from(&self, other: &KeyedHashes<N>) -> BTreeSet<N> {
        let differs = |hash: &KeyedHash| other.0.iter().any(|(_, theirs)| hash.contradicts(theirs));
        self.0.iter().filter(|(_, hash)| differs(hash)).map(|(name, _)| name.clone()).collect()
    }
}

impl<N: Ord> Default for KeyedHashes<N> {
    fn default() -> KeyedHashes<N> {
        KeyedHashes(BTreeSet::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashes(key: u8, values: &[(&'static str, &str)]) -> KeyedHashes<&'static str> {
        let key = HashKey([key; 32]);
        KeyedHashes(values.iter().map(|(name, value)| (*name, key.hash(name, value.as_bytes()))).collect())
    }

    #[test]
    fn a_value_differs_only_from_another_of_its_subject_under_the_same_key() {
        let given = hashes(1, &[("db", "old"), ("api", "same"), ("gone", "old")]);
        let present = [("db", "new"), ("api", "same"), ("added", "new")];
        assert_eq!(given.differing_from(&hashes(1, &present)), ["db"].into());
        assert_eq!(given.differing_from(&hashes(2, &present)), [].into());
    }

    #[test]
    fn equal_values_of_two_subjects_have_different_hashes() {
        let key = HashKey([1; 32]);
        assert_ne!(key.hash("db", b"same").hmac, key.hash("api", b"same").hmac);
    }

    /// Hashes are stored, so a change to this one would make every secret seem changed after an upgrade.
    #[test]
    fn a_hash_is_the_same_in_every_release() {
        let KeyedHash { subject, hmac } = HashKey([1; 32]).hash("db", b"value");
        assert_eq!(subject, "78dfb5e8cfb53112");
        assert_eq!(hmac, "bf18356538c7ae3ad10475ff2c631308dd1a09e564e04a318223fd927b2ecc5d");
    }
}
