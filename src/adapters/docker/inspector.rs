//! Inspects containers, and redacts their secrets from what Docker says about them.
//!
//! The secrets are read back from the container itself, so this also works for one that an earlier agent created.

use bollard::models::{ContainerInspectResponse, ContainerState};

use super::error::with_timeout;
use super::run_files::RunFiles;
use super::{Connection, lenient, metadata, observe};
use crate::model::RuntimeId;
use crate::ports::runtime::{READ_TIMEOUT, Result, RuntimeError};
use crate::ports::secrets::Redactor;

#[derive(Clone)]
pub struct Inspector {
    pub client: Connection,
    pub run_files: RunFiles,
}

impl Inspector {
    /// Inspects a container, and redacts its start error and the output of its latest health check. `None` means that
    /// the container certainly does not exist.
    pub async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInspectResponse>> {
        let result = with_timeout(READ_TIMEOUT, self.client.get()?.inspect_container(id_or_name, None)).await;
        let mut response = match lenient::inspection(result) {
            Ok(response) => response,
            Err(error) if error.status() == Some(404) && error.message_contains("no such container") => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        let mut state = response.state.take();
        let texts = state.as_mut().map(texts_to_redact).unwrap_or_default();
        if !texts.is_empty() {
            let redactor = self.redactor_from(&response);
            for text in texts {
                *text = redactor.redact(text);
            }
        }
        Ok(Some(ContainerInspectResponse { state, ..response }))
    }

    /// Returns a redactor for the container's secrets. It hides nothing if the container does not exist.
    pub async fn redactor(&self, id: &RuntimeId) -> Result<Redactor> {
        Ok(self.inspect(id.as_str()).await?.map(|response| self.redactor_from(&response)).unwrap_or_default())
    }

    /// Redacts one of Docker's errors about a container. If the secrets cannot be read, the original is not safe to
    /// show, so the error from reading them is returned in its place.
    pub async fn redact_error(&self, id: &RuntimeId, error: RuntimeError) -> RuntimeError {
        if matches!(error, RuntimeError::Unavailable(_)) {
            return error;
        }
        match self.redactor(id).await {
            Ok(redactor) => error.redacted(&redactor),
            Err(inspect_error) => inspect_error,
        }
    }

    fn redactor_from(&self, response: &ContainerInspectResponse) -> Redactor {
        let Some((assignment, index)) = observe::membership(response) else { return Redactor::default() };
        if !assignment.task.has_secrets() {
            return Redactor::default();
        }
        let definition = assignment.task.member(index);
        let router_secrets = assignment.task.router_secrets();
        let mut redactor: Redactor = self.run_files.read_secrets(&assignment.run, index).collect();

        for (name, value) in observe::variables(response) {
            let is_secret = definition.secrets.variables.contains_key(name)
                || router_secrets.iter().any(|(_, _, variable, _)| variable == name);
            // The container does not record which variables came from an environment file, so any variable that the
            // definition does not state may have.
            let may_be_from_file = !definition.secrets.environment_files.is_empty()
                && !definition.environment.contains_key(name)
                && name != "PATH"
                && !metadata::VARIABLES.iter().any(|(own, _)| *own == name);
            if is_secret {
                redactor.add(value);
            } else if may_be_from_file {
                redactor.add_unless_short(value);
            }
        }
        if let Some(logs) = &definition.log_configuration {
            for (key, value) in observe::log_options(response) {
                if logs.secret_options.contains_key(key) {
                    redactor.add(value);
                }
            }
        }
        redactor
    }
}

/// Returns the texts in a container's state that the agent shows and that can quote a secret.
fn texts_to_redact(state: &mut ContainerState) -> Vec<&mut String> {
    let check_output = state.health.as_mut().and_then(|health| health.log.as_mut()?.last_mut()?.output.as_mut());
    [check_output, state.error.as_mut()].into_iter().flatten().filter(|text| !text.is_empty()).collect()
}
