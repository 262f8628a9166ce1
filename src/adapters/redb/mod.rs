//! Keeps the store in redb. [`Database`] runs on a [`Medium`] such as a [`StoreFile`], and [`Writer`] gives it a thread.

mod database;
mod file;
mod writer;
pub use self::database::{Database, FORMAT_KEY, Medium};
pub use self::file::StoreFile;
pub use self::writer::Writer;
