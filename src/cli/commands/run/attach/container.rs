//! Attaches to one container before each of its starts. If it has started without that, its log is shown instead.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::backlog::Backlog;
use super::{Session, find, relay};
use crate::base::clock::Timestamp;
use crate::cli::ui::{output, terminal};
use crate::client::ClientError;
use crate::model::api_v1::{AttachedRequest, LogLine, LogQuery};
use crate::model::{ContainerStatus, State, TaskStatus};
use crate::ports::runtime;
use crate::ports::runtime::{Lines, Output, RuntimeError, Status, Stream};
use crate::spec::{ContainerDefinition, Name};

const RETRY: Duration = Duration::from_millis(100);
/// A log under this size has been neither rotated nor overrun, unless its own options say otherwise.
const SMALL_LOG: usize = 1 << 20;
/// About what Docker stores beside each line.
const LOG_OVERHEAD: usize = 80;
/// To a terminal, Ctrl-D sends an unfinished line on, and a second one is the end of the input.
const END_OF_INPUT: &[u8] = b"\x04\x04";

type Input = Option<mpsc::Receiver<io::Result<Bytes>>>;

pub struct Container {
    session: Arc<Session>,
    definition: ContainerDefinition,
    backlog: Backlog,
}

/// What came of one attachment.
enum Attachment {
    /// It saw no start.
    Unused,
    /// It lasted from a start to the exit.
    Whole,
    /// It ended before the container did.
    Broken,
}

impl Container {
    pub fn new(session: Arc<Session>, definition: ContainerDefinition, backlog: Backlog) -> Container {
        Container { session, definition, backlog }
    }

    /// Ends with the task, and says what can have been lost.
    pub async fn attend(self) -> Vec<String> {
        let (mut losses, mut input, mut has_warned) = (Vec::new(), None, false);
        // How many times the container has run while attached, and when the last attachment ended.
        let (mut runs, mut since) = (0, None);
        let is_due = |container: &ContainerStatus, runs| container.awaits_client && container.restarts == runs;
        while let Some((task, container)) = self.when(|it| is_due(it, runs) || has_started(it, runs)).await {
            let Some(id) = container.runtime_id.clone() else { break };
            let blank = LogLine::blank(task.id, task.name, container.name.clone(), id);
            if !is_due(&container, runs) {
                losses.extend(self.show_log(&blank, since).await.err());
                break;
            }
            match self.attach(&blank, runs, &mut input, &mut losses).await {
                Ok(Attachment::Whole) => (runs, since) = (runs + 1, Some(now())),
                Ok(Attachment::Broken) => {
                    losses.extend(self.show_log(&blank, Some(now())).await.err());
                    break;
                }
                Err(RuntimeError::Unavailable(why)) if !std::mem::replace(&mut has_warned, true) => {
                    output::tell(format!("cannot attach to {} yet, for Docker cannot be reached: {why}", self.name()));
                }
                Ok(Attachment::Unused) | Err(_) => sleep(RETRY).await,
            }
        }
        losses
    }

    fn name(&self) -> &Name {
        &self.definition.name
    }

    /// Waits until this holds of the container. `None` if the task ends first.
    async fn when(&self, holds: impl Fn(&ContainerStatus) -> bool) -> Option<(TaskStatus, ContainerStatus)> {
        let mut statuses = self.session.statuses.clone();
        let has_ended = |task: &Option<TaskStatus>| task.as_ref().is_some_and(|task| task.state == State::Stopped);
        let task =
            statuses.wait_for(|task| find(task, self.name()).is_some_and(&holds) || has_ended(task)).await.ok()?;
        task.clone().zip(find(&task, self.name()).filter(|it| holds(it)).cloned())
    }

    async fn attach(
        &self,
        blank: &LogLine,
        restarts: u32,
        input: &mut Input,
        losses: &mut Vec<String>,
    ) -> runtime::Result<Attachment> {
        let (docker, id) = (&*self.session.docker, &blank.runtime_id);
        let chunks = docker.output(id, self.definition.linux.has_terminal).await?;
        let is_reader = self.session.plan.input.as_ref() == Some(self.name());
        let writer = if is_reader { Some(docker.input(id).await?) } else { None };
        // Another client with the same token may have let it start.
        let last_exit = match docker.status(id).await? {
            Some(Status::Created { .. }) => None,
            Some(Status::Exited { at, .. }) if restarts > 0 => at,
            _ => return Ok(Attachment::Unused),
        };
        let is_unstarted = |status: &runtime::Result<Option<Status>>| match status {
            Ok(Some(Status::Exited { at, .. })) => *at == last_exit,
            other => matches!(other, Ok(None | Some(Status::Created { .. }))),
        };
        let never_runs = async {
            self.when(|it| it.state == State::Stopped && it.runtime_id.is_none()).await;
            if !is_unstarted(&docker.status(id).await) {
                std::future::pending().await
            }
        };
        let mut lines = Lines::default();
        let deliver = |stream, bytes| self.deliver(blank, self.cut(&mut lines, stream, bytes));
        let beside = async {
            let (_, fed) = tokio::join!(self.confirm(blank, restarts), self.feed(writer, restarts, input, losses));
            fed
        };
        self.session.attached.fetch_add(1, Ordering::Relaxed);
        let ended = tokio::select! {
            ended = relay::output((docker, id), chunks, &self.backlog, deliver, never_runs) => ended,
            never = beside => never,
        };
        self.session.attached.fetch_sub(1, Ordering::Relaxed);
        self.deliver(blank, lines.finish());

        let (closed_at, status) = (now(), docker.status(id).await);
        let lost = |why: &str| format!("some output of {} may be lost: {why}", self.name());
        Ok(match status {
            Ok(Some(Status::Exited { at: Some(at), .. }))
                if Some(at) != last_exit && at <= closed_at && ended.error.is_none() =>
            {
                let why = "it was not read within the two seconds that Docker allows after an exit";
                losses.extend(ended.was_too_late_for(at).then(|| lost(why)));
                Attachment::Whole
            }
            _ if ended.is_empty() => Attachment::Unused,
            _ if is_unstarted(&status) && ended.error.is_none() => {
                if status == Ok(None) {
                    Attachment::Whole
                } else {
                    Attachment::Unused
                }
            }
            _ => {
                losses.push(lost("the connection to Docker broke"));
                Attachment::Broken
            }
        })
    }

    /// Tells the agent that it may start the container, whenever it asks. A new agent asks again.
    async fn confirm(&self, blank: &LogLine, restarts: u32) {
        let attached = AttachedRequest { task: blank.task.clone(), container: self.name().clone(), restarts };
        while self.when(|it| it.awaits_client && it.restarts == restarts).await.is_some() {
            let _ = self.session.client.attached(&attached).await;
            let _ = timeout(RETRY, self.when(|it| !it.awaits_client)).await;
        }
    }

    /// Passes standard input on once the container runs: Docker drops what it has taken if the start then fails. It
    /// never ends, because the end of the input is not that of the output.
    async fn feed<T>(
        &self,
        writer: Option<Pin<Box<dyn AsyncWrite + Send>>>,
        restarts: u32,
        input: &mut Input,
        losses: &mut Vec<String>,
    ) -> T {
        let Some(mut writer) = writer else { return std::future::pending().await };
        self.when(|it| has_started(it, restarts)).await;
        let input = input.get_or_insert_with(terminal::input);
        // A write fails if the container has exited with input unread, which is its own affair.
        let _: io::Result<()> = async {
            while let Some(piece) = input.recv().await {
                match piece {
                    Ok(bytes) => writer.write_all(&bytes).await?,
                    Err(error) => losses.push(error.to_string()),
                }
            }
            if self.definition.linux.has_terminal {
                writer.write_all(END_OF_INPUT).await
            } else {
                writer.shutdown().await
            }
        }
        .await;
        std::future::pending().await
    }

    /// Holds back no more of the output than it must, so that a prompt shows at once.
    fn cut(&self, lines: &mut Lines, stream: Stream, bytes: Bytes) -> Vec<Output> {
        let (style, at) = (self.session.plan.style, Some(now()));
        if style.needs_lines() {
            lines.push(stream, &bytes, at)
        } else if style.filters(stream) {
            lines.push(stream, &bytes, at).into_iter().chain(lines.unfinished(stream)).collect()
        } else {
            vec![Output { stream, text: Vec::from(bytes).into(), at }]
        }
    }

    fn deliver(&self, blank: &LogLine, pieces: Vec<Output>) {
        self.backlog.push(pieces.into_iter().map(|piece| blank.with(piece)).collect());
    }

    /// A log can lack output or have changed it, and does not say so. Only a small one of plain text is trusted.
    async fn show_log(&self, blank: &LogLine, since: Option<Timestamp>) -> Result<(), String> {
        let name = self.name();
        if self.session.plan.input.as_ref() == Some(name) {
            output::tell(format!("{name} was started without this command, and gets no input from it"));
        }
        let target = Some(blank.task.to_string());
        let query = LogQuery { target, container: Some(name.clone()), follow: true, since, ..LogQuery::default() };
        let unreadable = |error: &dyn ToString| format!("cannot read the output of {name}: {}", error.to_string());
        let lost = |error: ClientError| unreadable(&error);
        let (mut lines, mut size, mut is_changed) = (self.session.client.logs(query).await.map_err(lost)?, 0, false);
        while let Some(line) = lines.try_next().await.map_err(lost)? {
            if let Some(error) = &line.error {
                return Err(unreadable(error));
            }
            size += line.text.len() + LOG_OVERHEAD;
            is_changed |=
                str::from_utf8(line.text.exact()).is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER));
            self.backlog.push(vec![line]);
            self.backlog.below(relay::READ_AHEAD).await;
        }
        let mut options = self.definition.log_configuration.iter().flat_map(|logs| logs.options.keys());
        let has_own_limit =
            options.any(|key| ["max-size", "max-buffer-size", "cache-max-size"].contains(&key.as_str()));
        if size < SMALL_LOG && !is_changed && !has_own_limit {
            return Ok(());
        }
        Err(format!(
            "some output of {name} may be lost or changed: it ran unattached, so this is only what its log has"
        ))
    }
}

/// Whether the container has been started more often than this.
fn has_started(container: &ContainerStatus, runs: u32) -> bool {
    let is_past_start = matches!(container.state, State::Running | State::Stopping | State::Stopped);
    container.runtime_id.is_some() && container.restarts.saturating_add(is_past_start.into()) > runs
}

fn now() -> Timestamp {
    Timestamp(SystemTime::now())
}
