//! Reads a container's output.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bollard::container::LogOutput;
use bollard::query_parameters::LogsOptions;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use super::error::Failure;
use super::inspector::Inspector;
use super::observe;
use super::sequel::with_the_rest;
use crate::clock::Timestamp;
use crate::protocol::RuntimeId;
use crate::runtime::{Output, Reading, Result, RuntimeError, Stream};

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
    pub fn read(&self, id: &RuntimeId, reading: Reading) -> Pieces {
        if !reading.follow {
            return self.read_once(id, reading);
        }
        let left_out = reading.tail.map(|_| Timestamp(SystemTime::now()));
        let followed = self.read_once(id, Reading { after: reading.after.or(Some(Timestamp(UNIX_EPOCH))), ..reading });
        let (logs, id) = (self.clone(), id.clone());
        let whole = with_the_rest(followed, left_out, move |since| {
            logs.read_once(&id, Reading { tail: None, follow: false, after: reading.after.max(Some(since)) })
        });
        whole.map_ok(move |piece| Output { at: piece.at.filter(|_| reading.after.is_some()), ..piece }).boxed()
    }

    fn read_once(&self, id: &RuntimeId, reading: Reading) -> Pieces {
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
    async fn retry(&self, id: &RuntimeId, reading: Reading, error: RuntimeError) -> (Option<Result<Output>>, Pieces) {
        let found = self.inspector.by_handle(id.as_str()).await.ok().flatten();
        let owner = found.as_ref().and_then(observe::owner);
        let routed = owner.filter(|(order, index)| order.task.member(*index).routed_logs().is_some());
        if let Some((order, _)) = routed.filter(|_| error.to_string().contains("dial unix")) {
            let _turn = self.stand_in_turn.lock().await;
            if let Ok(_stand_in) = self.inspector.scratch.stand_in(&order.run) {
                return self.open(id, reading).await;
            }
        }
        (Some(Err(self.inspector.veiled(id, error).await)), stream::empty().boxed())
    }

    async fn open(&self, id: &RuntimeId, Reading { tail, follow, after }: Reading) -> (Option<Result<Output>>, Pieces) {
        let options = LogsOptions {
            follow,
            stdout: true,
            stderr: true,
            tail: tail.map_or_else(|| "all".to_owned(), |lines| lines.to_string()),
            timestamps: after.is_some(),
            since: after
                .and_then(|after| after.since(Timestamp(UNIX_EPOCH)).as_secs().try_into().ok())
                .unwrap_or_default(),
            ..Default::default()
        };
        let opened =
            self.inspector.client.get().map(|client| client.logs(id.as_str(), Some(options)).map_err(Failure::Client));
        let pieces =
            stream::iter([opened]).try_flatten().err_into().map_ok(move |piece| output(&piece, after.is_some()));
        // Docker takes only whole seconds.
        pieces
            .try_filter(move |piece| std::future::ready(piece.at.is_none() || piece.at > after))
            .boxed()
            .into_future()
            .await
    }
}

fn output(piece: &LogOutput, is_stamped: bool) -> Output {
    let (text, stream) =
        (piece.to_string(), if matches!(piece, LogOutput::StdErr { .. }) { Stream::Stderr } else { Stream::Stdout });
    let stamped = text.split_once(' ').filter(|_| is_stamped).and_then(|(at, rest)| {
        let time = SystemTime::try_from(at.parse::<jiff::Timestamp>().ok()?).ok()?;
        // A terminal's output has no frames, so the parts of a long line come as one, each with the stamp.
        Some(Output { stream, text: rest.replace(&format!("{at} "), ""), at: Some(Timestamp(time)) })
    });
    stamped.unwrap_or(Output { stream, text, at: None })
}
