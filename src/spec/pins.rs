//! What a release has fixed of the things that a definition only names: its images, and the content of its files.
//!
//! Pins are kept beside a definition and not in it, because some are learned later. An image that is not on the host
//! yet is pinned when its first task has pulled it, and learning that must not make the task outdated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{EnvironmentFile, Image, TaskDefinition, VolumeSource, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pins {
    #[serde(skip_serializing_if = "is_default")]
    pub images: BTreeMap<Image, PinnedImage>,
    /// The mounted files that have a stored copy, by their paths on the host.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, StoredFile>,
    /// The digests of the environment files that have a stored copy.
    #[serde(skip_serializing_if = "is_default")]
    pub environment_files: BTreeSet<String>,
    /// An image that is not pinned yet is asked of its registry, even if the host has one of that name.
    #[serde(skip_serializing_if = "is_default")]
    pub pulls_first: bool,
}

/// The image that a name stood for at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedImage {
    pub id: Arc<str>,
    /// The reference by which the registry gives this very image. An image that was built on the host has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digest: Option<Image>,
}

/// The stored copy of a mounted file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub sha256: String,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl StoredFile {
    /// A larger file is not copied, and stays live.
    pub const BYTES_MAX: u64 = 4 << 20;

    /// The start of the path of a file that a client on another machine has sent. No path of the host begins so, which
    /// means that such a file is never looked for there, and never stays live.
    pub const SENT: &str = "sent:";

    /// The name of the copy. Equal files have one name, so each is stored once.
    pub fn name(&self) -> String {
        format!("{}-{}-{}-{:o}", self.sha256, self.uid, self.gid, self.mode)
    }

    /// The name of the copy of the environment file with this digest.
    pub fn environment_name(sha256: &str) -> String {
        format!("{sha256}.env")
    }
}

/// The first twelve digits of an image's id, as Docker shows it.
pub fn short_image_id(id: &str) -> String {
    format!("{:.12}", id.trim_start_matches("sha256:"))
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// Whether tasks that were started with these pins also satisfy `new`. An image that only one side knows makes no
    /// difference, and neither does a file that gets a copy for the first time.
    pub fn agrees_with(&self, new: &Pins) -> bool {
        self.has_same_images(new) && self.files.iter().all(|(path, file)| new.files.get(path) == Some(file))
    }

    /// Whether each image that both sides know is the same on both.
    pub fn has_same_images(&self, other: &Pins) -> bool {
        self.images.iter().all(|(image, pinned)| other.images.get(image).is_none_or(|other| other.id == pinned.id))
    }

    /// Adds what only `other` knows about the images.
    pub fn fill_images_from(&mut self, other: &Pins) {
        for (image, theirs) in &other.images {
            let ours = self.images.entry(image.clone()).or_insert_with(|| theirs.clone());
            if ours.id == theirs.id && ours.digest.is_none() {
                ours.digest.clone_from(&theirs.digest);
            }
        }
    }

    /// The names of the stored copies that these pins need.
    pub fn stored_names(&self) -> impl Iterator<Item = String> {
        let environments = self.environment_files.iter().map(|sha256| StoredFile::environment_name(sha256));
        self.files.values().map(StoredFile::name).chain(environments)
    }
}

impl TaskDefinition {
    /// The images that a release pins, which are all but the built-in one.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.containers.iter().map(|container| &container.image).filter(|image| !image.is_builtin())
    }

    /// The path and the digest of each regular file that is given by a relative path and is only mounted read-only.
    pub fn read_only_files(&self) -> impl Iterator<Item = (&String, &String)> {
        self.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Beside { path, sha256: Some(sha256) } if self.only_reads(&volume.name) => {
                Some((path, sha256))
            }
            _ => None,
        })
    }

    /// The path and the digest of each environment file that is on the host.
    pub fn local_environment_files(&self) -> impl Iterator<Item = (&String, &String)> {
        let files = self.containers.iter().flat_map(|container| &container.secrets.environment_files);
        files.filter_map(|file| match file {
            EnvironmentFile::Beside { path, sha256 } => Some((path, sha256)),
            EnvironmentFile::Fetched(_) => None,
        })
    }
}
