//! Keeps the key for the hashes of secrets in a file of its own, so that a copy of the store does not include it.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use rustix::rand::{GetRandomFlags, getrandom};

use crate::adapters::linux::StateDir;
use crate::base::keyed_hash::HashKey;

const FILE: &str = "hash-key";

pub struct KeyFile {
    /// The lock keeps two tasks that start together from making a key each.
    dir: Mutex<StateDir>,
}

impl KeyFile {
    pub fn new(state_dir: &Path) -> KeyFile {
        KeyFile { dir: Mutex::new(StateDir::new(Some(state_dir.to_owned()))) }
    }

    /// Reads the key. If the file is missing or holds no key, this first saves a new one.
    pub fn read_or_create(&self) -> io::Result<HashKey> {
        let dir = self.dir.lock().unwrap_or_else(PoisonError::into_inner);
        let mut key = [0; 32];
        match fs::read(dir.path().join(FILE)) {
            Ok(text) if hex::decode_to_slice(text.trim_ascii(), &mut key).is_ok() => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {
                getrandom(&mut key, GetRandomFlags::empty())?;
                dir.save(FILE, &format!("{}\n", hex::encode(key)))?;
            }
        }
        Ok(HashKey(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_made_once_and_again_if_its_file_is_damaged() {
        let dir = tempfile::tempdir().unwrap();
        let key = || KeyFile::new(dir.path()).read_or_create().unwrap().0;
        let first = key();
        assert_eq!(key(), first);

        fs::write(dir.path().join(FILE), "damaged").unwrap();
        let second = key();
        assert_ne!(second, first);
        assert_eq!(key(), second);
    }
}
