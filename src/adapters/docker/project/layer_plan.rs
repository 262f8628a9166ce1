//! Plans the copies that give one container the changes of another, in few calls and without touching a mount.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A folder with more changed entries than this is copied whole, because each call mounts the container anew.
const ENTRIES_MAX: usize = 16;

/// How a path differs from the image. Each folder above a change counts as modified.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Modified,
    Added,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Copies a file, or else the owner and the mode of a folder.
    Itself,
    /// Copies a folder with all that is in it.
    Whole,
    /// Does the same in place of the image's folder, from which something has been deleted.
    Replace,
}

/// What was deleted directly from `/`, or from a folder that has a mount below it, cannot be deleted again.
pub fn plan(changes: &BTreeMap<PathBuf, Change>, mounts: &[PathBuf]) -> Vec<(PathBuf, Step)> {
    let mut entries: BTreeMap<&Path, Vec<(&Path, Change)>> = BTreeMap::new();
    for (path, change) in changes {
        entries.entry(path.parent().unwrap_or(path)).or_default().push((path, *change));
    }
    // Docker spoils a name that is not Unicode, so such a file can be copied only with its folder.
    let is_spoilt = |path: &Path| path.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
    let mut steps = Vec::new();
    let mut pending = entries.remove(Path::new("/")).unwrap_or_default();
    while let Some((path, change)) = pending.pop() {
        if change == Change::Deleted || is_spoilt(path) || mounts.iter().any(|mount| path.starts_with(mount)) {
            continue;
        }
        let inside = entries.remove(path).unwrap_or_default();
        let is_many = inside.len() > ENTRIES_MAX || inside.iter().any(|(entry, _)| is_spoilt(entry));
        let below = changes.range(path.to_owned()..).take_while(|(other, _)| other.starts_with(path));
        let step = if mounts.iter().any(|mount| mount.starts_with(path)) {
            Step::Itself
        } else if inside.iter().any(|(_, change)| *change == Change::Deleted) {
            Step::Replace
        } else if change == Change::Modified && !is_many {
            Step::Itself
        } else if { below }.any(|(_, change)| *change == Change::Deleted) {
            Step::Replace
        } else {
            Step::Whole
        };
        if step == Step::Itself {
            pending.extend(inside);
        }
        steps.push((path.to_owned(), step));
    }
    steps
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Plans changes in the form of `docker diff`.
    fn steps(changes: &str, mounts: &[&str]) -> String {
        let kind = |letter| match letter {
            "C" => Change::Modified,
            "A" => Change::Added,
            _ => Change::Deleted,
        };
        let changes = changes.split_whitespace().tuples().map(|(letter, path)| (path.into(), kind(letter))).collect();
        let planned = plan(&changes, &Vec::from_iter(mounts.iter().map(PathBuf::from)));
        planned.iter().map(|(path, step)| format!("{step:?} {}", path.display())).join(", ")
    }

    #[test]
    fn a_folder_comes_before_its_entries_and_a_mount_is_never_inside_a_copy() {
        assert_eq!(steps("C /var C /var/f A /var/new A /var/new/a", &[]), "Itself /var, Whole /var/new, Itself /var/f");
        assert_eq!(steps("A /a A /a/data A /a/database", &["/a/data"]), "Itself /a, Whole /a/database");
        assert_eq!(
            steps("C /etc D /etc/motd C /etc/d D /etc/d/x D /gone", &["/etc/hosts"]),
            "Itself /etc, Replace /etc/d"
        );
        assert_eq!(steps("C /tmp A /tmp/\u{FFFD}", &[]), "Whole /tmp");
        let many = (0..=ENTRIES_MAX).map(|n| format!("C /lib/{n}")).join(" ");
        assert_eq!(steps(&format!("C /lib {many}"), &[]), "Whole /lib");
        assert_eq!(steps(&format!("C /lib {many} D /lib/0/deep"), &[]), "Replace /lib");
    }
}
