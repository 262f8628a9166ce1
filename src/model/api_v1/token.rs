//! The text of a token, which is `lsh_SECRET_PIN`.
//!
//! The pin is the digest of the agent's own public key. With it, a client can trust a certificate that the agent has
//! signed itself, so a token is all that a user has to copy.

use sha2::{Digest, Sha256};

const PREFIX: &str = "lsh_";

pub fn compose(secret: &str, pin: &str) -> String {
    format!("{PREFIX}{secret}_{pin}")
}

/// The pin in a token, or `None` if the text is no token.
pub fn pin_in(token: &str) -> Option<&str> {
    let (secret, pin) = token.strip_prefix(PREFIX)?.split_once('_')?;
    let is_hex = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_hex(secret) && is_hex(pin) && pin.len() == 2 * Sha256::output_size()).then_some(pin)
}

/// The pin of a public key, which is given as a SubjectPublicKeyInfo in DER.
pub fn pin_of(public_key: &[u8]) -> String {
    hex::encode(Sha256::digest(public_key))
}
