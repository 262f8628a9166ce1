//! The port through which the API runs a user's command in a running container.

use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::Result;
use crate::model::{ExecCommand, RuntimeId, Stream};

/// Runs commands in running containers, as `docker exec` does.
#[async_trait]
pub trait Exec: Send + Sync {
    /// Starts the command, and attaches to its input and output.
    async fn exec(&self, container: &RuntimeId, command: ExecCommand) -> Result<ExecSession>;

    /// Sets the rows and columns of the session's terminal. A failure is ignored, as the command may just have ended.
    async fn resize(&self, session_id: &str, size: [u16; 2]);

    /// Waits for the exit code of a session whose output has ended.
    async fn exit_code(&self, session_id: &str) -> Result<i32>;
}

/// A command that has been started.
pub struct ExecSession {
    /// The id that [`Exec::resize`] and [`Exec::exit_code`] take.
    pub id: String,
    /// Shutting this down closes the command's standard input.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, Result<(Stream, Bytes)>>,
}
