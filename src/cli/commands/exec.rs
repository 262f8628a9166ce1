//! `exec`: runs a command in a running container, and connects it to this process's input and output.

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::ui::terminal::{RawMode, size};
use crate::cli::ui::{printer, terminal};
use crate::cli::variable;
use crate::client::{Client, ExecChannel};
use crate::model::ExecCommand;
use crate::model::api_v1::{ExecRequest, Frame};
use crate::spec::Name;

#[derive(clap::Args)]
pub struct Args {
    /// Pass standard input on
    #[arg(short, long)]
    interactive: bool,
    /// Give it a terminal
    #[arg(short, long)]
    tty: bool,
    /// The container to enter [default: the first essential one]
    #[arg(short, long, value_name = "NAME")]
    container: Option<Name>,
    /// Run it as this user
    #[arg(short, long)]
    user: Option<String>,
    /// Run it in this folder
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// Set a variable; without a value, pass on the one that is set here
    #[arg(short, long = "env", value_name = "NAME[=VALUE]")]
    environment: Vec<String>,
    /// A daemon, service, job, task family, or the start of a task id
    target: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    match run_attached(args, client).await {
        Ok(0) | Err(Failure { exit: Exit::PipeClosed, .. }) => Ok(()),
        Ok(code) => Err(u8::try_from(code).map_or(Exit::OwnFailure, Exit::Task).silently()),
        Err(failure) => Err(failure.of_own()),
    }
}

/// Runs the command, and gives its exit code.
async fn run_attached(args: Args, client: &Client) -> Outcome<i32> {
    let Args { interactive, tty, container, user, workdir, environment, target, command: argv } = args;
    if interactive && tty {
        terminal::require()?;
    }
    let assignment = |text: &String| variable::name_and_value(text).map(|(name, value)| format!("{name}={value}"));
    let environment = environment.iter().map(assignment).collect::<Outcome<_>>()?;
    let command = ExecCommand { argv, stdin: interactive, terminal: tty.then(size), user, workdir, environment };
    let channel = client.exec(&ExecRequest { target, container, command }).await?;
    let _raw_mode = if interactive && tty { Some(RawMode::enter()?) } else { None };
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        code = relay(channel, interactive, tty) => code,
        _ = terminate.recv() => Err(Exit::Failed.silently()),
        _ = hangup.recv() => Err(Exit::Failed.silently()),
    }
}

/// Copies input and window sizes to the agent, and output from it, until the command exits.
async fn relay(channel: ExecChannel, interactive: bool, tty: bool) -> Outcome<i32> {
    let (mut to_agent, mut from_agent) = channel.split();
    let mut resized = signal(SignalKind::window_change())?;
    let mut stdin = interactive.then(terminal::input);
    let send_input = async {
        loop {
            let frame = tokio::select! {
                Some(chunk) = async { Some(stdin.as_mut()?.recv().await) } => match chunk {
                    Some(chunk) => Frame::Input(chunk?),
                    // An empty frame marks the end of the input.
                    None => {
                        stdin = None;
                        Frame::Input(Bytes::new())
                    }
                },
                _ = resized.recv() => if tty { Frame::Resize(size()) } else { continue },
            };
            // The command can exit with input unread, so a failure to send does not end the relay.
            let _ = to_agent.send(frame).await;
        }
    };
    let print_output = async {
        loop {
            match from_agent.try_next().await.ok().flatten() {
                Some(Frame::Output(stream, bytes)) => printer::write(stream, &bytes)?,
                Some(Frame::Exit(code)) => return Ok(code),
                Some(Frame::Failed(why)) => return Err(Exit::Failed.because(format!("lost the command: {why}"))),
                _ => return Err(Exit::Unreachable.because("lost the agent; the command may still be running")),
            }
        }
    };
    tokio::select! {
        failure = send_input => failure,
        code = print_output => code,
    }
}
