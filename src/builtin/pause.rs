//! Holds a task's namespaces. With `pidMode: task` it is their first process, and so inherits every orphan.

use std::io;
use std::pin::pin;

use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{SignalKind, signal};

pub async fn run() -> io::Result<()> {
    let (mut stop, mut child_exited) = (pin!(super::stop_signal()?), signal(SignalKind::child())?);
    loop {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        tokio::select! {
            () = &mut stop => return Ok(()),
            _ = child_exited.recv() => {}
        }
    }
}
