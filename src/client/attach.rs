//! Implements [`Attach`] through the agent, for a client that cannot reach the host's Docker.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::io::AsyncWrite;
use tokio_util::codec::FramedRead;

use super::Client;
use super::error::ClientError;
use super::transport::Transport;
use crate::base::clock::Timestamp;
use crate::model::api_v1::{
    ContainerResponse, EXEC_PROTOCOL, Frame, FrameCodec, INPUT_PROTOCOL, OutputRequest, ResizeRequest,
};
use crate::model::{ContainerPhase, RuntimeId, Stream};
use crate::ports::runtime::{Attach, Result, RuntimeError};

struct ThroughAgent {
    transport: Transport,
    /// The host's time in its last answer, and when that was asked for. The two machines' clocks can differ.
    host_time: Mutex<Option<(Timestamp, Instant)>>,
}

impl Client {
    pub fn attacher(&self) -> Arc<dyn Attach> {
        Arc::new(ThroughAgent { transport: self.transport.clone(), host_time: Mutex::default() })
    }
}

fn unavailable(error: impl ToString) -> RuntimeError {
    RuntimeError::Unavailable(error.to_string())
}

#[async_trait]
impl Attach for ThroughAgent {
    async fn output(&self, id: &RuntimeId, terminal: bool) -> Result<BoxStream<'static, Result<(Stream, Bytes)>>> {
        let route = format!("containers/{id}/output");
        let connection = self.transport.upgrade(&route, EXEC_PROTOCOL, &OutputRequest { terminal }).await;
        let frames = FramedRead::new(connection.map_err(unavailable)?, FrameCodec::default());
        let chunks =
            stream::try_unfold(frames, async |mut frames| match frames.try_next().await.map_err(unavailable)? {
                Some(Frame::Output(stream, bytes)) => Ok(Some(((stream, bytes), frames))),
                Some(Frame::Exit(_)) => Ok(None),
                Some(Frame::Failed(why)) => Err(unavailable(why)),
                _ => Err(unavailable(ClientError::lost("it has closed the connection"))),
            });
        Ok(chunks.boxed())
    }

    async fn input(&self, id: &RuntimeId) -> Result<Pin<Box<dyn AsyncWrite + Send>>> {
        let connection = self.transport.upgrade(&format!("containers/{id}/input"), INPUT_PROTOCOL, &()).await;
        Ok(Box::pin(connection.map_err(unavailable)?))
    }

    async fn phase(&self, id: &RuntimeId) -> Result<Option<ContainerPhase>> {
        let asked_at = Instant::now();
        let answer = self.transport.get(&format!("containers/{id}"), ()).await;
        let ContainerResponse { phase, now } = answer.map_err(unavailable)?;
        *self.host_time.lock().unwrap_or_else(PoisonError::into_inner) = Some((now, asked_at));
        Ok(phase)
    }

    async fn resize(&self, id: &RuntimeId, [rows, columns]: [u16; 2]) -> Result<()> {
        self.transport
            .post(&format!("containers/{id}/resize"), &ResizeRequest { rows, columns })
            .await
            .map_err(unavailable)
    }

    /// This is never earlier than the host's clock, so an exit that has happened does not seem to be in the future.
    fn now(&self) -> Timestamp {
        match *self.host_time.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((time, asked_at)) => Timestamp(time.0 + asked_at.elapsed()),
            None => Timestamp(SystemTime::now()),
        }
    }

    fn drops_late_output(&self) -> bool {
        false
    }
}
