//! Inspects containers, and keeps their secrets out of what Docker says about them. A container holds its own values,
//! so this works for one that an earlier agent has created too.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bollard::models::ContainerInspectResponse;

use super::error::{QUICK, within};
use super::run_files::RunFiles;
use super::{Connection, labels, lenient, observe};
use crate::base::clock::Timestamp;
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

/// What only Docker knows of a container, for its task metadata.
#[derive(Default)]
pub struct Details {
    pub name: String,
    pub image_id: String,
    pub labels: BTreeMap<String, String>,
    /// When it was created, started and finished.
    pub times: [Option<Timestamp>; 3],
    pub log_driver: Option<String>,
    /// Only those of `awslogs`. Any other driver's can hold a secret.
    pub log_options: BTreeMap<String, String>,
    pub address: Option<IpAddr>,
    /// Each with its name, its source and its destination.
    pub mounts: Vec<[Option<String>; 3]>,
}

impl From<ContainerInspectResponse> for Details {
    fn from(answer: ContainerInspectResponse) -> Details {
        let options = observe::log_options(&answer).filter(|(key, _)| key.starts_with("awslogs-"));
        let log_options = options.map(|(key, value)| (key.clone(), value.clone())).collect();
        let (state, labels) = (answer.state.unwrap_or_default(), answer.config.and_then(|config| config.labels));
        Details {
            name: answer.name.unwrap_or_default().trim_start_matches('/').to_owned(),
            image_id: answer.image.unwrap_or_default(),
            labels: labels.into_iter().flatten().filter(|(label, _)| label != labels::ORDER).collect(),
            times: [answer.created, state.started_at, state.finished_at].map(|at| observe::time(&at)),
            log_driver: answer.host_config.and_then(|host| host.log_config?.typ),
            log_options,
            address: answer.network_settings.and_then(observe::address),
            mounts: answer.mounts.into_iter().flatten().map(|it| [it.name, it.source, it.destination]).collect(),
        }
    }
}
