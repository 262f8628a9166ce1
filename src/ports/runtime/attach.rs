//! The port through which the CLI connects a user's terminal or pipes to a container.

use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::{Result, Status};
use crate::model::{RuntimeId, Stream};

/// Attaches to a container's standard streams, as `docker attach` does.
///
/// A client can attach before the container starts. The streams close when it exits, or when its start fails.
#[async_trait]
pub trait Attach: Send + Sync {
    /// Streams everything that the container prints from now on. The container blocks while the stream is not read.
    ///
    /// `is_terminal` must say whether the container has a terminal. If it has, all of its output is [`Stream::Stdout`].
    async fn output(&self, id: &RuntimeId, is_terminal: bool) -> Result<BoxStream<'static, Result<(Stream, Bytes)>>>;

    /// Opens the container's standard input. Shutting the writer down closes that input, unless it is a terminal.
    async fn input(&self, id: &RuntimeId) -> Result<Pin<Box<dyn AsyncWrite + Send>>>;

    /// Returns the container's state, or `None` if it does not exist.
    async fn status(&self, id: &RuntimeId) -> Result<Option<Status>>;

    /// Sets the size of the container's terminal, as rows and then columns.
    async fn resize(&self, id: &RuntimeId, size: [u16; 2]) -> Result<()>;
}
