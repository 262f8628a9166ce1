//! What two machines compare to tell whether an image must be sent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An image that a Docker has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageSummary {
    pub id: String,
    /// The digest of its layers and its settings. Docker's two image stores give one image different ids.
    pub content: String,
    /// The processor that it is for, such as `amd64`.
    pub architecture: String,
    pub bytes: u64,
}

impl ImageSummary {
    pub fn is_same_as(&self, other: &ImageSummary) -> bool {
        self.id == other.id || self.content == other.content
    }
}
