//! Makes a volume's calls on the ports, with the work on the host that comes before and after each CSI call.

use std::path::Path;
use std::time::Duration;

use futures::StreamExt;

use super::machine::{Answer, Effect};
use crate::model::Instance;
use crate::ports::Ports;
use crate::ports::csi::{Call, Code, Context, CsiError, Reply, Rpc};
use crate::ports::runtime::LogOptions;
use crate::ports::secrets::{FetchedSecrets, Redactor};
use crate::spec::VolumeMode;

/// How many lines of the driver's log are added to an error.
const LOG_TAIL_LINES: u32 = 3;
const LOG_TAIL_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes one call.
pub async fn perform(ports: Ports, effect: Effect) -> Result<Answer, CsiError> {
    match effect {
        Effect::CheckMount(target) => Ok(Answer::Mount(ports.host.check_mount(&target).await)),
        Effect::FindDevice(device) => Ok(ports.host.find_device(&device).map_or(Answer::NotYet, Answer::Device)),
        Effect::Csi { driver, call, makes_target } => {
            call_driver(&ports, &driver, *call, makes_target).await.map(Answer::Reply)
        }
    }
}

async fn call_driver(ports: &Ports, driver: &Instance, mut call: Call, makes_target: bool) -> Result<Reply, CsiError> {
    if let Some(folder) = folder_to_create(&call, makes_target) {
        ports.host.create_dir(folder).map_err(|error| CsiError::new(Code::Internal, error))?;
    }
    if takes_secrets(&call.rpc) {
        call.secrets = read_secrets(ports, &call).await?;
    }

    let result = ports.csi.call(&driver.run, call.clone()).await;
    let failure = result.as_ref().err().map(|error| format!("{:?}", error.code));
    ports.metrics.csi_called(&call.volume.driver, <&str>::from(&call.rpc), failure.as_deref());
    let reply = match result {
        Ok(reply) => reply,
        Err(error) if is_already_undone(&call.rpc, error.code) => Reply::Done,
        Err(error) => return Err(explain_error(ports, driver, &call.secrets, error).await),
    };

    if let Some(folder) = folder_to_remove(&call) {
        ports.host.clear(folder).map_err(|error| CsiError::new(Code::Internal, error))?;
    }
    Ok(reply)
}

/// The folder that must exist before the call. The CSI specification has the driver create the target itself.
fn folder_to_create(call: &Call, makes_target: bool) -> Option<&Path> {
    match &call.rpc {
        Rpc::Stage => call.staging.as_deref(),
        Rpc::Publish { target, .. } if makes_target && call.volume.form == VolumeMode::Filesystem => Some(target),
        Rpc::Publish { target, .. } => target.parent(),
        _ => None,
    }
}

/// The folder that is no longer needed once the call has succeeded.
fn folder_to_remove(call: &Call) -> Option<&Path> {
    match &call.rpc {
        Rpc::Unpublish { target } => Some(target),
        Rpc::Unstage => call.staging.as_deref(),
        _ => None,
    }
}

fn takes_secrets(rpc: &Rpc) -> bool {
    !matches!(rpc, Rpc::Describe(_) | Rpc::Unstage | Rpc::Unpublish { .. } | Rpc::Measure { .. })
}

/// Secrets are read again for each call, so a corrected secret takes effect at once and none stays in memory.
async fn read_secrets(ports: &Ports, call: &Call) -> Result<Context, CsiError> {
    let unreadable = |error| CsiError::new(Code::Unauthenticated, error);
    let references = &call.volume.secrets;
    let fetched = FetchedSecrets::all(&*ports.secrets, references.values().collect()).await.map_err(unreadable)?;
    let mut secrets = Context::new();
    for (key, reference) in references {
        secrets.insert(key.clone(), fetched.text(reference).map_err(unreadable)?);
    }
    Ok(secrets)
}

/// Whether the error of a teardown call shows that there is nothing to undo, because the driver does not know the
/// volume or does not implement the step.
///
/// `NotFound` from a detach does not count. A driver answers OK if the volume is gone, and `NotFound` only if it cannot
/// tell that the volume is detached.
fn is_already_undone(rpc: &Rpc, code: Code) -> bool {
    match code {
        Code::NotFound => {
            matches!(rpc, Rpc::Unpublish { .. } | Rpc::Unstage | Rpc::Delete | Rpc::DeleteSnapshot { .. })
        }
        Code::Unimplemented => matches!(rpc, Rpc::Unstage | Rpc::Detach { .. }),
        _ => false,
    }
}

/// Adds the end of the driver's log to its error, and redacts the secrets of both the volume and the driver.
async fn explain_error(ports: &Ports, driver: &Instance, secrets: &Context, error: CsiError) -> CsiError {
    let driver_log = log_tail(ports, driver).await;
    let redactor: Redactor = secrets.values().collect();
    let redact = |text: &str| ports.runtime.redact(&driver.container, redactor.redact(text));
    let mut explained = CsiError::new(error.code, redact(&format!("{:.500}", error.message)).await);
    if let Some(lines) = driver_log {
        explained.driver_log = Some(redact(&lines).await);
    }
    explained
}

/// The driver's last log lines, on one line.
async fn log_tail(ports: &Ports, driver: &Instance) -> Option<String> {
    let lines = ports
        .runtime
        .logs(&driver.container, LogOptions { tail: Some(LOG_TAIL_LINES), ..LogOptions::default() })
        .take_until(tokio::time::sleep(LOG_TAIL_TIMEOUT));
    let lines: Vec<_> =
        lines.filter_map(async |line| line.ok().map(|line| line.text.trim().to_owned())).collect().await;
    if lines.is_empty() { None } else { Some(lines.join(" | ")) }
}
