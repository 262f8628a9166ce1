//! `run`: runs a one-off task or a job, and connects it to this process's input, output and signals.

mod attach;
mod job;
mod overrides;
mod standalone;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::attach::{Plan, Session};
use self::overrides::Overrides;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::remote::{Location, send_files_of_task};
use crate::cli::settings::Settings;
use crate::cli::ui::bars::PullBars;
use crate::cli::ui::{notes, output};
use crate::client::{Client, ClientError};
use crate::input;
use crate::model::api_v1::{RunRequest, RunResponse};
use crate::model::{State, StopCode, TaskId, TaskStatus, WaitCode};
use crate::spec::Name;

/// How long a task must wait for something before the wait is reported.
const WAIT_REPORT_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// An ECS task definition; - is standard input
    #[arg(required_unless_present = "job")]
    file: Option<PathBuf>,
    /// Run this job of a stack now, as it was applied
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with_all = ["file", "interactive", "tty", "needs", "stack", "volumes", "standalone", "Overrides"]
    )]
    job: Option<String>,
    /// Print the task's id, and leave it running
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    streams: attach::Flags,
    /// Wait for these daemons, services and jobs; to name no daemon is to name every required one
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = Name::parse_qualified)]
    needs: Vec<Name>,
    /// Find the services of this stack first, by their plain names
    #[arg(long)]
    stack: Option<Name>,
    /// Bind one of the task's volumes to a CSI volume
    #[arg(long = "volume", value_name = "NAME=VOLUME", value_parser = parse_binding)]
    volumes: Vec<(Name, Name)>,
    /// If a task with this token is still on record, attach to it rather than start another
    #[arg(long)]
    token: Option<String>,
    /// Print the id, or else each line of output, as JSON
    #[arg(long)]
    json: bool,
    /// Run it under a throwaway agent, as happens anyway where no agent was ever set up
    #[arg(long, conflicts_with_all = ["detach", "needs", "stack", "volumes", "token"])]
    standalone: bool,
    #[command(flatten, next_help_heading = "The throwaway agent")]
    settings: Settings,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    /// The task's file, which only `--job` does without.
    fn file(&self) -> &Path {
        self.file.as_deref().expect("clap requires a file unless there is a job")
    }

    /// The user's token or else a random one, so that a request whose answer is lost can be sent again.
    fn token(&self) -> String {
        self.token.clone().unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)))
    }
}

pub async fn run(args: Args, location: &Location) -> Outcome {
    if args.detach {
        return run_detached(&args, &location.client()?).await;
    }
    let task = run_to_end(&args, location).await.map_err(Failure::of_own)?;
    let reason = task.stop_reason.as_ref();
    let message = format!("task {} stopped: {}", task.id, reason.map_or("", |reason| &reason.message));
    // `run` exits with the task's own code. It adds a message unless the task simply exited, and it exits with 125 if
    // the task has no code.
    match task.exit_code.and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(()),
        Some(code) if reason.is_some_and(|reason| reason.code == StopCode::Exited) => Err(Exit::Task(code).silently()),
        Some(code) => Err(Exit::Task(code).because(message)),
        None => Err(Exit::OwnFailure.because(message)),
    }
}

fn parse_binding(text: &str) -> Result<(Name, Name), &'static str> {
    text.split_once('=').and_then(|(own, volume)| own.parse().ok().zip(volume.parse().ok())).ok_or("write NAME=VOLUME")
}

/// Reads the task and applies the overrides. Also gives the container that a command, `-i` and `-t` are for.
fn build_request(args: &Args, client: &Client) -> Outcome<(RunRequest, Option<Name>)> {
    if args.streams.interactive && args.file() == Path::new("-") {
        return Err(Exit::BadInput.because("-i needs standard input for the task; put the definition in a file"));
    }
    let mut task = input::task(args.file())?;
    let main = args.overrides.apply(&mut task.value, args.streams.interactive || args.streams.tty)?;
    notes::report(&task.notes);
    let files = match client.is_remote() {
        true => send_files_of_task(&mut task.value, &input::shown(args.file()))?,
        false => Default::default(),
    };
    let request = RunRequest {
        files,
        task: Arc::new(task.value),
        needs: args.needs.clone(),
        volumes: args.volumes.iter().cloned().collect(),
        token: Some(args.token()),
        attach: Vec::new(),
        stack: args.stack.clone(),
    };
    Ok((request, main))
}

/// Sends the request. The agent does not know the task's file, so its name is added to any problems here.
async fn submit(args: &Args, request: &RunRequest, client: &Client) -> Outcome<RunResponse> {
    let mut result = client.run(request).await;
    if let Err(ClientError::Refused(error)) = &mut result {
        for problem in &mut error.problems {
            problem.file = Some(input::shown(args.file()));
        }
    }
    let response = result?;
    notes::warn_of_ignored_limits(&request.task.family, &request.task, &response.ignored_limits);
    Ok(response)
}

async fn run_detached(args: &Args, client: &Client) -> Outcome {
    if args.settings.has_flags() {
        let message = "--config and --set are for a throwaway agent, and --detach needs a lasting one";
        return Err(Exit::BadInput.because(message));
    }
    let id = match &args.job {
        Some(target) => job::start(args, target, client).await?,
        None => submit(args, &build_request(args, client)?.0, client).await?.id,
    };
    if args.json {
        return Ok(output::print_json(&serde_json::json!({"id": id}))?);
    }
    Ok(output::print(id)?)
}

/// Runs the task under the host's agent or a throwaway one, and gives its last status.
async fn run_to_end(args: &Args, location: &Location) -> Outcome<TaskStatus> {
    let client = location.client()?;
    let dir = &if args.standalone { location.on_this_machine("run --standalone")? } else { location.state_dir() };
    if let Some(target) = &args.job {
        return job::run_to_end(args, target, &client).await;
    }
    let (mut request, main) = build_request(args, &client)?;
    let plan = Plan::new(&args.streams, main.as_ref(), args.json, Arc::make_mut(&mut request.task))?;
    request.attach = plan.containers();
    let needs_host_agent = client.is_remote()
        || !args.needs.is_empty()
        || !args.volumes.is_empty()
        || args.token.is_some()
        || args.stack.is_some();
    let is_standalone = args.standalone || (dir.is_unused() && !needs_host_agent);
    let signals = stop_signals()?;
    if is_standalone {
        let config = args.settings.read(dir)?;
        let work = async |client: &Client| follow(submit(args, &request, client).await?, plan, signals, client).await;
        return standalone::with_agent(dir, config, &request.task, work).await;
    }
    if args.settings.has_flags() {
        let message = "--config and --set are for a throwaway agent, and this host has its own; add --standalone";
        return Err(Exit::BadInput.because(message));
    }
    if !needs_host_agent && dir.connect().await.is_err_and(|error| error.kind() != ErrorKind::PermissionDenied) {
        let no_agent = ClientError::NoAgent(dir.path().into());
        return Err(Exit::Unreachable.because(format!("{no_agent}; or add --standalone")));
    }
    follow(submit(args, &request, &client).await?, plan, signals, &client).await
}

/// Yields for each SIGINT and SIGTERM, and for the first SIGHUP.
fn stop_signals() -> Outcome<impl Stream<Item = ()> + Unpin> {
    let listen = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)));
    // A terminal that closes can send two hangups, and the second must not count as a request to leave at once.
    let hangups = if ignores_hangups() { None } else { Some(listen(SignalKind::hangup())?.take(1)) };
    let others = stream::select(listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(stream::select(others, stream::iter(hangups).flatten()))
}

/// Whether this process was started under `nohup`, which installing a handler would undo.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SignalKind::hangup().as_raw_value() - 1)) != 0)
}

/// Relays the streams of a task that has been submitted, until it ends. The first signal stops the task, and the second
/// leaves without waiting.
async fn follow(
    RunResponse { id, docker, .. }: RunResponse,
    plan: Plan,
    mut signals: impl Stream<Item = ()> + Unpin,
    client: &Client,
) -> Outcome<TaskStatus> {
    let (status_sender, statuses) = watch::channel(None);
    let session = Session::new(plan, client.clone(), docker, statuses);
    let mut finished = pin!(async {
        let (task, relayed) = tokio::join!(watch_task(&id, &session, status_sender, client), session.relay());
        let task = task?;
        if let Err(mut failure) = relayed {
            if let Some(reason) = &task.stop_reason {
                failure.messages.push(format!("task {id} stopped: {}", reason.message));
            }
            return Err(failure);
        }
        Ok(task)
    });
    tokio::select! {
        finished = &mut finished => return finished,
        _ = signals.next() => {}
    }
    let stop = async {
        client.stop_task(&id).await?;
        output::eprint(format!("stopping task {id}; press Ctrl-C again to leave without waiting"));
        Outcome::Ok(())
    };
    tokio::select! {
        finished = finished => finished,
        Err(failure) = stop => Err(failure),
        _ = signals.next() => Err(Exit::Failed.because(format!("left before task {id} had stopped"))),
    }
}

/// Sends each status of the task to the session, and gives the last one.
///
/// Only a wait that lasts is reported, so that a task which simply runs prints nothing but its output.
async fn watch_task(
    id: &TaskId,
    session: &Session,
    status_sender: watch::Sender<Option<TaskStatus>>,
    client: &Client,
) -> Outcome<TaskStatus> {
    let mut snapshots = client.watch(Some(id.clone()));
    let mut bars = PullBars::default();
    // What the task waits for and since when, and the last wait that was reported.
    let mut waiting: Option<(String, Instant)> = None;
    let mut reported = None;
    loop {
        let snapshot = match &waiting {
            Some((message, since)) if reported.as_ref() != Some(message) => {
                let Ok(snapshot) = timeout_at(*since + WAIT_REPORT_DELAY, snapshots.try_next()).await else {
                    bars.eprint(format!("task {id}: {message}"));
                    reported = Some(message.clone());
                    continue;
                };
                snapshot
            }
            _ => snapshots.try_next().await,
        };
        // On the host, the output comes straight from Docker, so a lost agent is waited for while it is attached.
        if matches!(snapshot, Err(ClientError::Lost(_))) && session.is_attached() {
            snapshots = client.watch(Some(id.clone()));
            continue;
        }
        let Some(task) = snapshot?.and_then(|mut snapshot| snapshot.tasks.pop()).map(Arc::unwrap_or_clone) else {
            return Err(Exit::Failed.because(format!("task {id} was removed")));
        };
        status_sender.send_replace(Some(task.clone()));
        bars.show([&task].into_iter());
        if task.state == State::Stopped {
            return Ok(task);
        }
        waiting = match (external_wait(task), waiting) {
            (Some(message), Some((previous, since))) if message == previous => Some((message, since)),
            (Some(message), _) => Some((message, Instant::now())),
            (None, _) => None,
        };
    }
}

/// What the task waits for, unless that is one of its own containers or this client.
fn external_wait(task: TaskStatus) -> Option<String> {
    let waiting = task.waiting?;
    match waiting.code {
        WaitCode::Dependency | WaitCode::Health | WaitCode::Exit | WaitCode::Client => None,
        _ => Some(waiting.message),
    }
}
