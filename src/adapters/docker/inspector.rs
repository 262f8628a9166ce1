//! Inspects containers, and keeps their secrets out of what Docker says about them. A container holds its own values,
//! so this works for one that an earlier agent has created too.

use bollard::models::ContainerInspectResponse;

use super::error::{QUICK, within};
use super::run_files::RunFiles;
use super::{Connection, lenient, observe};
use crate::model::RuntimeId;
use crate::ports::runtime::{Result, RuntimeError};
use crate::ports::secrets::Redactor;

#[derive(Clone)]
pub struct Inspector {
    pub client: Connection,
    pub scratch: RunFiles,
}

impl Inspector {
    /// By its id or its name. `None` means that it certainly does not exist.
    pub async fn by_handle(&self, handle: &str) -> Result<Option<ContainerInspectResponse>> {
        let mut answer =
            match lenient::inspection(within(QUICK, self.client.get()?.inspect_container(handle, None)).await) {
                Err(failure) if failure.status() == Some(404) && failure.says("no such container") => return Ok(None),
                answer => answer?,
            };
        let mut state = answer.state.take();
        if let Some(state) = &mut state {
            let checks = state.health.iter_mut().flat_map(|health| health.log.iter_mut().flatten().last());
            let said: Vec<_> = checks
                .flat_map(|check| &mut check.output)
                .chain(&mut state.error)
                .filter(|it| !it.is_empty())
                .collect();
            let redactor = if said.is_empty() { Redactor::default() } else { self.veil_of(&answer) };
            said.into_iter().for_each(|text| *text = redactor.redact(text));
        }
        Ok(Some(ContainerInspectResponse { state, ..answer }))
    }

    pub async fn redact(&self, id: &RuntimeId) -> Result<Redactor> {
        Ok(self.by_handle(id.as_str()).await?.map(|answer| self.veil_of(&answer)).unwrap_or_default())
    }

    /// An error that cannot be veiled is not shown.
    pub async fn veiled(&self, id: &RuntimeId, error: RuntimeError) -> RuntimeError {
        if matches!(error, RuntimeError::Unavailable(_)) {
            return error;
        }
        self.redact(id).await.map_or_else(|status_unknown| status_unknown, |redactor| error.redacted(&redactor))
    }

    fn veil_of(&self, answer: &ContainerInspectResponse) -> Redactor {
        let Some((assignment, index)) = observe::owner(answer).filter(|(assignment, _)| assignment.task.has_secrets())
        else {
            return Redactor::default();
        };
        let (definition, routed) = (assignment.task.member(index), assignment.task.router_secrets());
        let mut redactor: Redactor = self.scratch.secret_files(&assignment.run, index).collect();
        for (name, value) in observe::variables(answer) {
            if definition.secrets.variables.contains_key(name)
                || routed.iter().any(|(_, _, variable, _)| variable == name)
            {
                redactor.add(value);
            } else if !definition.secrets.environment_files.is_empty()
                && !definition.environment.contains_key(name)
                && name != "PATH"
            {
                redactor.add_unless_short(value);
            }
        }
        let is_secret =
            |key: &str| definition.log_configuration.as_ref().is_some_and(|logs| logs.secret_options.contains_key(key));
        observe::log_options(answer).filter(|(key, _)| is_secret(key)).for_each(|(_, value)| redactor.add(value));
        redactor
    }
}
