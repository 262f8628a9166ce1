//! Keeps the store in a file, with disk space reserved for it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use redb::StorageBackend;
use redb::backends::InMemoryBackend;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Database, Medium};
use crate::ports::store::{Records, StoreError};

/// The space that is allocated past the end of the file, where no other program can take it. On a full disk, it lets
/// the agent still record the restarts and stops of running tasks, and a drain.
const RESERVED_BYTES: u64 = 256 << 10;
/// The disk counts as full if it has less free space than this.
const FREE_BYTES_MIN: u64 = 64 << 10;

/// The path of the store's file.
#[derive(Clone)]
pub struct StoreFile(pub PathBuf);

impl StoreFile {
    /// Reads all records from a copy in memory. redb writes to any file that it opens, and a store must stay unchanged
    /// if it is damaged, is from a newer release or is in use.
    pub fn read(&self) -> Result<Records, StoreError> {
        match fs::read(&self.0) {
            Ok(bytes) if bytes.is_empty() => Err(StoreError::Damaged("the file is empty".to_owned())),
            Ok(bytes) => Database::open(InMemoryCopy(bytes))?.scan(""),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing),
            Err(error) => Err(StoreError::Io(error.to_string())),
        }
    }
}

impl Medium for StoreFile {
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        builder.open(&self.0)
    }

    fn create(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        builder.create(&self.0)
    }

    fn reserve_space(&self) -> io::Result<()> {
        let metadata = fs::metadata(&self.0)?;
        if metadata.blocks() * 512 < metadata.len() + RESERVED_BYTES {
            let file = File::options().write(true).open(&self.0)?;
            match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, metadata.len() + RESERVED_BYTES) {
                Ok(()) | Err(Errno::OPNOTSUPP) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let disk = rustix::fs::statvfs(&self.0)?;
        let free = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        // A file system without a limit reports no blocks at all.
        if disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < FREE_BYTES_MIN {
            return Err(Errno::NOSPC.into());
        }
        Ok(())
    }
}

struct InMemoryCopy(Vec<u8>);

impl Medium for InMemoryCopy {
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        let memory = InMemoryBackend::new();
        memory.set_len(self.0.len() as u64).and_then(|()| memory.write(0, &self.0))?;
        builder.create_with_backend(memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::store::Write;

    fn put(key: &str, json: &str) -> Write {
        Write { key: key.to_owned(), json: Some(json.into()) }
    }

    /// Returns a store as a killed agent leaves it. The agent never closes its store cleanly.
    fn store_after_kill(commits: &[&[Write]]) -> (tempfile::TempDir, StoreFile) {
        let dir = tempfile::tempdir().unwrap();
        let [open, left] = ["open", "left"].map(|name| StoreFile(dir.path().join(name)));
        let mut database = Database::create(open.clone()).unwrap();
        for writes in commits {
            database.commit(*writes).unwrap();
        }
        fs::copy(open.0, &left.0).unwrap();
        (dir, left)
    }

    #[test]
    fn a_commit_is_there_after_a_kill_and_a_scan_keeps_to_its_prefix() {
        let delete = Write { key: "run/a".to_owned(), json: None };
        let (_dir, file) = store_after_kill(&[&[put("run/a", "1"), put("run/b", "2"), put("runner", "3")], &[delete]]);
        assert_eq!(Database::open(file).unwrap().scan("run/").unwrap(), [("run/b".to_owned(), b"2".to_vec())].into());
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let (_dir, file) = store_after_kill(&[&[put("format", "3")]]);
        let before = fs::read(&file.0).unwrap();
        assert_eq!(file.read(), Err(StoreError::Newer("3".to_owned())));
        assert!(fs::read(&file.0).unwrap() == before);
    }

    #[test]
    fn damage_is_never_mistaken_for_an_empty_or_older_store() {
        let (_dir, file) =
            store_after_kill(&[&[put("run/a", "1")], &[put("run/b", &"2".repeat(9_000))], &[put("host/", "3")]]);
        let intact = fs::read(&file.0).unwrap();
        let records = file.read().unwrap();
        let flipped = (0..400).chain((400..intact.len()).step_by(509)).map(|at| {
            let mut bytes = intact.clone();
            bytes[at] ^= 0x10;
            (format!("byte {at} flipped"), bytes)
        });
        let cut =
            [0, 100, 4096, intact.len() / 2].map(|length| (format!("cut to {length}"), intact[..length].to_vec()));
        let mut refused = 0;
        for (damage, bytes) in flipped.chain(cut).chain([("zeroed".to_owned(), vec![0; intact.len()])]) {
            fs::write(&file.0, bytes).unwrap();
            match file.read() {
                Err(StoreError::Damaged(_)) => refused += 1,
                other => assert!(other.as_ref() == Ok(&records), "{damage}: {:?}", other.map(|read| read.len())),
            }
        }
        assert!(refused > 20, "only {refused} of the damages mattered");
    }
}
