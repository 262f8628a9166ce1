//! The records in redb, on any medium. Every call here blocks.

use std::io;

use redb::{ReadableDatabase, ReadableTable, TableDefinition};

use crate::ports::store::{Records, StoreError, Write};

const RECORDS: TableDefinition<'_, &str, &[u8]> = TableDefinition::new("records");
pub const FORMAT_KEY: &str = "format";
/// Raised when an older release could no longer make sense of the records.
const FORMAT: &str = "1";
/// Records are read once, at start, so a cache would only take memory.
const CACHE_BYTES: usize = 512 << 10;

/// What the store is kept on.
pub trait Medium: Send + 'static {
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError>;

    fn create(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        self.open(builder)
    }

    /// Tops up the store's reserve. Fails if there is no room beyond that.
    fn keep_room(&self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Database {
    medium: Box<dyn Medium>,
    /// redb refuses every write after an I/O error, so it is closed then, and opened again by the next call.
    open: Option<redb::Database>,
    /// A commit that failed may have lengthened the file, in this agent or in the last.
    may_have_slack: bool,
}

impl Database {
    /// Makes a new, empty store.
    pub fn create(medium: impl Medium) -> Result<Database, StoreError> {
        let mut database = Database {
            open: Some(medium.create(&builder()).map_err(sort)?),
            medium: Box::new(medium),
            may_have_slack: false,
        };
        database.commit([&Write { key: FORMAT_KEY.to_owned(), json: Some(FORMAT.into()) }])?;
        Ok(database)
    }

    /// Opens a store, which must be whole, and one that this release can read.
    pub fn open(medium: impl Medium) -> Result<Database, StoreError> {
        let mut database = Database { medium: Box::new(medium), open: None, may_have_slack: false };
        match database.scan(FORMAT_KEY)?.remove(FORMAT_KEY) {
            Some(format) if format == FORMAT.as_bytes() => {
                // The last agent may have died before it gave the room back.
                database.may_have_slack = database.medium.keep_room().is_err();
                Ok(database)
            }
            Some(format) => Err(StoreError::Newer(String::from_utf8_lossy(&format).into_owned())),
            None => Err(StoreError::Damaged("it does not say which format it has".to_owned())),
        }
    }

    fn with<T>(&mut self, call: impl FnOnce(&mut redb::Database) -> Result<T, redb::Error>) -> Result<T, StoreError> {
        let mut open = self.open.take().map_or_else(|| self.medium.open(&builder()), Ok).map_err(sort)?;
        let result = call(&mut open).map_err(sort)?;
        self.open = Some(open);
        Ok(result)
    }

    pub fn commit<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<(), StoreError> {
        let committed = self.with(|database| {
            let mut transaction = database.begin_write()?;
            // With one sync, redb takes damage to the last commit for a crash in it, and silently goes back by one.
            transaction.set_two_phase_commit(true);
            let mut records = transaction.open_table(RECORDS)?;
            for Write { key, json } in writes {
                match json {
                    Some(json) => records.insert(key.as_str(), json.as_slice())?,
                    None => records.remove(key.as_str())?,
                };
            }
            drop(records);
            Ok(transaction.commit()?)
        });
        self.may_have_slack |= committed.is_err();
        // A commit can shorten the file, which gives the reserve away.
        let _ = self.medium.keep_room();
        committed
    }

    /// If there is no room, the store first gives back what a failed commit has left it holding.
    pub fn has_room(&mut self) -> Result<(), StoreError> {
        if self.medium.keep_room().is_ok() {
            return Ok(());
        }
        if std::mem::take(&mut self.may_have_slack) {
            let _ = self.with(|database| Ok(database.compact(Default::default())?));
        }
        self.medium.keep_room().map_err(|error| StoreError::Io(error.to_string()))
    }

    pub fn scan(&mut self, prefix: &str) -> Result<Records, StoreError> {
        self.with(|database| {
            let records = database.begin_read()?.open_table(RECORDS)?;
            let mut found = Records::new();
            for entry in ReadableTable::range(&records, prefix..)? {
                let (key, json) = entry?;
                if !key.value().starts_with(prefix) {
                    break;
                }
                found.insert(key.value().to_owned(), json.value().to_vec());
            }
            Ok(found)
        })
    }
}

fn builder() -> redb::Builder {
    let mut builder = redb::Database::builder();
    // Without the check, redb may panic on a damaged file.
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn sort(error: impl Into<redb::Error>) -> StoreError {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error.into() {
        redb::Error::Io(error) if ![InvalidData, InvalidInput, UnexpectedEof].contains(&error.kind()) => {
            StoreError::Io(error.to_string())
        }
        error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => StoreError::Io(error.to_string()),
        error => StoreError::Damaged(error.to_string()),
    }
}
