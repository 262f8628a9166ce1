//! Reads a secret on this host, from a file or from the output of the secrets command.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::SIZE_MAX;
use crate::spec::Locator;

#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is over the limit of {} MiB", SIZE_MAX >> 20)]
    TooLarge,
    #[error("{0}; run it by hand to see why")]
    Exited(ExitStatus),
}

impl LocalError {
    pub fn is_not_found(&self) -> bool {
        let LocalError::Io(error) = self else { return false };
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    }
}

pub async fn read_file(path: &Path) -> Result<Vec<u8>, LocalError> {
    // The type is checked first, because opening a pipe would hang.
    if !tokio::fs::metadata(path).await?.is_file() {
        return Err(LocalError::NotAFile);
    }
    read_limited(tokio::fs::File::open(path).await?).await
}

/// Runs the secrets command with the reference as its last argument, and returns its standard output.
pub async fn run_command(program: &str, arguments: &[String], locator: &Locator<'_>) -> Result<Vec<u8>, LocalError> {
    let reference = match (locator.version_stage, locator.version_id) {
        (None, None) => locator.id.to_owned(),
        (stage, id) => format!("{}::{}:{}", locator.id, stage.unwrap_or_default(), id.unwrap_or_default()),
    };
    output_of(Command::new(program).args(arguments).arg(reference)).await
}

/// Returns a command's standard output. Its standard error is discarded, because that may contain the secret.
pub async fn output_of(command: &mut Command) -> Result<Vec<u8>, LocalError> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let value = read_limited(child.stdout.take().expect("stdout is piped")).await?;
    let status = child.wait().await?;
    if !status.success() {
        return Err(LocalError::Exited(status));
    }
    Ok(value)
}

async fn read_limited(reader: impl AsyncRead + Unpin) -> Result<Vec<u8>, LocalError> {
    let mut bytes = Vec::new();
    if reader.take(SIZE_MAX as u64 + 1).read_to_end(&mut bytes).await? > SIZE_MAX {
        return Err(LocalError::TooLarge);
    }
    Ok(bytes)
}
