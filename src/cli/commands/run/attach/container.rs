//! Attaches to one container before each of its starts. If the container starts unattached, its log is shown instead.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::output_queue::OutputQueue;
use super::{Session, find_container};
use crate::base::clock::Timestamp;
use crate::cli::ui::{output, terminal};
use crate::client::ClientError;
use crate::model::api_v1::{AttachedRequest, LogLine, LogQuery};
use crate::model::{ContainerPhase, ContainerStatus, State, TaskStatus};
use crate::ports::runtime;
use crate::ports::runtime::{Lines, Output, RuntimeError, Stream, read_output};
use crate::spec::{ContainerDefinition, Name};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A log under this size has not been rotated and has dropped no lines, unless its options set a smaller limit.
const SMALL_LOG_BYTES: usize = 1 << 20;
/// Roughly how many bytes Docker stores beside each line.
const LOG_LINE_OVERHEAD: usize = 80;
/// On a terminal, the first Ctrl-D flushes an unfinished line, and the second ends the input.
const END_OF_INPUT: &[u8] = b"\x04\x04";

/// Standard input, once it is being read. It is kept across restarts of the container.
type Input = Option<mpsc::Receiver<io::Result<Bytes>>>;

/// Relays the streams of one container.
pub struct Container {
    session: Arc<Session>,
    definition: ContainerDefinition,
    queue: OutputQueue,
}

/// How one attachment ended.
enum AttachOutcome {
    /// The attachment saw no start of the container.
    NotStarted,
    /// The attachment lasted from a start to the exit.
    Complete,
    /// The attachment ended before the container did.
    Broken,
}

impl Container {
    pub fn new(session: Arc<Session>, definition: ContainerDefinition, queue: OutputQueue) -> Container {
        Container { session, definition, queue }
    }

    /// Relays until the task ends, and gives a message for each thing that may have been lost.
    pub async fn run(self) -> Vec<String> {
        let mut losses = Vec::new();
        let mut input = None;
        let mut has_warned = false;
        // How many times the container has run while attached, and when the last attachment ended.
        let mut runs = 0;
        let mut since = None;
        let awaits_attach = |container: &ContainerStatus, runs| container.awaits_client && container.restarts == runs;
        while let Some((task, container)) =
            self.wait_until(|status| awaits_attach(status, runs) || has_started(status, runs)).await
        {
            let Some(id) = container.runtime_id.clone() else { break };
            let template = LogLine::blank(task.id, task.name, container.name.clone(), id);
            if !awaits_attach(&container, runs) {
                losses.extend(self.show_log(&template, since).await.err());
                break;
            }
            match self.attach(&template, runs, &mut input, &mut losses).await {
                Ok(AttachOutcome::Complete) => {
                    runs += 1;
                    since = Some(self.session.docker.now());
                }
                Ok(AttachOutcome::Broken) => {
                    losses.extend(self.show_log(&template, Some(self.session.docker.now())).await.err());
                    break;
                }
                Err(RuntimeError::Unavailable(why)) if !has_warned => {
                    has_warned = true;
                    output::eprint(format!(
                        "cannot attach to {} yet, for Docker cannot be reached: {why}",
                        self.name()
                    ));
                }
                Ok(AttachOutcome::NotStarted) | Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
        losses
    }

    fn name(&self) -> &Name {
        &self.definition.name
    }

    /// Waits until the container's status meets `condition`. Gives `None` if the task ends first.
    async fn wait_until(&self, condition: impl Fn(&ContainerStatus) -> bool) -> Option<(TaskStatus, ContainerStatus)> {
        let mut statuses = self.session.statuses.clone();
        let has_ended = |task: &Option<TaskStatus>| task.as_ref().is_some_and(|task| task.state == State::Stopped);
        let matching =
            |task: &Option<TaskStatus>| find_container(task, self.name()).filter(|status| condition(status)).cloned();
        let task = statuses.wait_for(|task| matching(task).is_some() || has_ended(task)).await.ok()?;
        task.clone().zip(matching(&task))
    }

    /// Attaches, lets the agent start the container, and relays its streams until they close.
    async fn attach(
        &self,
        template: &LogLine,
        restarts: u32,
        input: &mut Input,
        losses: &mut Vec<String>,
    ) -> runtime::Result<AttachOutcome> {
        let docker = &*self.session.docker;
        let id = &template.runtime_id;
        let chunks = docker.output(id, self.definition.linux.has_terminal).await?;
        let is_reader = self.session.plan.input.as_ref() == Some(self.name());
        let writer = if is_reader { Some(docker.input(id).await?) } else { None };
        // Another client with the same token may have let it start.
        let last_exit = match docker.phase(id).await? {
            Some(ContainerPhase::Created) => None,
            Some(ContainerPhase::Exited { at }) if restarts > 0 => at,
            _ => return Ok(AttachOutcome::NotStarted),
        };
        let is_unstarted = |status: &runtime::Result<Option<ContainerPhase>>| match status {
            Ok(Some(ContainerPhase::Exited { at })) => *at == last_exit,
            other => matches!(other, Ok(None | Some(ContainerPhase::Created))),
        };
        let never_starts = async {
            self.wait_until(|status| status.state == State::Stopped && status.runtime_id.is_none()).await;
            if !is_unstarted(&docker.phase(id).await) {
                std::future::pending().await
            }
        };
        let mut lines = Lines::default();
        let deliver = |stream, bytes| self.deliver(template, self.split_output(&mut lines, stream, bytes));
        let confirm_and_forward = async {
            tokio::join!(
                self.confirm_attached(template, restarts),
                self.forward_input(writer, restarts, input, losses)
            );
            // The end of the input is not the end of the output.
            std::future::pending().await
        };
        self.session.attached.fetch_add(1, Ordering::Relaxed);
        let summary = tokio::select! {
            summary = read_output(docker, id, chunks, &self.queue.backlog, deliver, never_starts) => summary,
            never = confirm_and_forward => never,
        };
        self.session.attached.fetch_sub(1, Ordering::Relaxed);
        self.deliver(template, lines.finish());

        let closed_at = docker.now();
        let status = docker.phase(id).await;
        let lost = |why: &str| format!("some output of {} may be lost: {why}", self.name());
        if let Ok(Some(ContainerPhase::Exited { at: Some(exited_at) })) = status
            && Some(exited_at) != last_exit
            && exited_at <= closed_at
            && summary.error.is_none()
        {
            if docker.drops_late_output() && summary.was_too_late_for(exited_at) {
                losses.push(lost("it was not read within the two seconds that Docker allows after an exit"));
            }
            return Ok(AttachOutcome::Complete);
        }
        if summary.is_empty() {
            return Ok(AttachOutcome::NotStarted);
        }
        if is_unstarted(&status) && summary.error.is_none() {
            // A container that gave output and is gone has run and been removed.
            return Ok(if status == Ok(None) { AttachOutcome::Complete } else { AttachOutcome::NotStarted });
        }
        losses.push(lost("the connection to Docker broke"));
        Ok(AttachOutcome::Broken)
    }

    /// Tells the agent that it may start the container, each time that it asks. A restarted agent asks again.
    async fn confirm_attached(&self, template: &LogLine, restarts: u32) {
        let attached = AttachedRequest { task: template.task.clone(), container: self.name().clone(), restarts };
        while self.wait_until(|status| status.awaits_client && status.restarts == restarts).await.is_some() {
            let _ = self.session.client.attached(&attached).await;
            let _ = timeout(RETRY_INTERVAL, self.wait_until(|status| !status.awaits_client)).await;
        }
    }

    /// Forwards standard input once the container runs, because Docker drops what it has read if the start fails.
    async fn forward_input(
        &self,
        writer: Option<Pin<Box<dyn AsyncWrite + Send>>>,
        restarts: u32,
        input: &mut Input,
        losses: &mut Vec<String>,
    ) {
        let Some(mut writer) = writer else { return };
        self.wait_until(|status| has_started(status, restarts)).await;
        let input = input.get_or_insert_with(terminal::input);
        // A failed write is ignored, because a container may exit with input unread.
        let _: io::Result<()> = async {
            while let Some(chunk) = input.recv().await {
                match chunk {
                    Ok(bytes) => {
                        writer.write_all(&bytes).await?;
                        writer.flush().await?;
                    }
                    Err(error) => losses.push(error.to_string()),
                }
            }
            if self.definition.linux.has_terminal {
                writer.write_all(END_OF_INPUT).await?;
                writer.flush().await
            } else {
                writer.shutdown().await
            }
        }
        .await;
        // The connection stays open until the attachment ends.
        std::future::pending().await
    }

    /// Splits output into what can be printed now. It holds back as little as it can, so that a prompt shows at once.
    fn split_output(&self, lines: &mut Lines, stream: Stream, bytes: Bytes) -> Vec<Output> {
        let style = self.session.plan.style;
        let at = Some(self.session.docker.now());
        if style.needs_lines() {
            lines.push(stream, &bytes, at)
        } else if style.filters(stream) {
            lines.push(stream, &bytes, at).into_iter().chain(lines.unfinished(stream)).collect()
        } else {
            vec![Output { stream, text: Vec::from(bytes).into(), at }]
        }
    }

    fn deliver(&self, template: &LogLine, chunks: Vec<Output>) {
        self.queue.push(chunks.into_iter().map(|chunk| template.with(chunk)).collect());
    }

    /// Prints the container's log in place of its output. A log can silently drop or alter output, so this reports a
    /// possible loss unless the log is small and plain text.
    async fn show_log(&self, template: &LogLine, since: Option<Timestamp>) -> Result<(), String> {
        let name = self.name();
        if self.session.plan.input.as_ref() == Some(name) {
            output::eprint(format!("{name} was started without this command, and gets no input from it"));
        }
        let target = Some(template.task.to_string());
        let query = LogQuery { target, container: Some(name.clone()), follow: true, since, ..LogQuery::default() };
        let unreadable = |error: &dyn ToString| format!("cannot read the output of {name}: {}", error.to_string());
        let lost = |error: ClientError| unreadable(&error);
        let mut lines = self.session.client.logs(query).await.map_err(lost)?;
        let mut size = 0;
        let mut is_changed = false;
        while let Some(line) = lines.try_next().await.map_err(lost)? {
            if let Some(error) = &line.error {
                return Err(unreadable(error));
            }
            size += line.text.len() + LOG_LINE_OVERHEAD;
            is_changed |=
                str::from_utf8(line.text.exact()).is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER));
            self.queue.push(vec![line]);
            self.queue.backlog.has_room().await;
        }
        let mut options = self.definition.log_configuration.iter().flat_map(|logs| logs.options.keys());
        let has_own_limit =
            options.any(|key| ["max-size", "max-buffer-size", "cache-max-size"].contains(&key.as_str()));
        if size < SMALL_LOG_BYTES && !is_changed && !has_own_limit {
            return Ok(());
        }
        Err(format!(
            "some output of {name} may be lost or changed: it ran unattached, so this is only what its log has"
        ))
    }
}

/// Whether the container has been started more than `runs` times.
fn has_started(container: &ContainerStatus, runs: u32) -> bool {
    let is_past_start = matches!(container.state, State::Running | State::Stopping | State::Stopped);
    container.runtime_id.is_some() && container.restarts.saturating_add(is_past_start.into()) > runs
}
