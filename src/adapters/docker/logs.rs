//! Reads a container's log, as `docker logs` does.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio_util::codec::FramedRead;

use super::frames::Frames;
use super::inspector::Inspector;
use super::log_resume::resume;
use super::{log_rotation, observe, raw_http};
use crate::base::clock::Timestamp;
use crate::model::{RunId, RuntimeId};
use crate::ports::runtime::{LogOptions, Output, Result, RuntimeError, Stream};

type Entries = BoxStream<'static, Result<Output>>;

#[derive(Clone)]
pub struct Logs {
    inspector: Inspector,
    /// The containers of a task share one router socket, so only one read at a time may put a placeholder there.
    placeholder_lock: Arc<Mutex<()>>,
}

impl Logs {
    pub fn new(inspector: Inspector) -> Logs {
        Logs { inspector, placeholder_lock: Arc::default() }
    }

    /// Streams the log. When Docker follows a log, it can end the stream without the lines that came just before the
    /// container exited. So a followed read is continued by a plain read of whatever it missed.
    pub fn read(&self, id: &RuntimeId, options: LogOptions) -> Entries {
        if !options.follow {
            return self.read_once(id, options);
        }
        let skip_until = if options.tail.is_some() { Some(Timestamp(SystemTime::now())) } else { None };
        let followed = self.read_once(id, options);
        let logs = self.clone();
        let id = id.clone();
        let reopen = move |since| {
            logs.read_once(
                &id,
                LogOptions { tail: None, follow: false, after: options.after.max(Some(since)), ..options },
            )
        };
        resume(followed, skip_until, reopen).boxed()
    }

    /// Returns the time of the log's oldest entry, if Docker may have rotated earlier ones away.
    pub async fn rotated_before(&self, id: &RuntimeId) -> Option<Timestamp> {
        let response = self.inspector.inspect(id.as_str()).await.ok()??;
        if !log_rotation::has_all_its_files(&response).await {
            return None;
        }
        self.read_once(id, LogOptions::default()).next().await?.ok()?.at
    }

    fn read_once(&self, id: &RuntimeId, options: LogOptions) -> Entries {
        let logs = self.clone();
        let id = id.clone();
        let opened = async move {
            let (first, rest) = match logs.open(&id, options).await {
                (Some(Err(error)), _) => logs.recover(&id, options, error).await,
                opened => opened,
            };
            stream::iter(first).chain(rest)
        };
        opened.flatten_stream().boxed()
    }

    /// Handles a read that failed at its start.
    ///
    /// Docker keeps a local copy of what it sends to a collector, but shows that copy only if it can connect to the
    /// collector. So if the task's log router has exited, the read is repeated while a placeholder listens on the
    /// router's socket. Any other error is redacted and passed on.
    async fn recover(
        &self,
        id: &RuntimeId,
        options: LogOptions,
        error: RuntimeError,
    ) -> (Option<Result<Output>>, Entries) {
        if let Some(run) = self.routed_run(id).await
            && error.to_string().contains("dial unix")
        {
            let _guard = self.placeholder_lock.lock().await;
            if let Ok(_placeholder) = self.inspector.run_files.listen_for_router(&run) {
                return self.open(id, options).await;
            }
        }
        (Some(Err(self.inspector.redact_error(id, error).await)), stream::empty().boxed())
    }

    /// Returns the container's run, if the container logs through that run's log router.
    async fn routed_run(&self, id: &RuntimeId) -> Option<RunId> {
        let response = self.inspector.inspect(id.as_str()).await.ok()??;
        let (assignment, index) = observe::membership(&response)?;
        if assignment.task.member(index).routed_logs().is_some() { Some(assignment.run) } else { None }
    }

    /// Returns the first item and the rest, because Docker can report a failure as the first item of the stream.
    async fn open(&self, id: &RuntimeId, options: LogOptions) -> (Option<Result<Output>>, Entries) {
        match self.request(id, options).await {
            Ok(entries) => entries.into_future().await,
            Err(error) => (Some(Err(error)), stream::empty().boxed()),
        }
    }

    async fn request(&self, id: &RuntimeId, LogOptions { tail, follow, after, before }: LogOptions) -> Result<Entries> {
        let config = self.inspector.inspect(id.as_str()).await?.and_then(|response| response.config);
        let is_terminal = config.is_some_and(|config| config.tty == Some(true));
        let frames = if is_terminal { Frames::TerminalLog { searched: 0 } } else { Frames::Multiplexed };

        // Docker is asked for whole seconds that cover the range, and the entries are filtered exactly below. To
        // Docker, 0 means no limit.
        let seconds = |at: Timestamp| at.since(Timestamp(UNIX_EPOCH)).as_secs();
        let since = after.map_or(0, seconds);
        let until = before.map_or(0, |at| seconds(at) + 1);
        let tail = tail.map_or_else(|| "all".to_owned(), |lines| lines.to_string());
        let query = format!("stdout=1&stderr=1&timestamps=1&follow={follow}&tail={tail}&since={since}&until={until}");
        let body = raw_http::get(self.inspector.client.address(), &format!("/containers/{id}/logs?{query}")).await?;

        let is_in_range = move |at| Some(at) > after && before.is_none_or(|before| at < before);
        Ok(FramedRead::new(body, frames)
            .map_err(raw_http::unavailable)
            .map_ok(|(stream, entry)| parse_entry(stream, &entry))
            .try_filter(move |entry| std::future::ready(entry.at.is_none_or(is_in_range)))
            .boxed())
    }
}

fn parse_entry(stream: Stream, entry: &[u8]) -> Output {
    match split_timestamp(entry) {
        Some((at, text)) => Output { stream, text: text.to_vec().into(), at: Some(at) },
        None => Output { stream, text: entry.to_vec().into(), at: None },
    }
}

/// An entry of the log begins with its timestamp and a space.
fn split_timestamp(entry: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space = entry.iter().position(|byte| *byte == b' ')?;
    let at = str::from_utf8(&entry[..space]).ok()?.parse::<jiff::Timestamp>().ok()?;
    Some((Timestamp(SystemTime::try_from(at).ok()?), &entry[space + 1..]))
}
