//! Runs `notify.command` once, so that it can neither take long nor leave anything behind.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures::future::{join, maybe_done};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStderr;

use crate::base::clock::Roughly;

/// This much of the command's standard error goes into the agent's log if the command fails.
const STDERR_BYTES_MAX: u64 = 300;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{0:?} cannot be run: {1}")]
    Io(String, io::Error),
    #[error("it did not end within {}, and was killed", Roughly(*.0))]
    TimedOut(Duration),
    #[error("{0}, with the standard error {1:?}")]
    Exited(ExitStatus, String),
}

pub struct Command {
    pub program: String,
    pub arguments: Vec<String>,
    pub timeout: Duration,
    /// With this in its environment, the command can call `longshore`.
    pub state_dir: PathBuf,
}

/// Dropping it kills the command and all that it has started.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

impl Command {
    pub async fn run(&self, input: String) -> Result<(), CommandError> {
        let io_error = |error| CommandError::Io(self.program.clone(), error);
        let mut child = tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .env("LONGSHORE_STATE_DIR", &self.state_dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(io_error)?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).map(ProcessGroup);
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let stderr = child.stderr.take().expect("stderr is piped");

        let mut said = Vec::new();
        let exit = async {
            // The command need not read its input.
            let _ = stdin.write_all(input.as_bytes()).await;
            drop(stdin);
            let status = child.wait().await;
            drop(group);
            status
        };
        // A process that has left the group can hold the standard error open after the command has exited.
        let mut exit = pin!(maybe_done(exit));
        let _ = tokio::time::timeout(self.timeout, join(exit.as_mut(), read_beginning(stderr, &mut said))).await;
        let status = exit.take_output().ok_or(CommandError::TimedOut(self.timeout))?.map_err(io_error)?;
        if !status.success() {
            return Err(CommandError::Exited(status, String::from_utf8_lossy(&said).trim().to_owned()));
        }
        Ok(())
    }
}

/// Keeps the beginning and discards the rest, so that the command is never blocked by its own output.
async fn read_beginning(mut stderr: ChildStderr, beginning: &mut Vec<u8>) -> io::Result<u64> {
    (&mut stderr).take(STDERR_BYTES_MAX).read_to_end(beginning).await?;
    tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a script whose state directory is `dir`.
    async fn run(script: &str, dir: &tempfile::TempDir, timeout: Duration) -> Result<(), String> {
        let arguments = vec!["-c".to_owned(), format!("cd \"$LONGSHORE_STATE_DIR\"; {script}")];
        let command = Command { program: "sh".to_owned(), arguments, timeout, state_dir: dir.path().into() };
        command.run("{}\n".to_owned()).await.map_err(|error| error.to_string())
    }

    /// Waits until the process whose id is in the file `pid` has died.
    async fn wait_for_death(dir: &tempfile::TempDir) {
        let stat = format!("/proc/{}/stat", std::fs::read_to_string(dir.path().join("pid")).unwrap().trim());
        let died = async {
            while std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(LONG, died).await.expect("the process dies");
    }

    const LONG: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn the_command_gets_its_input_and_leaves_nothing_running() {
        let dir = tempfile::tempdir().unwrap();
        run("cat >input; sleep 300 & echo $! >pid", &dir, LONG).await.unwrap();
        assert_eq!(std::fs::read_to_string(dir.path().join("input")).unwrap(), "{}\n");
        wait_for_death(&dir).await;
    }

    #[tokio::test]
    async fn a_command_that_hangs_is_killed_with_its_children() {
        let dir = tempfile::tempdir().unwrap();
        let script = "trap '' TERM; sleep 300 & echo $! >new; mv new pid; wait";
        // On a busy machine, the command may need more than its time to get going.
        while !dir.path().join("pid").exists() {
            assert!(run(script, &dir, Duration::from_millis(200)).await.unwrap_err().contains("did not end within"));
        }
        wait_for_death(&dir).await;
    }

    #[tokio::test]
    async fn a_failure_quotes_only_the_beginning_of_a_flood() {
        let dir = tempfile::tempdir().unwrap();
        let error = run("seq 200000; seq 200000 >&2; exit 3", &dir, LONG).await.unwrap_err();
        assert!(error.starts_with("exit status: 3, with the standard error \"1\\n2") && error.len() < 600, "{error}");
    }
}
