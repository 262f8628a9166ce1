//! Reads and writes records in a redb database. Every call here blocks.

use std::io;

use redb::{ReadableDatabase, ReadableTable, TableDefinition};

use crate::ports::store::{Records, StoreError, Write};

const RECORDS: TableDefinition<'_, &str, &[u8]> = TableDefinition::new("records");
/// The key of the record that holds the store's format version.
pub const FORMAT_KEY: &str = "format";
/// The format version. Raise it when an older release would misread the records.
const FORMAT: &str = "2";

/// The earlier formats. Their records are valid in the present one, so a migration only changes the version.
const EARLIER_FORMATS: [&str; 1] = ["1"];

/// The format of these records, if it is an earlier one.
pub fn earlier_format(records: &Records) -> Option<&'static str> {
    let format = records.get(FORMAT_KEY)?;
    EARLIER_FORMATS.into_iter().find(|earlier| earlier.as_bytes() == format)
}
/// Records are read once, at start, so a cache would only take memory.
const CACHE_BYTES: usize = 512 << 10;

/// The storage under a database: a file, or memory in the simulator.
pub trait Medium: Send + 'static {
    /// Opens the existing database.
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError>;

    /// Creates an empty database.
    fn create(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        self.open(builder)
    }

    /// Reserves disk space for future commits. The call fails if the disk has no free space beyond that reserve.
    fn reserve_space(&self) -> io::Result<()> {
        Ok(())
    }
}

/// The store's records, in one redb table.
pub struct Database {
    medium: Box<dyn Medium>,
    /// redb refuses every write after an I/O error, so an error closes the database and the next call reopens it.
    handle: Option<redb::Database>,
    /// Whether a failed commit, by this agent or the previous one, may have left the file longer than it needs to be.
    may_need_compaction: bool,
}

impl Database {
    /// Creates an empty store.
    pub fn create(medium: impl Medium) -> Result<Database, StoreError> {
        let mut database = Database {
            handle: Some(medium.create(&builder()).map_err(classify)?),
            medium: Box::new(medium),
            may_need_compaction: false,
        };
        database.migrate()?;
        Ok(database)
    }

    /// Gives the store the present format, after which an older release refuses to open it.
    pub fn migrate(&mut self) -> Result<(), StoreError> {
        self.commit([&Write { key: FORMAT_KEY.to_owned(), json: Some(FORMAT.into()) }])
    }

    /// Opens an existing store. The call fails if the store is damaged or has a newer format.
    pub fn open(medium: impl Medium) -> Result<Database, StoreError> {
        let mut database = Database { medium: Box::new(medium), handle: None, may_need_compaction: false };
        match database.scan(FORMAT_KEY)?.remove(FORMAT_KEY) {
            Some(format) if EARLIER_FORMATS.iter().chain([&FORMAT]).any(|known| known.as_bytes() == format) => {
                // The previous agent may have died between a failed commit and the compaction.
                database.may_need_compaction = database.medium.reserve_space().is_err();
                Ok(database)
            }
            Some(format) => Err(StoreError::Newer(String::from_utf8_lossy(&format).into_owned())),
            None => Err(StoreError::Damaged("it does not say which format it has".to_owned())),
        }
    }

    /// Runs `call` on the open database, and closes the database if `call` fails.
    fn with_handle<T>(
        &mut self,
        call: impl FnOnce(&mut redb::Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let mut handle = match self.handle.take() {
            Some(handle) => handle,
            None => self.medium.open(&builder()).map_err(classify)?,
        };
        let result = call(&mut handle).map_err(classify)?;
        self.handle = Some(handle);
        Ok(result)
    }

    /// Applies all the writes in one durable transaction.
    pub fn commit<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<(), StoreError> {
        let committed = self.with_handle(|database| {
            let mut transaction = database.begin_write()?;
            // With a one-phase commit, redb would mistake damage to the last commit for a crash during that commit,
            // and silently roll it back.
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
        self.may_need_compaction |= committed.is_err();
        // A commit can truncate the file, which frees the reserved space.
        let _ = self.medium.reserve_space();
        committed
    }

    /// Fails if the disk is full. Before it fails, it compacts the file if a failed commit may have left unused space.
    pub fn check_free_space(&mut self) -> Result<(), StoreError> {
        if self.medium.reserve_space().is_ok() {
            return Ok(());
        }
        if std::mem::take(&mut self.may_need_compaction) {
            let _ = self.with_handle(|database| Ok(database.compact(Default::default())?));
        }
        self.medium.reserve_space().map_err(|error| StoreError::Io(error.to_string()))
    }

    /// Reads every record whose key starts with `prefix`.
    pub fn scan(&mut self, prefix: &str) -> Result<Records, StoreError> {
        self.with_handle(|database| {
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

/// Tells I/O errors, which are worth a retry, from damage. redb reports some damage as an I/O error.
fn classify(error: impl Into<redb::Error>) -> StoreError {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error.into() {
        redb::Error::Io(error) if ![InvalidData, InvalidInput, UnexpectedEof].contains(&error.kind()) => {
            StoreError::Io(error.to_string())
        }
        error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => StoreError::Io(error.to_string()),
        error => StoreError::Damaged(error.to_string()),
    }
}
