//! The store as a file.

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

/// Blocks that are allocated beyond the file's end, where nothing else can take them. They see the work that is
/// running through a full disk: its restarts, its stops and a drain.
const RESERVE: u64 = 256 << 10;
/// With less than this free, the disk counts as full.
const FREE_MIN: u64 = 64 << 10;

#[derive(Clone)]
pub struct StoreFile(pub PathBuf);

impl StoreFile {
    /// Reads a copy in memory. redb writes to whatever it opens, and a store that is damaged, is from a newer release
    /// or is in use must stay as it is.
    pub fn read(&self) -> Result<Records, StoreError> {
        match fs::read(&self.0) {
            Ok(bytes) if bytes.is_empty() => Err(StoreError::Damaged("the file is empty".to_owned())),
            Ok(bytes) => Database::open(Copy(bytes))?.scan(""),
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

    fn keep_room(&self) -> io::Result<()> {
        let known = fs::metadata(&self.0)?;
        if known.blocks() * 512 < known.len() + RESERVE {
            let file = File::options().write(true).open(&self.0)?;
            match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, known.len() + RESERVE) {
                Ok(()) | Err(Errno::OPNOTSUPP) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let disk = rustix::fs::statvfs(&self.0)?;
        let free = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        // A file system without a limit reports no blocks at all.
        if disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < FREE_MIN {
            Err(Errno::NOSPC.into())
        } else {
            Ok(())
        }
    }
}

struct Copy(Vec<u8>);

impl Medium for Copy {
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

    /// A store as a killed agent leaves it, which is the only way that an agent leaves one.
    fn left_after(commits: &[&[Write]]) -> (tempfile::TempDir, StoreFile) {
        let dir = tempfile::tempdir().unwrap();
        let [open, left] = ["open", "left"].map(|name| StoreFile(dir.path().join(name)));
        let mut database = Database::create(open.clone()).unwrap();
        commits.iter().for_each(|writes| database.commit(*writes).unwrap());
        fs::copy(open.0, &left.0).unwrap();
        (dir, left)
    }

    #[test]
    fn a_commit_is_there_after_a_kill_and_a_scan_keeps_to_its_prefix() {
        let delete = Write { key: "run/a".to_owned(), json: None };
        let (_dir, file) = left_after(&[&[put("run/a", "1"), put("run/b", "2"), put("runner", "3")], &[delete]]);
        assert_eq!(Database::open(file).unwrap().scan("run/").unwrap(), [("run/b".to_owned(), b"2".to_vec())].into());
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let (_dir, file) = left_after(&[&[put("format", "2")]]);
        let before = fs::read(&file.0).unwrap();
        assert_eq!(file.read(), Err(StoreError::Newer("2".to_owned())));
        assert!(fs::read(&file.0).unwrap() == before);
    }

    #[test]
    fn damage_never_passes_for_an_emptier_or_an_older_store() {
        let (_dir, file) =
            left_after(&[&[put("run/a", "1")], &[put("run/b", &"2".repeat(9_000))], &[put("host/", "3")]]);
        let (whole, records) = (fs::read(&file.0).unwrap(), file.read().unwrap());
        let flipped = (0..400).chain((400..whole.len()).step_by(509)).map(|at| {
            let mut bytes = whole.clone();
            bytes[at] ^= 0x10;
            (format!("byte {at} flipped"), bytes)
        });
        let cut = [0, 100, 4096, whole.len() / 2].map(|length| (format!("cut to {length}"), whole[..length].to_vec()));
        let mut refused = 0;
        for (damage, bytes) in flipped.chain(cut).chain([("zeroed".to_owned(), vec![0; whole.len()])]) {
            fs::write(&file.0, bytes).unwrap();
            match file.read() {
                Err(StoreError::Damaged(_)) => refused += 1,
                other => assert!(other.as_ref() == Ok(&records), "{damage}: {:?}", other.map(|read| read.len())),
            }
        }
        assert!(refused > 20, "only {refused} of the damages mattered");
    }
}
