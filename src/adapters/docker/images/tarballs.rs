//! The images folder: what `docker save` wrote, plain or gzipped, for a host with no registry.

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
use super::progress::finish;
use crate::model::Transfer;
use crate::ports::runtime::{Result, RuntimeError};
use crate::spec::Image;

const GZIP: [u8; 2] = [0x1F, 0x8B];
const MANIFEST_MAX: u64 = 4 << 20;
/// Docker says nothing while it reads, so a load has this long for each GiB, on top of the stall timeout.
const PER_GIB: Duration = Duration::from_secs(300);

/// The id that Docker gave an image when it last loaded it. In the containerd image store that is the digest of a
/// manifest, which Docker may have written itself.
type LoadedAs = Arc<Mutex<Option<String>>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    /// `DIGEST.json` or `blobs/sha256/DIGEST`.
    config: String,
    repo_tags: Option<Vec<String>>,
    #[serde(skip)]
    loaded_as: LoadedAs,
}

/// A file by its time, size and path, with what is in it. Finding that out can take reading it all.
type Index = BTreeMap<(Option<SystemTime>, u64, PathBuf), Vec<Entry>>;

#[derive(Clone)]
pub struct Tarballs {
    dir: PathBuf,
    index: Arc<Mutex<Index>>,
}

pub struct Found {
    pub file: PathBuf,
    /// The image's id in Docker's classic store.
    config_digest: String,
    loaded_as: LoadedAs,
}

impl Found {
    pub fn is(&self, id: &str) -> bool {
        self.config_digest == id || self.loaded_as.lock().unwrap_or_else(PoisonError::into_inner).as_deref() == Some(id)
    }

    pub fn was_loaded_as(&self, id: String) {
        *self.loaded_as.lock().unwrap_or_else(PoisonError::into_inner) = Some(id);
    }
}

impl Tarballs {
    pub fn new(dir: PathBuf) -> Tarballs {
        Tarballs { dir, index: Arc::default() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The newest file that has the image.
    pub async fn find(&self, image: &Image) -> Option<Found> {
        let (tarballs, name) = (self.clone(), image.familiar());
        tokio::task::spawn_blocking(move || tarballs.look_for(&name)).await.ok()?
    }

    fn look_for(&self, name: &str) -> Option<Found> {
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = std::mem::take(&mut *index);
        for path in fs::read_dir(&self.dir).ok()?.flatten().map(|file| file.path()) {
            let Some(file) = path.metadata().ok().filter(fs::Metadata::is_file) else { continue };
            let key = (file.modified().ok(), file.len(), path.clone());
            let entries = known.remove(&key).unwrap_or_else(|| {
                manifest(&path)
                    .inspect_err(|error| {
                        tracing::warn!("{path:?} is passed over, as it is not from `docker save`: {error}")
                    })
                    .unwrap_or_default()
            });
            index.insert(key, entries);
        }
        let has_it = |entry: &&Entry| {
            entry.repo_tags.iter().flatten().any(|tag| tag.parse().is_ok_and(|it: Image| it.familiar() == name))
        };
        index.iter().rev().find_map(|((.., file), entries)| {
            let Entry { config, loaded_as, .. } = entries.iter().find(has_it)?;
            let config_digest = format!("sha256:{}", Path::new(config).file_stem()?.to_string_lossy());
            Some(Found { file: file.clone(), config_digest, loaded_as: loaded_as.clone() })
        })
    }
}

fn manifest(path: &Path) -> io::Result<Vec<Entry>> {
    fn among<R: Read>(mut files: tar::Entries<'_, R>) -> io::Result<Vec<Entry>> {
        let is_it = |file: &tar::Entry<'_, R>| matches!(&*file.path_bytes(), b"manifest.json" | b"./manifest.json");
        let file = files.find(|file| file.as_ref().map_or(true, is_it)).and_then(io::Result::ok);
        Ok(serde_json::from_reader(
            file.ok_or_else(|| io::Error::other("it has no manifest.json"))?.take(MANIFEST_MAX),
        )?)
    }
    let (mut file, mut start) = (File::open(path)?, [0; 2]);
    file.read_exact(&mut start)?;
    file.rewind()?;
    if start == GZIP {
        among(tar::Archive::new(flate2::read::MultiGzDecoder::new(file)).entries()?)
    } else {
        among(tar::Archive::new(file).entries_with_seek()?)
    }
}

impl Images {
    /// Gives the image's id.
    pub(super) async fn load(&self, image: &Image, path: &Path, progress: &watch::Sender<Transfer>) -> Result<String> {
        let failed = |why: String| RuntimeError::Refused(format!("cannot load {path:?}: {why}"));
        let _turn = self.turns.acquire().await;
        let file = tokio::fs::File::open(path).await.map_err(|error| failed(error.to_string()))?;
        let (total, progress) = (file.metadata().await.map_or(0, |file| file.len()), progress.clone());
        let bytes = ReaderStream::with_capacity(file, 256 << 10);
        let bytes = bytes.inspect_ok(move |chunk| {
            progress.send_modify(|it| *it = Transfer { done: it.done + chunk.len() as u64, total })
        });
        let loading = self.client.get()?.import_image_stream(ImportImageOptions::default(), bytes, None);
        let patience = self.config.stall_timeout + PER_GIB.mul_f64(total as f64 / f64::from(1 << 30));
        match self.proof(&image.tagged(), finish(loading, patience).await).await {
            Err(RuntimeError::Refused(why)) => Err(failed(why)),
            loaded => loaded,
        }
    }
}
