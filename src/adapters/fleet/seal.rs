//! Seals a secret so that only the holder of one key can read it, in libsodium's sealed box.

use crypto_box::aead::OsRng;
use crypto_box::{PublicKey, SecretKey};
use serde::{Deserialize, Serialize};

/// A private key. This type has no `Debug`, so that no message can print it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SealKey(#[serde(with = "hex")] [u8; 32]);

impl SealKey {
    pub fn generate() -> SealKey {
        SealKey(SecretKey::generate(&mut OsRng).to_bytes())
    }

    pub fn public(&self) -> String {
        hex::encode(SecretKey::from(self.0).public_key())
    }

    pub fn open(&self, sealed: &str) -> Option<Vec<u8>> {
        SecretKey::from(self.0).unseal(&hex::decode(sealed).ok()?).ok()
    }
}

/// Gives `None` if the key is not one.
pub fn seal(public_key: &str, value: &[u8]) -> Option<String> {
    PublicKey::from_slice(&hex::decode(public_key).ok()?).ok()?.seal(&mut OsRng, value).ok().map(hex::encode)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_key_opens_a_seal() {
        let key = SealKey::generate();
        let sealed = seal(&key.public(), b"hunter2").unwrap();
        assert!(!sealed.contains(&hex::encode("hunter2")));
        assert_eq!((key.open(&sealed), SealKey::generate().open(&sealed)), (Some(b"hunter2".to_vec()), None));
    }
}
