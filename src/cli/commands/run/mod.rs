//! `run`: a one-off task, attached to as if it were a local program.

mod attach;
mod overrides;
mod standalone;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::attach::{Plan, Session};
use self::overrides::Overrides;
use crate::adapters::linux::StateDir;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::settings::Settings;
use crate::cli::ui::bars::Bars;
use crate::cli::ui::{notes, output};
use crate::client::{Client, ClientError};
use crate::input;
use crate::model::api_v1::{RunRequest, RunResponse};
use crate::model::{State, StopCode, TaskId, TaskStatus, WaitCode};
use crate::spec::Name;

const WORTH_TELLING: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// An ECS task definition; - is standard input
    file: PathBuf,
    /// Print the task's id, and leave it running
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    streams: attach::Flags,
    /// Wait for these daemons, services and jobs; to name no daemon is to name every required one
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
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
    /// Run it under a throwaway agent, as happens anyway where no agent was ever set up
    #[arg(long, conflicts_with_all = ["detach", "needs", "volumes", "token"])]
    standalone: bool,
    #[command(flatten, next_help_heading = "The throwaway agent")]
    settings: Settings,
    #[command(flatten)]
    overrides: Overrides,
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    if args.detach {
        if args.settings.has_flags() {
            return Err(Exit::BadInput
                .because("--config and --set are for a throwaway agent, and --detach needs a lasting one"));
        }
        let id = start(&args, &request(&args)?.0, &Client::new(dir.path())).await?.id;
        return Ok(if args.json { output::print_json(&serde_json::json!({"id": id})) } else { output::print(id) }?);
    }
    let ended = to_its_end(&args, dir).await.map_err(|failure| Failure { exit: Exit::NotTheTask, ..failure })?;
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

/// With the container that a command, `-i` and `-t` are for.
fn request(args: &Args) -> Outcome<(RunRequest, Option<Name>)> {
    if args.streams.interactive && args.file == Path::new("-") {
        return Err(Exit::BadInput.because("-i needs standard input for the task; put the definition in a file"));
    }
    let mut task = input::task(&args.file)?;
    let main = args.overrides.apply(&mut task.value, args.streams.interactive || args.streams.tty)?;
    notes::tell(&task.notes);
    let token = args.token.clone().unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
    let request = RunRequest {
        task: Arc::new(task.value),
        needs: args.needs.clone(),
        volumes: args.volumes.iter().cloned().collect(),
        token: Some(token),
        attach: Vec::new(),
    };
    Ok((request, main))
}

async fn start(args: &Args, request: &RunRequest, client: &Client) -> Outcome<RunResponse> {
    let mut answer = client.run(request).await;
    if let Err(ClientError::Refused(refusal)) = &mut answer {
        refusal.problems.iter_mut().for_each(|problem| problem.file = Some(input::shown(&args.file)));
    }
    let started = answer?;
    notes::warn_of_limits(&request.task.family, &request.task, &started.ignored_limits);
    Ok(started)
}

async fn to_its_end(args: &Args, dir: &StateDir) -> Outcome<TaskStatus> {
    let (mut request, main) = request(args)?;
    let plan = Plan::new(&args.streams, main.as_ref(), args.json, Arc::make_mut(&mut request.task))?;
    request.attach = plan.containers();
    let wants_an_agent = !args.needs.is_empty() || !args.volumes.is_empty() || args.token.is_some();
    let is_standalone = args.standalone || (dir.is_unused() && !wants_an_agent);
    let signals = signals()?;
    match (is_standalone, args.settings.has_flags()) {
        (false, false)
            if !wants_an_agent && dir.connect().await.is_err_and(|it| it.kind() != ErrorKind::PermissionDenied) =>
        {
            Err(Exit::Unreachable.because(format!("{}; or add --standalone", ClientError::NoAgent(dir.path().into()))))
        }
        (false, false) => attached(args, &request, plan, signals, &Client::new(dir.path())).await,
        (false, true) => Err(Exit::BadInput
            .because("--config and --set are for a throwaway agent, and this host has its own; add --standalone")),
        (true, _) => {
            let config = args.settings.read(dir)?;
            standalone::with_agent(dir, config, &request.task, async |client| {
                attached(args, &request, plan, signals, client).await
            })
            .await
        }
    }
}

fn signals() -> Outcome<impl Stream<Item = ()> + Unpin> {
    let listen = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)));
    // A terminal that closes can send two, and they are no call to leave without waiting.
    let hangups = if ignores_hangups() { None } else { Some(listen(SignalKind::hangup())?.take(1)) };
    let asked = stream::select(listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(stream::select(asked, stream::iter(hangups).flatten()))
}

/// Whether this process was started under `nohup`, which a handler would undo.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SignalKind::hangup().as_raw_value() - 1)) != 0)
}

/// The first signal stops the task, and the second leaves without waiting.
async fn attached(
    args: &Args,
    request: &RunRequest,
    plan: Plan,
    mut signals: impl Stream<Item = ()> + Unpin,
    client: &Client,
) -> Outcome<TaskStatus> {
    let (RunResponse { id, docker, .. }, (status, statuses)) =
        (start(args, request, client).await?, watch::channel(None));
    let session = Session::new(plan, client.clone(), docker, statuses);
    let mut finished = pin!(async {
        let (ended, relayed) = tokio::join!(ended(&id, &session, status, client), session.relay());
        let ended = ended?;
        relayed.map_err(|mut failure| {
            let how = ended.stop_reason.as_ref().map(|reason| format!("task {id} stopped: {}", reason.message));
            failure.messages.extend(how);
            failure
        })?;
        Ok(ended)
    });
    tokio::select! {
        finished = &mut finished => return finished,
        _ = signals.next() => {}
    }
    let stop = client.stop_task(&id).inspect_ok(|()| {
        output::tell(format!("stopping task {id}; press Ctrl-C again to leave without waiting"));
    });
    tokio::select! {
        finished = finished => finished,
        Err(error) = stop => Err(error.into()),
        _ = signals.next() => Err(Exit::Failed.because(format!("left before task {id} had stopped"))),
    }
}

/// Passes on each status of the task. It says only what holds the task up for a while, so that a task which just runs
/// prints just its output.
async fn ended(
    id: &TaskId,
    session: &Session,
    status: watch::Sender<Option<TaskStatus>>,
    client: &Client,
) -> Outcome<TaskStatus> {
    let (mut snapshots, mut bars, mut told) = (client.watch(Some(id.clone())), Bars::default(), None);
    let mut waiting: Option<(String, Instant)> = None;
    loop {
        let untold = waiting.as_ref().filter(|(why, _)| told.as_ref() != Some(why));
        let snapshot = match untold {
            None => snapshots.try_next().await,
            Some((why, since)) => match timeout_at(*since + WORTH_TELLING, snapshots.try_next()).await {
                Ok(snapshot) => snapshot,
                Err(_) => {
                    bars.tell(format!("task {id}: {}", told.insert(why.clone())));
                    continue;
                }
            },
        };
        // The output does not depend on the agent, so that is waited for as long as there may be more.
        if matches!(snapshot, Err(ClientError::Lost(_))) && session.is_attached() {
            snapshots = client.watch(Some(id.clone()));
            continue;
        }
        let Some(task) = snapshot?.and_then(|mut snapshot| snapshot.tasks.pop()).map(std::sync::Arc::unwrap_or_clone)
        else {
            break;
        };
        status.send_replace(Some(task.clone()));
        bars.show([&task].into_iter());
        if task.state == State::Stopped {
            return Ok(task);
        }
        let is_its_own_affair =
            |code| matches!(code, WaitCode::Dependency | WaitCode::Health | WaitCode::Exit | WaitCode::Client);
        let why = task.waiting.filter(|why| !is_its_own_affair(why.code)).map(|why| why.message);
        waiting = why.map(|why| waiting.filter(|(last, _)| *last == why).unwrap_or_else(|| (why, Instant::now())));
    }
    Err(Exit::Failed.because(format!("task {id} was removed")))
}
