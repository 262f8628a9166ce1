//! Reads the mount table, and manages the mount root and the mount points of CSI volumes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags};

use crate::ports::host::MountState;

const STATFS_TIMEOUT: Duration = Duration::from_secs(5);

/// One line of `/proc/PID/mountinfo`.
#[derive(Default)]
struct Entry {
    id: u64,
    parent: u64,
    device: Vec<u8>,
    /// The directory or file that is mounted, as a path within its file system.
    root: PathBuf,
    /// The mount point.
    path: PathBuf,
}

impl Entry {
    fn parse(line: &[u8]) -> Option<Entry> {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let [id, parent, device, root, path, ..] = fields[..] else { return None };
        let number = |field| str::from_utf8(field).ok()?.parse().ok();
        Some(Entry {
            id: number(id)?,
            parent: number(parent)?,
            device: device.to_vec(),
            root: unescape(root),
            path: unescape(path),
        })
    }
}

/// Reads the mount table of `process`, which is a pid or `self`. Unlike `stat`, this cannot hang on a dead file server,
/// and it shows a bind mount within one file system.
fn read_table(process: &str) -> io::Result<Vec<Entry>> {
    let mountinfo = fs::read(format!("/proc/{process}/mountinfo"))?;
    Ok(mountinfo.split(|byte| *byte == b'\n').filter_map(Entry::parse).collect())
}

/// Decodes octal escapes. The kernel writes a space as `\040`, and likewise a tab, a newline and a backslash.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (octal, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(str::from_utf8(octal).ok().and_then(|octal| u8::from_str_radix(octal, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Whether a lookup of `path` ends at a mount point. A mount can be in the table and yet be hidden by a later mount on
/// a directory above it, so this descends the tree of mounts as the kernel does.
fn is_visible_mount(table: &[Entry], path: &Path) -> bool {
    let has_parent = |entry: &Entry| table.iter().any(|other| other.id == entry.parent && other.id != entry.id);
    let Some(mut current) = table.iter().find(|entry| entry.path == Path::new("/") && !has_parent(entry)) else {
        return false;
    };
    loop {
        let children = table.iter().filter(|child| child.parent == current.id && child.id != current.id);
        let on_path = children.filter(|child| path.starts_with(&child.path));
        match on_path.min_by_key(|child| child.path.as_os_str().len()) {
            Some(child) => current = child,
            None => return current.path == path,
        }
    }
}

/// Whether `path`, which must have no symbolic links in it, is a mount point.
pub fn is_mounted(path: &Path) -> io::Result<bool> {
    Ok(is_visible_mount(&read_table("self")?, path))
}

/// Finds the file that is bind-mounted at `path` for the process `pid`, and returns the agent's own path to it.
pub fn bind_source(pid: u32, path: &Path) -> io::Result<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
    let wanted = identity(Path::new(&format!("/proc/{pid}/root{}", path.display())))?;
    let not_found = || io::Error::other("the agent does not see Docker's own file");
    let bind = read_table(&pid.to_string())?.into_iter().rfind(|entry| entry.path == path).ok_or_else(not_found)?;
    for mount in read_table("self")? {
        if mount.device == bind.device
            && let Ok(relative) = bind.root.strip_prefix(&mount.root)
            && identity(&mount.path.join(relative)).is_ok_and(|found| found == wanted)
        {
            return Ok(mount.path.join(relative));
        }
    }
    Err(not_found())
}

/// Checks whether `path` is mounted and its file system responds.
pub async fn check(path: &Path) -> MountState {
    match is_mounted(path) {
        Ok(true) => {}
        Ok(false) => return MountState::NotMounted,
        Err(_) => return MountState::Unresponsive,
    }
    // The kernel may answer a `stat` from its cache, but it passes a `statfs` on to the file system.
    let path = path.to_owned();
    let statfs = tokio::task::spawn_blocking(move || rustix::fs::statfs(&path));
    let Ok(Ok(result)) = tokio::time::timeout(STATFS_TIMEOUT, statfs).await else { return MountState::Unresponsive };
    match result {
        // A working FUSE mount may deny access to everyone but its owner.
        Ok(_) | Err(Errno::ACCESS) => MountState::Healthy,
        Err(_) => MountState::Broken,
    }
}

/// Makes `root` a shared mount, so that what a driver mounts under it propagates to the host.
pub fn make_shared_root(root: &Path) -> io::Result<()> {
    fs::create_dir_all(root)?;
    // A second bind mount would hide every mount under the first.
    if !is_mounted(root)? {
        rustix::mount::mount_bind(root, root)?;
        // If the root stayed in its parent's peer group, each mount under it would appear twice.
        rustix::mount::mount_change(root, MountPropagationFlags::PRIVATE)?;
    }
    Ok(rustix::mount::mount_change(root, MountPropagationFlags::SHARED | MountPropagationFlags::REC)?)
}

/// Undoes [`make_shared_root`]. The kernel refuses while anything is mounted under `root`.
pub fn unmount_root(root: &Path) -> io::Result<()> {
    if is_mounted(root)? {
        rustix::mount::unmount(root, UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}

/// Removes a staging path or a target path, and its empty parents below the plugin's directory in `root`. No removal is
/// recursive, so a mistake cannot delete a volume's data.
pub fn remove_mount_point(path: &Path, root: &Path) -> io::Result<()> {
    if let Some(entry) = read_table("self")?.into_iter().find(|entry| entry.path.starts_with(path)) {
        let message = format!("its driver says that it is done, but {:?} is still mounted", entry.path);
        return Err(io::Error::other(message));
    }
    for dir in path.ancestors().take_while(|dir| dir.parent() != Some(root) && *dir != root) {
        // A driver may have removed the directory already, or have left its own files in it.
        let _ = fs::remove_dir(dir);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_is_listed_but_hidden_does_not_count() {
        let entry = |id, parent, path: &str| Entry { id, parent, path: unescape(path.as_bytes()), ..Entry::default() };
        let mut table = vec![entry(1, 0, "/"), entry(2, 1, r"/my\040state"), entry(3, 2, r"/my\040state/a/target")];
        let target = Path::new("/my state/a/target");
        assert!(is_visible_mount(&table, target) && !is_visible_mount(&table, Path::new("/my state/a")));
        table.push(entry(4, 2, r"/my\040state"));
        assert!(!is_visible_mount(&table, target));
    }
}
