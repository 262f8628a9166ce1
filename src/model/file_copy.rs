//! A file as a client on another machine, or one host of a fleet, has read it for the host that needs it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The files that come with a request, by the paths that its definitions give them.
pub type SentFiles = BTreeMap<String, FileCopy>;

/// A file or a folder that comes with a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileCopy {
    /// The content in hex. That of a folder is a tar archive.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub content: Vec<u8>,
    pub uid: u32,
    pub gid: u32,
    /// The permissions. A folder also has the bit 0o40000.
    pub mode: u32,
}

impl FileCopy {
    /// The bit of `mode` that marks a folder, as it does in `stat`.
    pub const FOLDER: u32 = 0o40000;
}
