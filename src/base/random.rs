//! Random text for secrets.

use crypto_box::aead::OsRng;
use crypto_box::aead::rand_core::RngCore;

/// Returns so many bytes that nobody can guess.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    OsRng.fill_bytes(&mut random);
    hex::encode(random)
}
