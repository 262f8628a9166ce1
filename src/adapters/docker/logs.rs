//! Reads a container's output.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio_util::codec::FramedRead;

use super::attach::frames::Frames;
use super::attach::http;
use super::inspector::Inspector;
use super::log_resume::with_the_rest;
use super::observe;
use crate::base::clock::Timestamp;
use crate::model::RuntimeId;
use crate::ports::runtime::{LogOptions, Output, Result, RuntimeError, Stream};

type Pieces = BoxStream<'static, Result<Output>>;

#[derive(Clone)]
pub struct Logs {
    inspector: Inspector,
    /// The containers of a task share one router, so one at a time has a stand-in.
    stand_in_turn: Arc<Mutex<()>>,
}

impl Logs {
    pub fn new(inspector: Inspector) -> Logs {
        Logs { inspector, stand_in_turn: Arc::default() }
    }

    /// A stream that follows a container can end without the lines that came just before the exit. So it is followed by
    /// a plain reading of what it missed.
    pub fn read(&self, id: &RuntimeId, reading: LogOptions) -> Pieces {
        if !reading.follow {
            return self.read_once(id, reading);
        }
        let left_out = reading.tail.map(|_| Timestamp(SystemTime::now()));
        let followed = self.read_once(id, reading);
        let (logs, id) = (self.clone(), id.clone());
        let rest = move |since| {
            logs.read_once(
                &id,
                LogOptions { tail: None, follow: false, after: reading.after.max(Some(since)), ..reading },
            )
        };
        with_the_rest(followed, left_out, rest).boxed()
    }

    fn read_once(&self, id: &RuntimeId, reading: LogOptions) -> Pieces {
        let (logs, id) = (self.clone(), id.clone());
        let opened = async move {
            let (first, rest) = match logs.open(&id, reading).await {
                (Some(Err(error)), _) => logs.retry(&id, reading, error).await,
                opened => opened,
            };
            stream::iter(first).chain(rest)
        };
        opened.flatten_stream().boxed()
    }

    /// Docker keeps a copy of what it sends to a collector, yet shows it only while it can connect to that.
    async fn retry(
        &self,
        id: &RuntimeId,
        reading: LogOptions,
        error: RuntimeError,
    ) -> (Option<Result<Output>>, Pieces) {
        let found = self.inspector.by_handle(id.as_str()).await.ok().flatten();
        let owner = found.as_ref().and_then(observe::owner);
        let routed = owner.filter(|(assignment, index)| assignment.task.member(*index).routed_logs().is_some());
        if let Some((assignment, _)) = routed.filter(|_| error.to_string().contains("dial unix")) {
            let _turn = self.stand_in_turn.lock().await;
            if let Ok(_stand_in) = self.inspector.scratch.stand_in(&assignment.run) {
                return self.open(id, reading).await;
            }
        }
        (Some(Err(self.inspector.veiled(id, error).await)), stream::empty().boxed())
    }

    async fn open(&self, id: &RuntimeId, reading: LogOptions) -> (Option<Result<Output>>, Pieces) {
        match self.request(id, reading).await {
            Ok(pieces) => pieces.into_future().await,
            Err(error) => (Some(Err(error)), stream::empty().boxed()),
        }
    }

    async fn request(&self, id: &RuntimeId, LogOptions { tail, follow, after, before }: LogOptions) -> Result<Pieces> {
        let config = self.inspector.by_handle(id.as_str()).await?.and_then(|found| found.config);
        let is_terminal = config.is_some_and(|config| config.tty == Some(true));
        let frames = if is_terminal { Frames::TerminalLog { searched: 0 } } else { Frames::Multiplexed };
        // Docker is asked for whole seconds around the span. To it, 0 is no limit.
        let seconds = |at: Timestamp| at.since(Timestamp(UNIX_EPOCH)).as_secs();
        let (since, until) = (after.map_or(0, seconds), before.map_or(0, |at| seconds(at) + 1));
        let tail = tail.map_or_else(|| "all".to_owned(), |lines| lines.to_string());
        let query = format!("stdout=1&stderr=1&timestamps=1&follow={follow}&tail={tail}&since={since}&until={until}");
        let body = http::get(self.inspector.client.address(), &format!("/containers/{id}/logs?{query}")).await?;
        let pieces = FramedRead::new(body, frames).map_err(http::unavailable);
        let is_wanted = move |at| Some(at) > after && before.is_none_or(|before| at < before);
        let pieces = pieces.map_ok(|(stream, entry)| output(stream, &entry));
        Ok(pieces.try_filter(move |piece| std::future::ready(piece.at.is_none_or(is_wanted))).boxed())
    }
}

/// An entry of the log begins with its timestamp and a space.
fn output(stream: Stream, entry: &[u8]) -> Output {
    let stamped = entry.iter().position(|byte| *byte == b' ').and_then(|space| {
        let at = str::from_utf8(&entry[..space]).ok()?.parse::<jiff::Timestamp>().ok()?;
        Some((Some(Timestamp(SystemTime::try_from(at).ok()?)), &entry[space + 1..]))
    });
    let (at, content) = stamped.unwrap_or((None, entry));
    Output { stream, text: content.to_vec().into(), at }
}
