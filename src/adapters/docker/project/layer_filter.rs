//! Picks from the archive of a container's whole file system what another container of its image needs to be like it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const BLOCK: usize = 512;

/// How a container's files differ from its image. Each folder above a change counts as changed.
#[derive(Default)]
pub struct Changes {
    pub changed: BTreeSet<PathBuf>,
    pub deleted: BTreeSet<PathBuf>,
    /// Nothing is copied to these paths or below them, because that would write to a volume.
    pub mounts: Vec<PathBuf>,
}

impl Changes {
    /// Whether the container has changed nothing itself. Docker makes each mount point, with the folders above it.
    pub fn is_empty(&self) -> bool {
        self.deleted.is_empty() && self.changed.iter().all(|path| self.is_mounted(path) || self.has_mount_below(path))
    }

    fn is_mounted(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| path.starts_with(mount))
    }

    fn has_mount_below(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| mount.starts_with(path))
    }

    /// The paths to delete. A mount point is left as Docker makes it.
    pub fn deletions(&self) -> impl Iterator<Item = &PathBuf> {
        self.deleted.iter().filter(|path| !self.is_mounted(path) && !self.has_mount_below(path))
    }

    /// Whether Docker's list may have spoiled the name of a deleted path, as it does with any that is not UTF-8.
    pub fn has_spoiled_deletions(&self) -> bool {
        self.deletions().any(|path| path.to_string_lossy().contains(char::REPLACEMENT_CHARACTER))
    }

    /// Finds the true names of those paths in the archive of a container that still has them. Several names can be
    /// spoiled alike, and `filter` puts back those of them that were not deleted.
    pub fn spoiled_deletions(&self, archive: impl Read) -> io::Result<Vec<PathBuf>> {
        let (deletions, mut found): (BTreeSet<_>, _) = (self.deletions().collect(), Vec::new());
        for entry in tar::Archive::new(archive).entries()? {
            let path: PathBuf = Path::new("/").join(entry?.path()?).components().collect();
            if path.to_str().is_none() && deletions.contains(&spoiled(&path)) {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// Copies the entries that have changed, byte for byte.
    pub fn filter(&self, archive: impl Read, mut out: impl Write) -> io::Result<()> {
        let headers = RefCell::new(Some(Vec::new()));
        let mut archive = tar::Archive::new(Recorder { inner: archive, record: &headers });
        for entry in archive.entries()? {
            let (mut entry, read) = (entry?, headers.take().unwrap_or_default());
            let path = Path::new("/").join(entry.path()?);
            // Docker's list of changes spoils a name that is not Unicode.
            let is_changed = self.changed.contains(&path) || path.to_str().is_none();
            if !self.is_mounted(&path) && is_changed {
                // What was read begins with the padding of the entry before.
                out.write_all(&read[read.len() % BLOCK..])?;
                let size = io::copy(&mut entry, &mut out)?;
                out.write_all(&[0; BLOCK][..(size.next_multiple_of(BLOCK as u64) - size) as usize])?;
            } else {
                io::copy(&mut entry, &mut io::sink())?;
            }
            headers.replace(Some(Vec::new()));
        }
        out.write_all(&[0; 2 * BLOCK])?;
        out.flush()
    }
}

/// A path as Docker lists it, with a replacement character for each byte that is not UTF-8.
fn spoiled(path: &Path) -> PathBuf {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|chunk| chunk.valid().to_owned() + &"\u{fffd}".repeat(chunk.invalid().len())).collect::<String>().into()
}

/// Keeps what is read, while there is a record. The reader of archives hides the headers that have long names and
/// attributes.
struct Recorder<'a, R> {
    inner: R,
    record: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for Recorder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if let Some(record) = &mut *self.record.borrow_mut() {
            record.extend_from_slice(&buffer[..count]);
        }
        Ok(count)
    }
}

/// An archive that deletes a path, and that then fails. Docker clears the place of an entry before it makes the entry,
/// and this one is a hard link to the path itself, which is gone by then.
pub fn deletion(path: &Path) -> io::Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_entry_type(tar::EntryType::Link);
    header.set_size(0);
    let path = path.strip_prefix("/").unwrap_or(path);
    archive.append_link(&mut header, path, path)?;
    archive.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths<C: FromIterator<PathBuf>>(list: &str) -> C {
        list.split_whitespace().map(|path| format!("/{path}").into()).collect()
    }

    #[test]
    fn only_changes_are_copied_and_no_mount_is_touched() {
        let long = format!("var/{}", "x".repeat(300));
        let changes = Changes {
            changed: paths(&format!("etc etc/d var var/volume {long}")),
            deleted: paths("gone etc/motd etc/d/default var/volume/old"),
            mounts: paths("etc/hosts var/volume"),
        };
        let mut archive = tar::Builder::new(Vec::new());
        for name in ["bin", "etc/", "etc/d/", "etc/d/kept", "etc/passwd", "var/", "var/volume/", &long, "zoo"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            archive.append_data(&mut header, name, name.as_bytes()).unwrap();
        }
        let mut filtered = Vec::new();
        changes.filter(&archive.into_inner().unwrap()[..], &mut filtered).unwrap();
        let mut filtered = tar::Archive::new(&filtered[..]);
        let contents: Vec<_> = filtered.entries().unwrap().map(|it| io::read_to_string(it.unwrap()).unwrap()).collect();
        assert_eq!(contents, ["etc/", "etc/d/", "var/", &long]);
        assert_eq!(changes.deletions().cloned().collect::<Vec<_>>(), paths::<Vec<_>>("etc/d/default etc/motd gone"));
        assert!(!changes.is_empty());
        assert!(Changes { changed: paths("var var/volume"), deleted: paths(""), ..changes }.is_empty());
    }
}
