//! Reads secrets from a folder, a command or AWS. [`Sources`] chooses among the three. [`RoleSources`] gets the
//! credentials of task roles in the same ways.

mod aws;
mod key_file;
mod local;
mod roles;
mod sources;

use std::time::Duration;

pub use self::roles::RoleSources;
pub use self::sources::Sources;

/// The largest secret, in bytes.
const SIZE_MAX: usize = 4 << 20;
/// How long one read may take, with all its retries.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
