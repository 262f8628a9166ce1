//! A user's command in a running container.

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use futures::{StreamExt, TryStreamExt};

use super::Docker;
use super::error::{Failure, QUICK, within};
use crate::model::{ExecCommand, RuntimeId};
use crate::ports::runtime::{Exec, ExecSession, Result, RuntimeError, Stream};

#[async_trait]
impl Exec for Docker {
    async fn exec(&self, container: &RuntimeId, command: ExecCommand) -> Result<ExecSession> {
        let (client, tty) = (self.client.get()?, command.terminal.is_some());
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
        let id = within(QUICK, client.create_exec(container.as_str(), config)).await?.id;
        let started = within(QUICK, client.start_exec(&id, Some(StartExecOptions { tty, ..Default::default() })));
        let StartExecResults::Attached { input, output } = started.await? else {
            return Err(RuntimeError::Refused("Docker has not attached the command".to_owned()));
        };
        // Before API 1.42, the size can be set only once it runs.
        if let Some(size) = command.terminal {
            self.resize(&id, size).await;
        }
        let sorted = |piece: LogOutput| {
            (
                if matches!(piece, LogOutput::StdErr { .. }) { Stream::Stderr } else { Stream::Stdout },
                piece.into_bytes(),
            )
        };
        Ok(ExecSession { id, input, output: output.map_ok(sorted).map_err(Failure::Client).err_into().boxed() })
    }

    async fn resize(&self, session: &str, [rows, columns]: [u16; 2]) {
        if let Ok(client) = self.client.get() {
            let _ = within(QUICK, client.resize_exec(session, ResizeExecOptions { h: rows.into(), w: columns.into() }))
                .await;
        }
    }

    /// The output can end a moment before Docker knows the code.
    async fn exit_code(&self, session: &str) -> Result<i32> {
        let client = self.client.get()?;
        let known = async {
            loop {
                let found = client.inspect_exec(session).await?;
                match found.exit_code.filter(|_| found.running != Some(true)) {
                    Some(code) => return Ok(code.try_into().unwrap_or(-1)),
                    None => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
                }
            }
        };
        Ok(within(QUICK, known).await?)
    }
}
