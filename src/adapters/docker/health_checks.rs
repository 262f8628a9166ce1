//! The agent's own runs of a container's health check. Docker has no call that ends an exec, so one that has passed its
//! timeout runs on, and no other is started in that container until it has ended.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures::TryStreamExt;

use super::Connection;
use super::error::{QUICK, within};
use crate::model::RuntimeId;
use crate::ports::runtime::Result;

pub struct HealthChecks {
    client: Connection,
    /// By container, the exec that has not been seen to end.
    unfinished: Mutex<HashMap<String, String>>,
}

impl HealthChecks {
    pub fn new(client: Connection) -> HealthChecks {
        HealthChecks { client, unfinished: Mutex::default() }
    }

    fn unfinished(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.unfinished.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self, container: &str) {
        self.unfinished().remove(container);
    }

    pub async fn passes(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool> {
        if self.is_running(id).await? {
            return Ok(false);
        }
        let config =
            ExecConfig { cmd: Some(argv), attach_stdout: Some(true), attach_stderr: Some(true), ..Default::default() };
        let client = self.client.get()?;
        let run = async {
            let exec = client.create_exec(id.as_str(), config).await?.id;
            self.unfinished().insert(id.to_string(), exec.clone());
            if let StartExecResults::Attached { mut output, .. } = client.start_exec(&exec, None).await? {
                while output.try_next().await?.is_some() {}
            }
            let ended = client.inspect_exec(&exec).await?;
            // A command can close its output and go on.
            if ended.running != Some(true) {
                self.forget(id.as_str());
            }
            Ok(ended.exit_code == Some(0))
        };
        Ok(within(timeout, run).await?)
    }

    async fn is_running(&self, id: &RuntimeId) -> Result<bool> {
        let Some(exec) = self.unfinished().get(id.as_str()).cloned() else { return Ok(false) };
        match within(QUICK, self.client.get()?.inspect_exec(&exec)).await {
            Err(failure) if failure.status() == Some(404) => Ok(false),
            found => Ok(found?.running == Some(true)),
        }
    }
}
