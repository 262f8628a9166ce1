//! Implements [`Attach`], which connects the CLI to the input and output of a container.

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::query_parameters::ResizeContainerTTYOptions;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::AsyncWrite;
use tokio_util::codec::FramedRead;

use super::error::{CallError, with_timeout};
use super::frames::Frames;
use super::{Docker, lenient, observe, raw_http};
use crate::model::{ContainerPhase, RuntimeId};
use crate::ports::runtime::{Attach, READ_TIMEOUT, Result, Status, Stream, WRITE_TIMEOUT};

/// Docker detaches from a terminal when it sees a certain sequence of keys, and this cannot be turned off. The default
/// sequence begins with Ctrl-P, which shells use. This one is unlikely to be typed: Ctrl-^ and Ctrl-_, twice.
const DETACH_KEYS: &str = "ctrl-%5E,ctrl-_,ctrl-%5E,ctrl-_";

struct Attacher {
    address: String,
}

impl Docker {
    /// Returns the attach port for the Docker at `address`. The CLI gets that address from the agent.
    pub fn attacher(address: String) -> Arc<dyn Attach> {
        Arc::new(Attacher { address })
    }
}

impl Attacher {
    fn client(&self) -> Result<bollard::Docker, CallError> {
        Ok(bollard::Docker::connect_with_host(&self.address).map_err(CallError::Client)?.with_timeout(WRITE_TIMEOUT))
    }
}

#[async_trait]
impl Attach for Attacher {
    async fn output(&self, id: &RuntimeId, is_terminal: bool) -> Result<BoxStream<'static, Result<(Stream, Bytes)>>> {
        let path = format!("/containers/{id}/attach?stream=1&stdout=1&stderr=1");
        let frames = if is_terminal { Frames::Terminal } else { Frames::Multiplexed };
        let connection = raw_http::upgrade(&self.address, &path).await?;
        Ok(FramedRead::with_capacity(connection, frames, 64 << 10).map_err(raw_http::unavailable).boxed())
    }

    /// Input has its own connection. Docker resets a connection on which input is left unread, and output on the same
    /// connection would be lost.
    async fn input(&self, id: &RuntimeId) -> Result<Pin<Box<dyn AsyncWrite + Send>>> {
        let path = format!("/containers/{id}/attach?stream=1&stdin=1&detachKeys={DETACH_KEYS}");
        Ok(Box::pin(raw_http::upgrade(&self.address, &path).await?))
    }

    async fn phase(&self, id: &RuntimeId) -> Result<Option<ContainerPhase>> {
        match lenient::inspection(
            with_timeout(WRITE_TIMEOUT, self.client()?.inspect_container(id.as_str(), None)).await,
        ) {
            Err(error) if error.status() == Some(404) => Ok(None),
            result => Ok(Some(match observe::status(result?)? {
                Status::Created { .. } => ContainerPhase::Created,
                Status::Running(_) => ContainerPhase::Running,
                Status::Exited { at, .. } => ContainerPhase::Exited { at },
            })),
        }
    }

    async fn resize(&self, id: &RuntimeId, [rows, columns]: [u16; 2]) -> Result<()> {
        let size = ResizeContainerTTYOptions { h: rows.into(), w: columns.into() };
        Ok(with_timeout(READ_TIMEOUT, self.client()?.resize_container_tty(id.as_str(), size)).await?)
    }
}
