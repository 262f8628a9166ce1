//! `run`: a one-off task, attached to as if it were a local program.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::signal::unix::{SignalKind, signal};

use super::failure::{Exit, Failure, Outcome};
use super::logs::{Label, Printer};
use super::output;
use crate::api::{Client, ClientError, LogQuery};
use crate::protocol::{RunTask, State, Stop, StopCode, TaskId, TaskStatus, WaitCode};
use crate::spec::{Name, read};

const WORTH_TELLING: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// An ECS task definition
    file: PathBuf,
    /// Print the task's id, and leave it running
    #[arg(short, long)]
    detach: bool,
    /// Wait for these daemons, rather than for every required one
    #[arg(long, value_name = "DAEMON", value_delimiter = ',')]
    needs: Vec<Name>,
    /// Bind one of the task's volumes to a CSI volume
    #[arg(long = "volume", value_name = "NAME=VOLUME", value_parser = binding)]
    volumes: Vec<(Name, Name)>,
    /// If a task with this token is still on record, attach to it rather than start another
    #[arg(long)]
    token: Option<String>,
    /// Print the id, or else each line of output, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    if args.detach {
        let id = start(&args, &request(&args)?, client).await?;
        return Ok(if args.json { output::print_json(&serde_json::json!({"id": id})) } else { output::print(id) }?);
    }
    let ended = attached(&args, client).await.map_err(|failure| Failure { exit: Exit::NotTheTask, ..failure })?;
    let reason = ended.stop_reason.as_ref();
    let said = format!("task {} stopped: {}", ended.id, reason.map_or("", |reason| &reason.message));
    match ended.exit_code.and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(()),
        Some(code) if reason.is_some_and(|reason| reason.code == StopCode::Exited) => Err(Exit::Task(code).silently()),
        Some(code) => Err(Exit::Task(code).because(said)),
        None => Err(Exit::NotTheTask.because(said)),
    }
}

fn binding(text: &str) -> Result<(Name, Name), &'static str> {
    text.split_once('=').and_then(|(own, volume)| own.parse().ok().zip(volume.parse().ok())).ok_or("write NAME=VOLUME")
}

fn request(args: &Args) -> Outcome<RunTask> {
    let task = read::task(&args.file)?;
    task.notes.iter().for_each(|note| output::tell(format!("note: {note}")));
    let token = args.token.clone().unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
    Ok(RunTask {
        task: Arc::new(task.value),
        needs: args.needs.clone(),
        volumes: args.volumes.iter().cloned().collect(),
        token: Some(token),
    })
}

async fn start(args: &Args, request: &RunTask, client: &Client) -> Outcome<TaskId> {
    let mut answer = client.run(request).await;
    if let Err(ClientError::Refused(refusal)) = &mut answer {
        refusal.problems.iter_mut().for_each(|problem| problem.file = Some(args.file.display().to_string()));
    }
    Ok(answer?)
}

/// Runs the task to its end. The first Ctrl-C or SIGTERM stops it, and the second leaves without waiting.
async fn attached(args: &Args, client: &Client) -> Outcome<TaskStatus> {
    let request = request(args)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let id = start(args, &request, client).await?;
    let label = if request.task.containers.len() > 1 { Label::Container } else { Label::None };
    let mut finished =
        pin!(async { tokio::try_join!(ended(&id, client), relay(&id, Printer::new(label, args.json), client)) });
    for is_first in [true, false] {
        tokio::select! {
            finished = &mut finished => return finished.map(|(ended, ())| ended),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        if is_first {
            output::tell(format!("stopping task {id}; press Ctrl-C again to leave without waiting"));
            client.stop(&Stop { target: id.to_string(), force: false, remove: false }).await?;
        }
    }
    Err(Exit::Failed.because(format!("task {id} is still stopping")))
}

/// Says only what holds the task up for a while, so that a task which just runs prints just its output.
async fn ended(id: &TaskId, client: &Client) -> Outcome<TaskStatus> {
    let (mut snapshots, mut waiting, mut told) = (client.watch(Some(id.clone())), None, None);
    loop {
        let Ok(snapshot) = tokio::time::timeout(WORTH_TELLING, snapshots.try_next()).await else {
            if let Some(why) = waiting.take().filter(|why| told.as_ref() != Some(why)) {
                output::tell(format!("task {id}: {}", told.insert(why)));
            }
            continue;
        };
        let Some(task) = snapshot?.and_then(|mut snapshot| snapshot.tasks.pop()) else { break };
        if task.state == State::Stopped {
            return Ok(task);
        }
        let is_its_own_affair = |code| matches!(code, WaitCode::Dependency | WaitCode::Health | WaitCode::Exit);
        waiting = task.waiting.filter(|why| !is_its_own_affair(why.code)).map(|why| why.message);
    }
    Err(Exit::Failed.because(format!("task {id} was removed")))
}

/// The task's exit code matters even if nobody reads its output any more.
async fn relay(id: &TaskId, mut printer: Printer, client: &Client) -> Outcome {
    let query = LogQuery { target: Some(id.to_string()), follow: true, ..LogQuery::default() };
    match printer.print_all(client.logs(query).await?).await {
        Err(failure) if failure.exit != Exit::PipeClosed => Err(failure),
        _ => Ok(()),
    }
}
