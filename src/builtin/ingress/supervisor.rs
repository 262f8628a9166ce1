//! The proxy's first process. It restarts the child that serves, so that a crash is mended even while the agent is dead.

use std::pin::pin;
use std::time::Duration;
use std::{env, io};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::{Instant, sleep_until};

/// A child that keeps crashing is started no more often than this. Its clients wait in the sockets' queues meanwhile.
const RESTART_INTERVAL: Duration = Duration::from_millis(500);

pub async fn supervise(stop: impl Future<Output = ()>) -> io::Result<()> {
    let mut stop = pin!(stop);
    let executable = env::current_exe()?;
    loop {
        let started = Instant::now();
        let mut child = Command::new(&executable).args(env::args_os().skip(1)).arg("--child").spawn()?;
        tokio::select! {
            status = child.wait() => eprintln!("the proxy has ended ({}), and is started again", status?),
            () = &mut stop => {
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                    kill_process(pid, Signal::TERM)?;
                }
                return child.wait().await.map(drop);
            }
        }
        tokio::select! {
            () = sleep_until(started + RESTART_INTERVAL) => {}
            () = &mut stop => return Ok(()),
        }
    }
}
