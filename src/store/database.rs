//! The store's file. Every call here blocks.

use std::path::{Path, PathBuf};

use redb::{ReadableDatabase, ReadableTable, TableDefinition};

use super::{StoreError, Write};

const RECORDS: TableDefinition<'_, &str, &[u8]> = TableDefinition::new("records");
const FORMAT_KEY: &str = "format";
/// Raised when an older release could no longer make sense of the records.
const FORMAT: &str = "1";
/// Records are read once, at start, so a cache would only take memory.
const CACHE_BYTES: usize = 512 << 10;

pub struct Database {
    path: PathBuf,
    /// redb refuses every write after an I/O error, so the file is closed then, and opened again by the next call.
    file: Option<redb::Database>,
}

impl Database {
    /// Makes a new, empty store at `path`.
    pub fn create(path: &Path) -> Result<Database, StoreError> {
        let file = builder().create(path).map_err(sort)?;
        let mut database = Database { path: path.to_owned(), file: Some(file) };
        database.commit([&Write { key: FORMAT_KEY.to_owned(), json: Some(FORMAT.into()) }])?;
        Ok(database)
    }

    /// Opens the store at `path`, which must be one that this release can read.
    pub fn open(path: &Path) -> Result<Database, StoreError> {
        let mut database = Database { path: path.to_owned(), file: None };
        match database.scan(FORMAT_KEY)?.pop() {
            Some((_, format)) if format == FORMAT.as_bytes() => Ok(database),
            Some((_, format)) => Err(StoreError::Newer(String::from_utf8_lossy(&format).into_owned())),
            None => Err(StoreError::Damaged("it does not say which format it has".to_owned())),
        }
    }

    /// Whether it holds nothing but its format.
    pub fn is_empty(&mut self) -> Result<bool, StoreError> {
        Ok(self.scan("")?.iter().all(|(key, _)| key == FORMAT_KEY))
    }

    fn with<T>(&mut self, call: impl FnOnce(&redb::Database) -> Result<T, redb::Error>) -> Result<T, StoreError> {
        let file = self.file.take().map_or_else(|| builder().open(&self.path), Ok).map_err(sort)?;
        let result = call(&file).map_err(sort)?;
        self.file = Some(file);
        Ok(result)
    }

    pub fn commit<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<(), StoreError> {
        self.with(|file| {
            let transaction = file.begin_write()?;
            let mut records = transaction.open_table(RECORDS)?;
            for Write { key, json } in writes {
                match json {
                    Some(json) => records.insert(key.as_str(), json.as_slice())?,
                    None => records.remove(key.as_str())?,
                };
            }
            drop(records);
            Ok(transaction.commit()?)
        })
    }

    pub fn scan(&mut self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.with(|file| {
            let records = file.begin_read()?.open_table(RECORDS)?;
            let mut found = Vec::new();
            for entry in ReadableTable::range(&records, prefix..)? {
                let (key, json) = entry?;
                if !key.value().starts_with(prefix) {
                    break;
                }
                found.push((key.value().to_owned(), json.value().to_vec()));
            }
            Ok(found)
        })
    }
}

fn builder() -> redb::Builder {
    let mut builder = redb::Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn sort(error: impl Into<redb::Error>) -> StoreError {
    use std::io::ErrorKind::{InvalidData, UnexpectedEof};
    match error.into() {
        redb::Error::Io(error) if ![InvalidData, UnexpectedEof].contains(&error.kind()) => {
            StoreError::Io(error.to_string())
        }
        error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => StoreError::Io(error.to_string()),
        error => StoreError::Damaged(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(key: &str, json: &str) -> Write {
        Write { key: key.to_owned(), json: Some(json.into()) }
    }

    #[test]
    fn a_commit_is_there_after_reopening_and_a_scan_keeps_to_its_prefix() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        let mut database = Database::create(&path).unwrap();
        database.commit(&[put("run/a", "1"), put("run/b", "2"), put("runner", "3")]).unwrap();
        database.commit(&[Write { key: "run/a".to_owned(), json: None }]).unwrap();
        drop(database);
        assert_eq!(Database::open(&path).unwrap().scan("run/").unwrap(), [("run/b".to_owned(), b"2".to_vec())]);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        Database::create(&path).unwrap().commit(&[put(FORMAT_KEY, "2")]).unwrap();
        assert_eq!(Database::open(&path).err(), Some(StoreError::Newer("2".to_owned())));
    }

    #[test]
    fn a_cut_file_is_damaged_and_not_empty() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        drop(Database::create(&path).unwrap());
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        for length in [file.metadata().unwrap().len() / 2, 0] {
            file.set_len(length).unwrap();
            assert!(matches!(Database::open(&path), Err(StoreError::Damaged(_))), "cut to {length}");
        }
    }
}
