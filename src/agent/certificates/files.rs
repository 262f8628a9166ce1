//! The files of certificates: those that the proxy reads, and those in which ACME's results are kept.
//!
//! ```text
//! ingress/certificates/HOST.pem   what the proxy serves, for as long as a route needs it
//! ingress/challenges/TOKEN        an answer to the authority, while an order lasts
//! acme/AUTHORITY/account          the account's key, which is outside the folder that the proxy mounts
//! acme/AUTHORITY/HOST.pem         what the authority issued, until it expires
//! acme/AUTHORITY/HOST.json        the last attempt, from which the back-off follows
//! ```
//!
//! `AUTHORITY` is a digest of the directory's URL. So another authority starts with nothing, and is asked anew.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::plan::Attempts;
use super::time::now;
use crate::adapters::linux::{entries, ignore_not_found, write_atomically};
use crate::model::ingress::Folder;
use crate::ports::secrets::Pair;

/// Held while a file is changed. The write of a task that has been aborted still goes on, and a fleet's leader has
/// answers written beside those of the host's own orders.
static CHANGING: Mutex<()> = Mutex::new(());

#[derive(Clone)]
pub struct Files {
    folder: Folder,
    /// The folder `acme`, which has a folder for each authority.
    authorities: PathBuf,
    authority: PathBuf,
}

impl Files {
    pub fn new(state_dir: &Path, directory: &str) -> Files {
        let authorities = state_dir.join("acme");
        let authority = authorities.join(hex::encode(&Sha256::digest(directory)[..8]));
        Files { folder: Folder::in_state_dir(state_dir), authorities, authority }
    }

    pub fn served(&self, host: &str) -> PathBuf {
        self.folder.certificate(host)
    }

    pub fn challenge(&self, token: &str) -> Option<PathBuf> {
        self.folder.challenge(token)
    }

    pub fn account(&self) -> PathBuf {
        self.authority.join("account")
    }

    pub fn issued(&self, host: &str) -> PathBuf {
        self.authority.join(format!("{host}.pem"))
    }

    pub fn attempts(&self, host: &str) -> PathBuf {
        self.authority.join(format!("{host}.json"))
    }

    /// Reads a key and its chain. A damaged file counts as absent, and so is replaced.
    pub async fn read_pair(&self, path: PathBuf, host: &str) -> Option<Pair> {
        let pem = tokio::fs::read_to_string(path).await.ok()?;
        Pair::parse(&pem, &pem, host).ok()
    }

    /// Reads JSON. A damaged file counts as absent, and so is replaced.
    pub async fn read_json<T: DeserializeOwned>(&self, path: PathBuf) -> Option<T> {
        serde_json::from_slice(&tokio::fs::read(path).await.ok()?).ok()
    }

    pub async fn write_json(&self, path: PathBuf, value: &impl Serialize) -> Result<(), String> {
        let text = serde_json::to_string(value).map_err(|error| format!("cannot write {path:?}: {error}"))?;
        self.write(path, text).await.map(drop)
    }

    /// Makes `text` the content of the file, and returns whether that was a change. A reader sees the old content or
    /// the new, and so does the next boot after a power cut.
    pub async fn write(&self, path: PathBuf, text: String) -> Result<bool, String> {
        let target = path.clone();
        self.change(move |_| replace(&target, &text)).await.map_err(|error| format!("cannot write {path:?}: {error}"))
    }

    /// Removes the answers that an earlier agent left when it died during an order.
    pub async fn remove_challenges(&self) {
        self.remove(|files| paths_in(&files.folder.challenges())).await;
    }

    /// Removes the files that are of no more use, given the hosts that need a certificate.
    pub async fn sweep(&self, hosts: BTreeSet<String>) {
        self.remove(move |files| files.unused(&hosts)).await;
    }

    fn unused(&self, hosts: &BTreeSet<String>) -> Vec<PathBuf> {
        let host_of = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut unused = paths_in(&self.folder.certificates());
        unused.retain(|path| !hosts.contains(&host_of(path)));
        for path in paths_in(&self.authorities).iter().flat_map(|authority| paths_in(authority)) {
            let host = host_of(&path);
            if hosts.contains(&host) && path.parent() == Some(&self.authority) {
                continue;
            }
            let Ok(text) = fs::read_to_string(&path) else { continue };
            let is_over = match path.extension().and_then(|extension| extension.to_str()) {
                Some("pem") => !Pair::parse(&text, &text, &host).is_ok_and(|pair| pair.not_after > now()),
                Some("json") => !serde_json::from_str::<Attempts>(&text).is_ok_and(|it| it.still_matter(now())),
                // A draft that a crash has left may hold a key.
                extension => extension == Some("new"),
            };
            if is_over {
                unused.push(path);
            }
        }
        unused
    }

    async fn remove(&self, list: impl FnOnce(&Files) -> Vec<PathBuf> + Send + 'static) {
        let removal = self.change(|files| list(files).iter().try_for_each(|it| ignore_not_found(fs::remove_file(it))));
        if let Err(error) = removal.await {
            tracing::warn!("cannot remove the files of a certificate that is no longer used: {error}");
        }
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let files = self.clone();
        tokio::task::spawn_blocking(move || {
            let _held = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
            change(&files)
        })
        .await?
    }
}

fn paths_in(dir: &Path) -> Vec<PathBuf> {
    entries(dir).map(|entry| entry.path()).collect()
}

fn replace(path: &Path, text: &str) -> io::Result<bool> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(false);
    }
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_dir(dir)?;
    write_atomically(path, text.as_bytes())?;
    Ok(true)
}

/// Creates a private folder and those above it, so that they outlast a power cut.
fn create_dir(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dir(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    File::open(parent)?.sync_all()
}
