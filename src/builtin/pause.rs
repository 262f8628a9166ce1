//! The pause program, which keeps a task's namespaces open until it is stopped.
//!
//! With `pidMode: task` it is the first process of the PID namespace, so it also reaps every orphaned process.

use std::io;
use std::pin::pin;

use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{SignalKind, signal};

pub async fn run() -> io::Result<()> {
    let mut stop = pin!(super::stop_signal()?);
    let mut child_exited = signal(SignalKind::child())?;
    loop {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        tokio::select! {
            () = &mut stop => return Ok(()),
            _ = child_exited.recv() => {}
        }
    }
}
