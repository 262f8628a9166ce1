//! The proxy's first process. It restarts the child that serves, so that it recovers from a crash without the agent.

use std::pin::pin;
use std::time::Duration;
use std::{env, io};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::{Instant, sleep_until};

/// A child that keeps crashing is started no more often than this. Its clients wait in the sockets' queues meanwhile.
const RESTART_INTERVAL: Duration = Duration::from_millis(500);

/// With these settings glibc's allocator does not hand buffers back and forth to the kernel. Its cache for each thread
/// keeps the default size, because a larger one fills with megabytes of blocks as connections come and go.
const ALLOCATOR_SETTINGS: &str = "glibc.malloc.mmap_threshold=1048576:glibc.malloc.trim_threshold=4194304";

pub async fn supervise(stop: impl Future<Output = ()>) -> io::Result<()> {
    let mut stop = pin!(stop);
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).arg("--child").env("GLIBC_TUNABLES", ALLOCATOR_SETTINGS);
    loop {
        let started = Instant::now();
        let mut child = command.spawn()?;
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
