//! Reads secrets from a folder, a command or AWS.

mod aws;
mod sources;
mod ssm;

pub use self::sources::{Sources, read};
