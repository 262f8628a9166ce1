//! Attaches to the input and output of a container.

pub(super) mod frames;
pub(super) mod http;

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::query_parameters::ResizeContainerTTYOptions;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::AsyncWrite;
use tokio_util::codec::FramedRead;

use self::frames::Frames;
use super::error::{Failure, QUICK, SLOW, within};
use super::{Docker, lenient, observe};
use crate::model::RuntimeId;
use crate::ports::runtime::{Attach, Result, Status, Stream};

/// Docker ends a terminal's input at a sequence of keys, and has no way to have none. Its default begins with Ctrl-P,
/// which shells use. This one is Ctrl-^ and Ctrl-_, twice.
const DETACH_KEYS: &str = "ctrl-%5E,ctrl-_,ctrl-%5E,ctrl-_";

struct Attacher {
    address: String,
}

impl Docker {
    /// For a client, which is told the address by the agent.
    pub fn attacher(address: String) -> Arc<dyn Attach> {
        Arc::new(Attacher { address })
    }
}

impl Attacher {
    fn client(&self) -> Result<bollard::Docker, Failure> {
        Ok(bollard::Docker::connect_with_host(&self.address).map_err(Failure::Client)?.with_timeout(SLOW))
    }
}

#[async_trait]
impl Attach for Attacher {
    async fn output(&self, id: &RuntimeId, is_terminal: bool) -> Result<BoxStream<'static, Result<(Stream, Bytes)>>> {
        let path = format!("/containers/{id}/attach?stream=1&stdout=1&stderr=1");
        let frames = if is_terminal { Frames::Terminal } else { Frames::Multiplexed };
        let connection = http::upgrade(&self.address, &path).await?;
        Ok(FramedRead::with_capacity(connection, frames, 64 << 10).map_err(http::unavailable).boxed())
    }

    /// It has a connection of its own. Docker resets one on which input is left unread, and output would go with it.
    async fn input(&self, id: &RuntimeId) -> Result<Pin<Box<dyn AsyncWrite + Send>>> {
        let path = format!("/containers/{id}/attach?stream=1&stdin=1&detachKeys={DETACH_KEYS}");
        Ok(Box::pin(http::upgrade(&self.address, &path).await?))
    }

    async fn status(&self, id: &RuntimeId) -> Result<Option<Status>> {
        match lenient::inspection(within(SLOW, self.client()?.inspect_container(id.as_str(), None)).await) {
            Err(failure) if failure.status() == Some(404) => Ok(None),
            answer => observe::status(answer?).map(Some),
        }
    }

    async fn resize(&self, id: &RuntimeId, [rows, columns]: [u16; 2]) -> Result<()> {
        let size = ResizeContainerTTYOptions { h: rows.into(), w: columns.into() };
        Ok(within(QUICK, self.client()?.resize_container_tty(id.as_str(), size)).await?)
    }
}
