//! `exec`: a command in a running container, attached to as if it were a local one.

use std::io::{self, IsTerminal, Read, Write};

use bytes::Bytes;
use crossterm::terminal;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::failure::{Exit, Failure, Outcome};
use crate::api::{Channel, Client, Exec, Frame};
use crate::runtime::Stream;
use crate::runtime::docker::Command;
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
    if interactive && tty && !io::stdin().is_terminal() {
        return Err(Exit::BadInput.because("standard input is not a terminal; leave out -t"));
    }
    let command = Command { argv, stdin: interactive, terminal: tty.then(size), user, workdir, environment };
    let channel = client.exec(&Exec { target, container, command }).await?;
    let _raw = (interactive && tty).then(RawMode::enter).transpose()?;
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    tokio::select! {
        code = relay(channel, interactive, tty) => code,
        _ = terminate.recv() => Err(Exit::Failed.silently()),
        _ = hangup.recv() => Err(Exit::Failed.silently()),
    }
}

async fn relay(channel: Channel, interactive: bool, tty: bool) -> Outcome<i32> {
    let ((mut to_agent, mut from_agent), mut resized) = (channel.split(), signal(SignalKind::window_change())?);
    let (sender, mut typed) = mpsc::channel(4);
    if interactive {
        std::thread::spawn(move || read_input(&sender));
    }
    // The command can end with input unread, so a failure to send is not the end.
    let inward = async {
        loop {
            let _ = tokio::select! {
                Some(bytes) = typed.recv() => to_agent.send(Frame::Input(bytes)).await,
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
        never = inward => never,
        code = outward => code,
    }
}

/// The last piece is empty.
fn read_input(sender: &mpsc::Sender<Bytes>) {
    let mut buffer = vec![0; 32 << 10];
    loop {
        let length = io::stdin().read(&mut buffer).unwrap_or_default();
        if sender.blocking_send(Bytes::copy_from_slice(&buffer[..length])).is_err() || length == 0 {
            return;
        }
    }
}

fn size() -> [u16; 2] {
    terminal::window_size().ok().filter(|size| size.rows > 0).map_or([24, 80], |size| [size.rows, size.columns])
}

struct RawMode;

impl RawMode {
    fn enter() -> io::Result<RawMode> {
        terminal::enable_raw_mode().map(|()| RawMode)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
    }
}
