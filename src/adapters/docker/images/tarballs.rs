//! Loads images from the images directory, for a host that has no registry. The directory holds the output of
//! `docker save`, plain or gzipped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bollard::query_parameters::ImportImageOptions;
use futures::TryStreamExt;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::io::ReaderStream;

use super::Images;
use super::progress::follow_load;
use crate::model::Transfer;
use crate::ports::runtime::{Result, RuntimeError};
use crate::spec::Image;

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
const MANIFEST_MAX_BYTES: u64 = 4 << 20;
/// Docker reports nothing while it reads a tarball, so each GiB adds this much to the stall timeout.
const TIMEOUT_PER_GIB: Duration = Duration::from_secs(300);

/// The id that Docker gave an image when it last loaded it. With the containerd image store, the id cannot be read from
/// the tarball: it is the digest of a manifest, which Docker may have written itself.
type LoadedId = Arc<Mutex<Option<String>>>;

/// One image in a tarball's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ManifestEntry {
    /// The path of the image's configuration, which is `DIGEST.json` or `blobs/sha256/DIGEST`.
    config: String,
    repo_tags: Option<Vec<String>>,
    #[serde(skip)]
    loaded_id: LoadedId,
}

impl ManifestEntry {
    fn has_name(&self, name: &str) -> bool {
        self.repo_tags.iter().flatten().any(|tag| tag.parse().is_ok_and(|image: Image| image.familiar() == name))
    }
}

/// Identifies one version of a file. The time is the first field, so that files sort from oldest to newest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileVersion {
    modified: Option<SystemTime>,
    size: u64,
    path: PathBuf,
}

/// The images directory.
#[derive(Clone)]
pub struct Tarballs {
    dir: PathBuf,
    /// Caches each file's manifest, because finding one can take reading the whole file.
    manifests: Arc<Mutex<BTreeMap<FileVersion, Vec<ManifestEntry>>>>,
}

/// An image that is in a tarball.
pub struct TarballImage {
    path: PathBuf,
    /// Docker's classic image store uses this as the image's id.
    config_digest: String,
    loaded_id: LoadedId,
}

impl TarballImage {
    /// Whether Docker's image with this id is the one in the tarball.
    pub fn has_id(&self, id: &str) -> bool {
        self.config_digest == id || self.loaded_id.lock().unwrap_or_else(PoisonError::into_inner).as_deref() == Some(id)
    }
}

impl Tarballs {
    pub fn new(dir: PathBuf) -> Tarballs {
        Tarballs { dir, manifests: Arc::default() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Finds the newest tarball that has the image.
    pub async fn find(&self, image: &Image) -> Option<TarballImage> {
        let tarballs = self.clone();
        let name = image.familiar();
        tokio::task::spawn_blocking(move || tarballs.find_blocking(&name)).await.ok()?
    }

    fn find_blocking(&self, name: &str) -> Option<TarballImage> {
        let mut manifests = self.manifests.lock().unwrap_or_else(PoisonError::into_inner);
        // The cache is rebuilt from the directory, which drops the files that have changed or gone.
        let mut cached = std::mem::take(&mut *manifests);
        for path in fs::read_dir(&self.dir).ok()?.flatten().map(|file| file.path()) {
            let Some(metadata) = path.metadata().ok().filter(fs::Metadata::is_file) else { continue };
            let version = FileVersion { modified: metadata.modified().ok(), size: metadata.len(), path };
            let entries = cached.remove(&version).unwrap_or_else(|| manifest_or_warn(&version.path));
            manifests.insert(version, entries);
        }
        manifests.iter().rev().find_map(|(file, entries)| {
            let entry = entries.iter().find(|entry| entry.has_name(name))?;
            let config_digest = format!("sha256:{}", Path::new(&entry.config).file_stem()?.to_string_lossy());
            Some(TarballImage { path: file.path.clone(), config_digest, loaded_id: entry.loaded_id.clone() })
        })
    }
}

fn manifest_or_warn(path: &Path) -> Vec<ManifestEntry> {
    read_manifest(path).unwrap_or_else(|error| {
        tracing::warn!("{path:?} is passed over, as it is not from `docker save`: {error}");
        Vec::new()
    })
}

fn read_manifest(path: &Path) -> io::Result<Vec<ManifestEntry>> {
    let mut file = File::open(path)?;
    let mut magic = [0; 2];
    file.read_exact(&mut magic)?;
    file.rewind()?;
    if magic == GZIP_MAGIC {
        find_manifest(tar::Archive::new(flate2::read::MultiGzDecoder::new(file)).entries()?)
    } else {
        find_manifest(tar::Archive::new(file).entries_with_seek()?)
    }
}

fn find_manifest<R: Read>(files: tar::Entries<'_, R>) -> io::Result<Vec<ManifestEntry>> {
    for file in files.map_while(io::Result::ok) {
        if matches!(&*file.path_bytes(), b"manifest.json" | b"./manifest.json") {
            return Ok(serde_json::from_reader(file.take(MANIFEST_MAX_BYTES))?);
        }
    }
    Err(io::Error::other("it has no manifest.json"))
}

impl Images {
    /// Sends the tarball to Docker, as `docker load` does.
    pub(super) async fn load(
        &self,
        image: &Image,
        tarball: &TarballImage,
        progress: &watch::Sender<Transfer>,
    ) -> Result<()> {
        let path = &tarball.path;
        let cannot_load = |why: String| RuntimeError::Refused(format!("cannot load {path:?}: {why}"));
        let _permit = self.transfer_permits.acquire().await;
        let file = tokio::fs::File::open(path).await.map_err(|error| cannot_load(error.to_string()))?;
        let total = file.metadata().await.map_or(0, |metadata| metadata.len());

        let progress = progress.clone();
        let chunks = ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| {
            progress.send_modify(|transfer| *transfer = Transfer { done: transfer.done + chunk.len() as u64, total })
        });
        let reports = self.client.get()?.import_image_stream(ImportImageOptions::default(), chunks, None);
        let timeout = self.config.stall_timeout + TIMEOUT_PER_GIB.mul_f64(total as f64 / f64::from(1 << 30));
        let streamed = follow_load(reports, timeout).await;
        match self.verify_transfer(&image.tagged(), streamed).await {
            Ok(id) => {
                *tarball.loaded_id.lock().unwrap_or_else(PoisonError::into_inner) = Some(id);
                Ok(())
            }
            Err(RuntimeError::Refused(why)) => Err(cannot_load(why)),
            Err(error) => Err(error),
        }
    }
}
