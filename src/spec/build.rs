//! An image that is built on the host before its stack is applied. A build is no part of the stack, and is not stored.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Image;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub image: Image,
    /// A registry may have the image, in which case it is not built.
    pub may_be_pulled: bool,
    /// A folder, or the URL of a repository.
    pub context: String,
    /// The flags of `docker build`.
    pub flags: Vec<String>,
    /// The text of the Dockerfile, if that is not a file.
    pub dockerfile: Option<String>,
    /// The variables from which the build's secrets come.
    #[serde(skip)]
    pub environment: BTreeMap<String, String>,
}
