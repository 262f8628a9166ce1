//! Runs a container's health check on the agent's request, apart from the checks that Docker schedules.
//!
//! Docker has no call that ends an exec, so a check that has timed out keeps running. To keep such checks from piling
//! up, no other is started in that container until it has ended.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures::TryStreamExt;

use super::Connection;
use super::error::with_timeout;
use crate::model::RuntimeId;
use crate::ports::runtime::{READ_TIMEOUT, Result};

pub struct HealthChecks {
    client: Connection,
    /// Maps a container's id to the id of its exec that is not known to have ended.
    unfinished: Mutex<HashMap<String, String>>,
}

impl HealthChecks {
    pub fn new(client: Connection) -> HealthChecks {
        HealthChecks { client, unfinished: Mutex::default() }
    }

    /// Runs the command, and returns whether it exited with 0. The check fails at once if an earlier one still runs.
    pub async fn run(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool> {
        if self.has_running_check(id).await? {
            return Ok(false);
        }
        let config =
            ExecConfig { cmd: Some(argv), attach_stdout: Some(true), attach_stderr: Some(true), ..Default::default() };
        let client = self.client.get()?;
        let check = async {
            let exec_id = client.create_exec(id.as_str(), config).await?.id;
            self.unfinished().insert(id.to_string(), exec_id.clone());
            if let StartExecResults::Attached { mut output, .. } = client.start_exec(&exec_id, None).await? {
                while output.try_next().await?.is_some() {}
            }
            let exec = client.inspect_exec(&exec_id).await?;
            // A command can close its output and keep running.
            if exec.running != Some(true) {
                self.forget(id.as_str());
            }
            Ok(exec.exit_code == Some(0))
        };
        Ok(with_timeout(timeout, check).await?)
    }

    /// Stops tracking the container's unfinished check.
    pub fn forget(&self, container_id: &str) {
        self.unfinished().remove(container_id);
    }

    async fn has_running_check(&self, id: &RuntimeId) -> Result<bool> {
        let Some(exec_id) = self.unfinished().get(id.as_str()).cloned() else { return Ok(false) };
        match with_timeout(READ_TIMEOUT, self.client.get()?.inspect_exec(&exec_id)).await {
            Ok(exec) => Ok(exec.running == Some(true)),
            Err(error) if error.status() == Some(404) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn unfinished(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.unfinished.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
