//! The input and output of an attached `run`.
//!
//! The agent holds each start of a container until this client has attached to it. The connections are to Docker
//! itself, so they outlast the agent, and what they carry has not passed through a log driver.

mod backlog;
mod container;
mod plan;
mod relay;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::backlog::Backlog;
use self::container::Container;
pub use self::plan::{Flags, Plan};
use crate::adapters::docker::Docker;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::ui::terminal;
use crate::cli::ui::terminal::RawMode;
use crate::client::Client;
use crate::model::{ContainerStatus, State, TaskStatus};
use crate::ports::runtime::Attach;
use crate::spec::Name;

/// The task as the agent last showed it.
type Statuses = watch::Receiver<Option<TaskStatus>>;

/// What the containers of one task have in common.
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
        let docker = Docker::attacher(docker_address);
        Arc::new(Session { plan, client, docker, statuses, attached: AtomicUsize::new(0) })
    }

    pub fn is_attached(&self) -> bool {
        self.attached.load(Ordering::Relaxed) > 0
    }

    /// Ends when the task has ended and its output is written. It fails if anything can have been lost.
    pub async fn relay(self: &Arc<Session>) -> Outcome {
        let (backlog, printed) = Backlog::start(self.plan.style);
        // Each has a task of its own, because this thread can be held up in writing to the terminal.
        let containers =
            self.plan.shown.iter().map(|definition| {
                tokio::spawn(Container::new(self.clone(), definition.clone(), backlog.clone()).attend())
            });
        let containers = join_all(containers);
        drop(backlog);
        let all = async { (containers.await, printed.await) };
        let (losses, printed) = tokio::select! {
            all = all => all,
            Err(failure) = self.lend_terminal() => return Err(failure),
        };
        let mut messages: Vec<_> =
            losses.into_iter().flat_map(|it| it.unwrap_or_else(|bug| vec![bug.to_string()])).collect();
        messages.extend(printed.err().map(|error| format!("cannot write the task's output: {error}")));
        if messages.is_empty() { Ok(()) } else { Err(Failure { exit: Exit::NotTheTask, messages }) }
    }

    /// Until the container runs the terminal is left as it is, so that Ctrl-C works during a pull.
    async fn lend_terminal(&self) -> Outcome {
        let Some(name) = &self.plan.terminal else { return Ok(()) };
        let (mut statuses, mut resized) = (self.statuses.clone(), signal(SignalKind::window_change())?);
        let mut raw = None;
        loop {
            let running = find(&statuses.borrow_and_update(), name).filter(|it| it.state == State::Running).cloned();
            if let Some(id) = running.and_then(|container| container.runtime_id) {
                if raw.is_none() && self.plan.input.as_ref() == Some(name) {
                    raw = Some(RawMode::enter()?);
                }
                // It fails for a container that has just exited, which is no matter.
                let _ = self.docker.resize(&id, terminal::size()).await;
            }
            tokio::select! {
                Ok(()) = statuses.changed() => {}
                _ = resized.recv() => {}
            }
        }
    }
}

fn find<'a>(task: &'a Option<TaskStatus>, name: &Name) -> Option<&'a ContainerStatus> {
    task.as_ref()?.containers.iter().find(|container| container.name == *name)
}
