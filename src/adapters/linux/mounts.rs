//! The mount table, and the few things that the agent itself does to mounts and their folders.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::mount::{MountPropagationFlags, UnmountFlags};

use crate::ports::host::Mount;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Entry {
    id: u64,
    parent: u64,
    device: Vec<u8>,
    /// What is mounted, as a path within its file system.
    root: PathBuf,
    path: PathBuf,
}

/// Unlike `stat`, reading this cannot hang on a dead server, and it shows a bind within one file system.
fn table() -> io::Result<Vec<Entry>> {
    table_of("self")
}

fn table_of(process: &str) -> io::Result<Vec<Entry>> {
    let entry = |line: &[u8]| {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let number = |index: usize| str::from_utf8(fields.get(index)?).ok()?.parse().ok();
        let (device, root, path) = (fields.get(2)?.to_vec(), unescaped(fields.get(3)?), unescaped(fields.get(4)?));
        Some(Entry { id: number(0)?, parent: number(1)?, device, root, path })
    };
    Ok(fs::read(format!("/proc/{process}/mountinfo"))?.split(|byte| *byte == b'\n').filter_map(entry).collect())
}

/// The kernel writes a space as `\040`, and likewise a tab, a newline and a backslash.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (octal, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(str::from_utf8(octal).ok().and_then(|octal| u8::from_str_radix(octal, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Whether the path leads to a mount. One that is listed may be hidden by a later mount on a folder above it.
fn leads_to_mount(table: &[Entry], path: &Path) -> bool {
    let on_the_way = |entry: &&Entry| path.starts_with(&entry.path);
    let root = table.iter().find(|entry| {
        entry.path == Path::new("/") && !table.iter().any(|other| other.id == entry.parent && other.id != entry.id)
    });
    let next = |at: &&Entry| {
        let children = table.iter().filter(on_the_way).filter(|child| child.parent == at.id && child.id != at.id);
        children.min_by_key(|child| child.path.as_os_str().len())
    };
    std::iter::successors(root, next).last().is_some_and(|last| last.path == path)
}

pub fn is_mounted(path: &Path) -> io::Result<bool> {
    Ok(leads_to_mount(&table()?, path))
}

/// The agent's own path to the file that is bound at `path` for another process.
pub fn source(pid: u32, path: &Path) -> io::Result<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
    let bound = identity(Path::new(&format!("/proc/{pid}/root{}", path.display())))?;
    let status_unknown = || io::Error::other("the agent does not see Docker's own file");
    let bind = table_of(&pid.to_string())?.into_iter().rfind(|entry| entry.path == path).ok_or_else(status_unknown)?;
    let own = table()?.into_iter().filter(|own| own.device == bind.device);
    let mut ways = own.filter_map(|own| Some(own.path.join(bind.root.strip_prefix(&own.root).ok()?)));
    ways.find(|way| identity(way).is_ok_and(|found| found == bound)).ok_or_else(status_unknown)
}

pub async fn examine(path: &Path) -> Mount {
    match is_mounted(path) {
        Ok(true) => {}
        Ok(false) => return Mount::Absent,
        Err(_) => return Mount::Silent,
    }
    // The kernel may answer a `stat` from its cache, and passes this one on.
    let path = path.to_owned();
    match tokio::time::timeout(ANSWER_TIMEOUT, tokio::task::spawn_blocking(move || rustix::fs::statfs(&path))).await {
        // A FUSE mount may be closed to all but its owner, and has then answered too.
        Ok(Ok(Ok(_) | Err(rustix::io::Errno::ACCESS))) => Mount::Answers,
        Ok(Ok(Err(_))) => Mount::Dead,
        _ => Mount::Silent,
    }
}

/// Makes `root` a shared mount, so that what a driver mounts under it shows on the host. A second bind would hide every
/// mount that is there.
pub fn share(root: &Path) -> io::Result<()> {
    fs::create_dir_all(root)?;
    if !is_mounted(root)? {
        rustix::mount::mount_bind(root, root)?;
        // In a peer group with its parent, each mount under it would appear twice.
        rustix::mount::mount_change(root, MountPropagationFlags::PRIVATE)?;
    }
    Ok(rustix::mount::mount_change(root, MountPropagationFlags::SHARED | MountPropagationFlags::REC)?)
}

/// The kernel refuses while anything is mounted under it.
pub fn unshare(root: &Path) -> io::Result<()> {
    if is_mounted(root)? { Ok(rustix::mount::unmount(root, UnmountFlags::NOFOLLOW)?) } else { Ok(()) }
}

/// Removes a staging folder or a target, and the folders around it up to `root`, as far as they are empty. Nothing here
/// is recursive, so no mistake can reach a volume's data.
pub fn clear(path: &Path, root: &Path) -> io::Result<()> {
    if let Some(entry) = table()?.into_iter().find(|entry| entry.path.starts_with(path)) {
        return Err(io::Error::other(format!(
            "its driver says that it is done, but {:?} is still mounted",
            entry.path
        )));
    }
    // A driver may have removed them, or left files of its own.
    path.ancestors()
        .take_while(|folder| folder.parent() != Some(root) && *folder != root)
        .for_each(|folder| drop(fs::remove_dir(folder)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_is_listed_but_hidden_does_not_count() {
        let entry = |id, parent, path: &str| Entry { id, parent, path: unescaped(path.as_bytes()), ..Entry::default() };
        let mut table = vec![entry(1, 0, "/"), entry(2, 1, r"/my\040state"), entry(3, 2, r"/my\040state/a/target")];
        let target = Path::new("/my state/a/target");
        assert!(leads_to_mount(&table, target) && !leads_to_mount(&table, Path::new("/my state/a")));
        table.push(entry(4, 2, r"/my\040state"));
        assert!(!leads_to_mount(&table, target));
    }
}
