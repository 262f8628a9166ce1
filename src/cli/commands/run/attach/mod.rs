//! Relays the input and output of an attached `run`.
//!
//! The agent delays each start of a container until this client has attached to it. The output does not pass
//! through a log driver. On the host, the client connects to Docker itself, so its connections outlast the agent.

mod container;
mod output_queue;
mod plan;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::container::Container;
use self::output_queue::OutputQueue;
pub use self::plan::{Flags, Plan};
use crate::adapters::docker::Docker;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::ui::terminal;
use crate::cli::ui::terminal::RawMode;
use crate::client::Client;
use crate::model::{ContainerStatus, State, TaskStatus};
use crate::ports::runtime::Attach;
use crate::spec::Name;

/// The task's latest status from the agent.
type Statuses = watch::Receiver<Option<TaskStatus>>;

/// The state that the attachments to one task's containers share.
pub struct Session {
    plan: Plan,
    client: Client,
    docker: Arc<dyn Attach>,
    statuses: Statuses,
    /// How many containers are attached at present.
    attached: AtomicUsize,
}

impl Session {
    pub fn new(plan: Plan, client: Client, docker_address: String, statuses: Statuses) -> Arc<Session> {
        let docker = if client.is_remote() { client.attacher() } else { Docker::attacher(docker_address) };
        Arc::new(Session { plan, client, docker, statuses, attached: AtomicUsize::new(0) })
    }

    /// Whether any container is attached now.
    pub fn is_attached(&self) -> bool {
        self.attached.load(Ordering::Relaxed) > 0
    }

    /// Relays until the task has ended and its output is written. Fails if any input or output may have been lost.
    pub async fn relay(self: &Arc<Session>) -> Outcome {
        let (queue, printed) = OutputQueue::start(self.plan.style);
        // Each container gets a tokio task, because this thread can block in writing to the terminal.
        let containers = self
            .plan
            .shown
            .iter()
            .map(|definition| tokio::spawn(Container::new(self.clone(), definition.clone(), queue.clone()).run()));
        let containers = join_all(containers);
        // The writer ends only when every clone of the queue is gone.
        drop(queue);
        let all = async { (containers.await, printed.await) };
        let (losses, printed) = tokio::select! {
            all = all => all,
            Err(failure) = self.share_terminal() => return Err(failure),
        };
        let mut messages = Vec::new();
        for result in losses {
            messages.extend(result.unwrap_or_else(|panic| vec![panic.to_string()]));
        }
        if let Err(error) = printed {
            messages.push(format!("cannot write the task's output: {error}"));
        }
        if messages.is_empty() { Ok(()) } else { Err(Failure { exit: Exit::OwnFailure, messages }) }
    }

    /// Keeps the container's terminal the size of the user's. Raw mode begins only once the container runs, so that
    /// Ctrl-C works during a pull.
    async fn share_terminal(&self) -> Outcome {
        let Some(name) = &self.plan.terminal else { return Ok(()) };
        let mut statuses = self.statuses.clone();
        let mut resized = signal(SignalKind::window_change())?;
        let mut raw_mode = None;
        loop {
            let container = find_container(&statuses.borrow_and_update(), name).cloned();
            if let Some(ContainerStatus { state: State::Running, runtime_id: Some(id), .. }) = container {
                if raw_mode.is_none() && self.plan.input.as_ref() == Some(name) {
                    raw_mode = Some(RawMode::enter()?);
                }
                // An error is ignored, because the container may have just exited.
                let _ = self.docker.resize(&id, terminal::size()).await;
            }
            tokio::select! {
                Ok(()) = statuses.changed() => {}
                _ = resized.recv() => {}
            }
        }
    }
}

fn find_container<'a>(task: &'a Option<TaskStatus>, name: &Name) -> Option<&'a ContainerStatus> {
    task.as_ref()?.containers.iter().find(|container| container.name == *name)
}
