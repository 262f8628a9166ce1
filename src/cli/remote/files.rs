//! Reads the files that definitions name by relative paths, so that they go to the host with the request.
//!
//! Each gets a path that does not say where it was on this machine. So the same files are the same release, whether
//! they come from a laptop or from CI.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::model::{FileCopy, SentFiles};
use crate::spec::{EnvironmentFile, Name, Problem, Problems, Stack, StoredFile, TaskDefinition, VolumeSource};

pub fn send_files_of_stacks(stacks: &mut [Stack]) -> Result<SentFiles, Problems> {
    let (mut files, mut problems) = (SentFiles::new(), Vec::new());
    for stack in stacks {
        let folder = stack.source.as_ref().map(|source| source.folder.clone()).unwrap_or_default();
        let (owner, file) = (stack.name.clone(), stack.file.clone());
        for (name, task) in stack.tasks_mut() {
            let found = collect(Arc::make_mut(task), &owner, Path::new(&folder), &mut files);
            problems.extend(found.into_iter().map(|why| Problem::new(name.as_str(), why).in_file(file.as_deref())));
        }
    }
    Problems::fail_if_any(problems).map(|()| files)
}

/// `file` is the task's own, as messages name it.
pub fn send_files_of_task(task: &mut TaskDefinition, file: &str) -> Result<SentFiles, Problems> {
    let (mut files, owner) = (SentFiles::new(), task.family.clone());
    let found = collect(task, &owner, &std::env::current_dir().unwrap_or_default(), &mut files);
    Problems::fail_if_any(found.into_iter().map(|why| Problem::new("", why).in_file(Some(file))).collect())
        .map(|()| files)
}

/// Adds the task's files to `files` and gives them their new paths. Returns a message for each that cannot be sent.
fn collect(task: &mut TaskDefinition, owner: &Name, folder: &Path, files: &mut SentFiles) -> Vec<String> {
    let mut add = |path: &mut String| -> Result<String, String> {
        let sent_path = format!("{}{owner}/{}", StoredFile::SENT, relative(Path::new(path), folder));
        if !files.contains_key(&sent_path) {
            let copy = read(Path::new(path)).map_err(|error| format!("{path} cannot be sent to the host: {error}"))?;
            files.insert(sent_path.clone(), copy);
        }
        *path = sent_path;
        Ok(hex::encode(Sha256::digest(&files[path].content)))
    };
    let mut problems = Vec::new();
    let is_read_only: Vec<_> = task.volumes.iter().map(|volume| task.only_reads(&volume.name)).collect();
    for (volume, is_read_only) in task.volumes.iter_mut().zip(is_read_only) {
        let VolumeSource::Beside { path, sha256 } = &mut volume.source else { continue };
        if !is_read_only {
            problems.push(format!(
                "{path} is on this machine, so a task on the host cannot write to it; mount it read-only to have it \
                 sent, or keep the data in a named volume or under an absolute path of the host"
            ));
            continue;
        }
        match add(path) {
            Ok(digest) => *sha256 = Some(digest),
            Err(why) => problems.push(why),
        }
    }
    for file in task.containers.iter_mut().flat_map(|container| &mut container.secrets.environment_files) {
        if let EnvironmentFile::Beside { path, .. } = file {
            problems.extend(add(path).err());
        }
    }
    problems
}

/// The way from `folder` to `path`. The folder has its links resolved, and a path of a Compose file has not.
fn relative(path: &Path, folder: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let from_ancestor =
        |(steps, ancestor)| Some(format!("{}{}", "../".repeat(steps), path.strip_prefix(ancestor).ok()?.display()));
    folder.ancestors().enumerate().find_map(from_ancestor).unwrap_or_default()
}

fn read(path: &Path) -> io::Result<FileCopy> {
    let metadata = fs::metadata(path)?;
    let mut copy =
        FileCopy { content: Vec::new(), uid: metadata.uid(), gid: metadata.gid(), mode: metadata.mode() & 0o7777 };
    if metadata.is_dir() {
        let mut archive = tar::Builder::new(Vec::new());
        append_folder(&mut archive, path, Path::new(""))?;
        (copy.content, copy.mode) = (archive.into_inner()?, copy.mode | FileCopy::FOLDER);
    } else {
        check_size(metadata.len())?;
        copy.content = read_regular(path, &metadata)?;
    }
    check_size(copy.content.len() as u64).map(|()| copy)
}

/// The archive has no times and a fixed order, so that a fresh checkout of the same files is no change.
fn append_folder(archive: &mut tar::Builder<Vec<u8>>, root: &Path, folder: &Path) -> io::Result<()> {
    let entries: Vec<_> = fs::read_dir(root.join(folder))?.try_collect()?;
    for entry in entries.into_iter().sorted_by_key(fs::DirEntry::file_name) {
        let (name, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
        check_size(archive.get_ref().len() as u64 + metadata.len())?;
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&metadata);
        header.set_mtime(0);
        if metadata.is_symlink() {
            archive.append_link(&mut header, &name, fs::read_link(entry.path())?)?;
        } else if metadata.is_dir() {
            archive.append_data(&mut header, &name, io::empty())?;
            append_folder(archive, root, &name)?;
        } else {
            let content = read_regular(&entry.path(), &metadata)?;
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, &name, &content[..])?;
        }
    }
    Ok(())
}

fn read_regular(path: &Path, metadata: &fs::Metadata) -> io::Result<Vec<u8>> {
    if !metadata.is_file() {
        return Err(io::Error::other(format!(
            "{path:?} is no regular file; mount the host's own by its absolute path"
        )));
    }
    fs::read(path)
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > StoredFile::BYTES_MAX {
        let limit = StoredFile::BYTES_MAX >> 20;
        return Err(io::Error::other(format!("it is over {limit} MiB; put it in an image, and add --push-images")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input;

    /// Writes a stack that mounts `source` into a new folder, and collects its files.
    fn send(source: &str, read_only: bool) -> Result<(Stack, SentFiles), Problems> {
        let folder = tempfile::tempdir().unwrap();
        let mount = format!("{{sourceVolume: v, containerPath: /v, readOnly: {read_only}}}");
        let volume = format!("{{name: v, host: {{sourcePath: {source}}}}}");
        let task =
            format!("{{containerDefinitions: [{{name: a, image: a, mountPoints: [{mount}]}}], volumes: [{volume}]}}");
        fs::write(folder.path().join("longshore.yaml"), format!("{{name: shop, services: {{web: {{task: {task}}}}}}}"))
            .unwrap();
        fs::create_dir_all(folder.path().join("site/css")).unwrap();
        fs::write(folder.path().join("site/css/a.css"), "a {}").unwrap();
        fs::write(folder.path().join("large"), vec![0; StoredFile::BYTES_MAX as usize + 1]).unwrap();
        let mut stacks = [input::stack(folder.path()).unwrap().value];
        let files = send_files_of_stacks(&mut stacks)?;
        let [stack] = stacks;
        Ok((stack, files))
    }

    #[test]
    fn two_checkouts_of_the_same_files_are_the_same_request() {
        for source in ["site", "site/css/a.css"] {
            let [(one, its_files), (other, other_files)] = [(), ()].map(|()| send(source, true).unwrap());
            assert_eq!(Vec::from_iter(its_files.keys()), [&format!("sent:shop/{source}")]);
            assert_eq!((one.services, its_files), (other.services, other_files));
        }
    }

    #[test]
    fn what_cannot_be_sent_is_refused_and_a_path_of_the_host_is_left_alone() {
        assert!(send("site", false).unwrap_err().to_string().contains("mount it read-only"));
        for source in ["large", "."] {
            assert!(send(source, true).unwrap_err().to_string().contains("over 4 MiB"));
        }
        assert!(send("/srv/data", false).unwrap().1.is_empty());
    }
}
