//! Implements [`Exec`], which runs a user's command in a running container.

use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::Docker;
use super::error::{CallError, with_timeout};
use crate::model::{ExecCommand, RuntimeId};
use crate::ports::runtime::{Exec, ExecSession, READ_TIMEOUT, Result, RuntimeError, Stream};

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[async_trait]
impl Exec for Docker {
    async fn exec(&self, container: &RuntimeId, command: ExecCommand) -> Result<ExecSession> {
        let client = self.client.get()?;
        let tty = command.terminal.is_some();
        let config = ExecConfig {
            cmd: Some(command.argv),
            attach_stdin: Some(command.stdin),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            console_size: command.terminal.map(|size| size.map(Into::into).into()),
            user: command.user,
            working_dir: command.workdir,
            env: Some(command.environment),
            ..Default::default()
        };
        let id = with_timeout(READ_TIMEOUT, client.create_exec(container.as_str(), config)).await?.id;
        let start = client.start_exec(&id, Some(StartExecOptions { tty, ..Default::default() }));
        let StartExecResults::Attached { input, output } = with_timeout(READ_TIMEOUT, start).await? else {
            return Err(RuntimeError::Refused("Docker has not attached the command".to_owned()));
        };
        // Before API 1.42, Docker ignores `console_size`, and the size can be set only once the command runs.
        if let Some(size) = command.terminal {
            self.resize(&id, size).await;
        }
        Ok(ExecSession { id, input, output: output.map_ok(with_stream).map_err(CallError::Client).err_into().boxed() })
    }

    async fn resize(&self, session_id: &str, [rows, columns]: [u16; 2]) {
        if let Ok(client) = self.client.get() {
            let size = ResizeExecOptions { h: rows.into(), w: columns.into() };
            let _ = with_timeout(READ_TIMEOUT, client.resize_exec(session_id, size)).await;
        }
    }

    /// Polls, because the output can end a moment before Docker knows the exit code.
    async fn exit_code(&self, session_id: &str) -> Result<i32> {
        let client = self.client.get()?;
        let poll = async {
            loop {
                let exec = client.inspect_exec(session_id).await?;
                if exec.running != Some(true)
                    && let Some(code) = exec.exit_code
                {
                    return Ok(code.try_into().unwrap_or(-1));
                }
                tokio::time::sleep(EXIT_POLL_INTERVAL).await;
            }
        };
        Ok(with_timeout(READ_TIMEOUT, poll).await?)
    }
}

fn with_stream(output: LogOutput) -> (Stream, Bytes) {
    let stream = if matches!(output, LogOutput::StdErr { .. }) { Stream::Stderr } else { Stream::Stdout };
    (stream, output.into_bytes())
}
