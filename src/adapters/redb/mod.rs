//! Keeps the store in redb. A [`Database`] is kept on a [`Medium`] such as a [`StoreFile`], and [`Writer`] runs it on a
//! thread of its own.

mod database;
mod file;
mod writer;

pub use self::database::{Database, FORMAT_KEY, Medium, earlier_format};
pub use self::file::StoreFile;
pub use self::writer::Writer;
