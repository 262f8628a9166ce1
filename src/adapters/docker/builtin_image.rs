//! Builds the built-in image from the running executable, its dynamic loader and its libraries, without a registry.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bollard::query_parameters::CreateImageOptions;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use rustix::fs::{AtFlags, CWD};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::labels::Owner;
use crate::adapters::linux::{EXECUTABLE, build_id, ignore_not_found};
use crate::ports::runtime::RuntimeError;
use crate::spec::Image;

/// The executable's path in the image.
pub const PATH_IN_IMAGE: &str = "/longshore";
/// The directory in the image that holds the libraries.
const LIBRARIES: &str = "/usr/local/lib";

/// Describes a failure to build the image.
pub fn runtime_error(error: io::Error) -> RuntimeError {
    RuntimeError::Refused(format!("cannot make it from this executable: {error}"))
}

/// Returns the image's name and tag.
///
/// The tag differs between builds, so that no agent runs another's code. It also differs between host ids, so that each
/// agent can remove its own old images. The images of one build share their only layer.
pub fn reference(owner: &Owner) -> io::Result<String> {
    Ok(format!("{}:{}-{}", Image::BUILTIN, build_id()?, owner.host))
}

/// Links the running executable into the state directory, and returns the link. A system daemon mounts it over the
/// image's copy, and so shares the pages of its code with the agent and the other daemon.
///
/// A link is the very file that runs, whatever has replaced it at its path. It cannot be made across file systems.
pub fn link_executable(state_dir: &Path) -> io::Result<PathBuf> {
    let link = state_dir.join("executable");
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    if fs::metadata(&link).map(identity).ok() != Some(identity(fs::metadata(EXECUTABLE)?)) {
        // A daemon that has been created may be about to start, so the link is replaced in one step.
        let draft = link.with_extension("new");
        ignore_not_found(fs::remove_file(&draft))?;
        rustix::fs::linkat(CWD, EXECUTABLE, CWD, &draft, AtFlags::SYMLINK_FOLLOW)?;
        fs::rename(draft, &link)?;
    }
    Ok(link)
}

/// Returns the request that imports the image, and the archive to send with it.
pub async fn import(owner: &Owner) -> io::Result<(CreateImageOptions, impl Stream<Item = io::Result<Bytes>> + use<>)> {
    let files = tokio::task::spawn_blocking(files).await??;
    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(reference(owner)?),
        changes: vec![
            r#"ENTRYPOINT ["/longshore", "builtin"]"#.to_owned(),
            format!("ENV LD_LIBRARY_PATH={LIBRARIES}"),
            format!("LABEL {}", owner.label()),
        ],
        ..Default::default()
    };
    // The archive is streamed, so that the agent never holds a copy of itself in memory.
    let (writer, reader) = tokio::io::duplex(64 << 10);
    let writer = SyncIoBridge::new(writer);
    let packing = tokio::task::spawn_blocking(move || pack(&files, writer));
    // If packing fails, the stream ends with that error, so that Docker does not import a truncated archive.
    let packing_error = futures::stream::once(packing).filter_map(async |joined| match joined {
        Ok(Ok(())) => None,
        Ok(Err(error)) => Some(Err(error)),
        Err(panic) => Some(Err(io::Error::from(panic))),
    });
    Ok((options, ReaderStream::new(reader).chain(packing_error)))
}

/// Lists the image's files, each as its path on the host and its path in the image.
fn files() -> io::Result<Vec<(PathBuf, PathBuf)>> {
    // This variable makes the loader list the libraries, as `ldd` does. A static executable ignores it and prints its
    // version, which has no path in it.
    let linked = Command::new(EXECUTABLE).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    let mut files = vec![(EXECUTABLE.into(), PATH_IN_IMAGE.into())];
    for line in String::from_utf8_lossy(&linked.stdout).lines() {
        let Some((object, _address)) = line.trim().rsplit_once(" (") else { continue };
        let (name, path) = object.split_once(" => ").unwrap_or((object, object));
        if path.starts_with('/') {
            // The loader's name is an absolute path, which `join` keeps as it is.
            files.push((path.into(), Path::new(LIBRARIES).join(name)));
        }
    }
    Ok(files)
}

fn pack(files: &[(PathBuf, PathBuf)], out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    for (source, target) in files {
        let file = File::open(source)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(file.metadata()?.len());
        header.set_mode(0o755);
        archive.append_data(&mut header, target.strip_prefix("/").unwrap_or(target), file)?;
    }
    archive.finish()
}
