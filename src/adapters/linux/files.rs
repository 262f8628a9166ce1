//! Helpers for listing, replacing and removing files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use tokio::net::UnixListener;

use crate::base::os::SocketPath;
use crate::model::RunId;

/// This path opens the running executable even after an upgrade has replaced its file.
pub const EXECUTABLE: &str = "/proc/self/exe";

/// Tells the running executable from any other build, even one of the same version.
pub fn build_id() -> io::Result<String> {
    let file = fs::metadata(EXECUTABLE)?;
    Ok(format!("{}-{:x}-{:x}", env!("CARGO_PKG_VERSION"), file.size(), file.mtime()))
}

/// Replaces a file with one that only its owner can read. A reader sees the old content or the new, and so does the
/// next boot after a power cut.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_atomically(path, |draft| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft)?;
        file.write_all(content)?;
        file.sync_all()
    })
}

/// Replaces a file with the one that `make` writes and syncs. The draft has a fixed name, so crashes leave at most one.
pub fn replace_atomically(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    ignore_not_found(fs::remove_file(&draft))?;
    make(&draft)?;
    fs::rename(draft, path)?;
    File::open(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?.sync_all()
}

/// Listens on a Unix socket, in the place of any that an earlier process has left.
pub fn listen_at(socket: &Path) -> io::Result<UnixListener> {
    ignore_not_found(fs::remove_file(socket))?;
    UnixListener::bind(SocketPath::to(socket)?.as_path())
}

/// Treats the removal of something that does not exist as a success.
pub fn ignore_not_found(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Lists a directory. One that cannot be read counts as empty.
pub fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// Lists the runs that have an entry in `dir`, named with the run's id between `prefix` and `suffix`.
pub fn runs_in(dir: &Path, prefix: &str, suffix: &str) -> Vec<RunId> {
    let names = entries(dir).map(|entry| entry.file_name());
    names.filter_map(|name| RunId::from_flat(name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?)).collect()
}
