//! Makes the built-in image from the running executable, its loader and its libraries. No registry is involved.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bollard::query_parameters::CreateImageOptions;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::labels::Owner;
use crate::ports::runtime::RuntimeError;
use crate::spec::Image;

/// Still leads to the running executable after an upgrade has replaced its file.
const EXECUTABLE: &str = "/proc/self/exe";
const LIBRARIES: &str = "/usr/local/lib";

pub fn failed(error: io::Error) -> RuntimeError {
    RuntimeError::Refused(format!("cannot make it from this executable: {error}"))
}

/// The tag differs from build to build, so that no agent runs another's code, and from host id to host id, so that
/// each agent may remove its old ones. Images of one build share their one layer.
pub fn reference(owner: &Owner) -> io::Result<String> {
    let (file, version) = (fs::metadata(EXECUTABLE)?, env!("CARGO_PKG_VERSION"));
    Ok(format!("{}:{version}-{:x}-{:x}-{}", Image::BUILTIN, file.size(), file.mtime(), owner.host))
}

/// The request that imports the image, and the archive to send with it.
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
    // Streamed, so that the agent never holds a copy of itself in memory.
    let (writer, reader) = tokio::io::duplex(64 << 10);
    let writer = SyncIoBridge::new(writer);
    let packing = tokio::task::spawn_blocking(move || pack(&files, writer));
    let outcome = futures::stream::once(packing)
        .filter_map(async |packed| packed.unwrap_or_else(|panic| Err(panic.into())).err().map(Err));
    Ok((options, ReaderStream::new(reader).chain(outcome)))
}

/// Each file on the host, with its path in the image.
fn files() -> io::Result<Vec<(PathBuf, PathBuf)>> {
    // This is how `ldd` asks. A static executable runs instead, and prints no path.
    let linked = Command::new(EXECUTABLE).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    let mut files = vec![(EXECUTABLE.into(), "/longshore".into())];
    files.extend(String::from_utf8_lossy(&linked.stdout).lines().filter_map(|line| {
        let (object, _address) = line.trim().rsplit_once(" (")?;
        let (name, path) = object.split_once(" => ").unwrap_or((object, object));
        // The loader's name is an absolute path, which `join` keeps as it is.
        path.starts_with('/').then(|| (path.into(), Path::new(LIBRARIES).join(name)))
    }));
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
