//! `exec`: a command in a running container, attached to as if it were a local one.

use std::io::{self, Write};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::ui::terminal;
use crate::cli::ui::terminal::{RawMode, size};
use crate::client::{Client, ExecChannel};
use crate::model::ExecCommand;
use crate::model::api_v1::{ExecRequest, Frame};
use crate::ports::runtime::Stream;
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
    /// Set a variable
    #[arg(short, long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    environment: Vec<String>,
    /// A daemon, service, job, task family, or the start of a task id
    target: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

fn variable(text: &str) -> Result<String, &'static str> {
    text.contains('=').then(|| text.to_owned()).ok_or("write NAME=VALUE")
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    match attached(args, client).await {
        Ok(0) | Err(Failure { exit: Exit::PipeClosed, .. }) => Ok(()),
        Ok(code) => Err(u8::try_from(code).map_or(Exit::NotTheTask, Exit::Task).silently()),
        Err(failure) => Err(Failure { exit: Exit::NotTheTask, ..failure }),
    }
}

async fn attached(args: Args, client: &Client) -> Outcome<i32> {
    let Args { interactive, tty, container, user, workdir, environment, target, command: argv } = args;
    if interactive && tty {
        terminal::require()?;
    }
    let command = ExecCommand { argv, stdin: interactive, terminal: tty.then(size), user, workdir, environment };
    let channel = client.exec(&ExecRequest { target, container, command }).await?;
    let _raw = (interactive && tty).then(RawMode::enter).transpose()?;
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    tokio::select! {
        code = relay(channel, interactive, tty) => code,
        _ = terminate.recv() => Err(Exit::Failed.silently()),
        _ = hangup.recv() => Err(Exit::Failed.silently()),
    }
}

async fn relay(channel: ExecChannel, interactive: bool, tty: bool) -> Outcome<i32> {
    let ((mut to_agent, mut from_agent), mut resized) = (channel.split(), signal(SignalKind::window_change())?);
    let mut typed = interactive.then(terminal::input);
    // The command can end with input unread, so a failure to send is not the end.
    let inward = async {
        loop {
            let _ = tokio::select! {
                Some(piece) = async { Some(typed.as_mut()?.recv().await) } => {
                    typed.take_if(|_| piece.is_none());
                    to_agent.send(Frame::Input(piece.unwrap_or(Ok(Bytes::new()))?)).await
                }
                _ = resized.recv() => if tty { to_agent.send(Frame::Resize(size())).await } else { Ok(()) },
            };
        }
    };
    let outward = async {
        loop {
            match from_agent.try_next().await.ok().flatten() {
                Some(Frame::Output(Stream::Stdout, bytes)) => {
                    io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?
                }
                Some(Frame::Output(Stream::Stderr, bytes)) => io::stderr().write_all(&bytes)?,
                Some(Frame::Exit(code)) => return Ok(code),
                Some(Frame::Failed(why)) => return Err(Exit::Failed.because(format!("lost the command: {why}"))),
                _ => return Err(Exit::Unreachable.because("lost the agent; the command may still be running")),
            }
        }
    };
    tokio::select! {
        failure = inward => failure,
        code = outward => code,
    }
}
