//! The port through which the CLI connects a user's terminal or pipes to a container.

use std::pin::Pin;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::Result;
use crate::base::clock::Timestamp;
use crate::model::{ContainerPhase, RuntimeId, Stream};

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
    async fn phase(&self, id: &RuntimeId) -> Result<Option<ContainerPhase>>;

    /// Sets the size of the container's terminal, as rows and then columns.
    async fn resize(&self, id: &RuntimeId, size: [u16; 2]) -> Result<()>;

    /// The time on the clock that dates the container's exit.
    fn now(&self) -> Timestamp {
        Timestamp(SystemTime::now())
    }

    /// Whether output is dropped that has not been read soon after the container's exit.
    fn drops_late_output(&self) -> bool {
        true
    }
}
