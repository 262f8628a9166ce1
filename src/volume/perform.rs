//! Makes a volume's calls, with what the host must do before and after each.

use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;

use super::Machine;
use super::observe::instance;
use super::plan::Op;
use super::record::{Creation, Step};
use crate::model::{Instance, RunId, StopReason};
use crate::ports::Ports;
use crate::ports::csi::{Call, Code, CsiError, Layout, Reply, Rpc};
use crate::ports::host::Mount;
use crate::ports::runtime::LogOptions;
use crate::ports::secrets::{Fetched, Redactor};
use crate::spec::{CsiVolume, Device, VolumeMode};
use crate::telemetry::metrics;

const LAST_LINES: u32 = 3;
const LOGS_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Answer {
    Replied(Reply),
    Examined(Mount),
    Device(String),
    NotYet,
}

/// A call with everything that it takes to make it.
pub enum Effect {
    Examine(PathBuf),
    Find(Device),
    Call { driver: Instance, call: Box<Call>, makes_target: bool },
}

impl Machine {
    pub(super) fn effect(&self, op: &Op, layout: &Layout) -> Option<Effect> {
        let (assignment, progress) = (&self.assignment, &self.progress);
        let staging = layout.staging(&assignment.spec.driver, &assignment.name);
        let target = |user: &RunId| layout.target(&assignment.spec.driver, &assignment.name, user);
        let mounted = || self.mounted_user().map_or_else(|| staging.clone(), target);
        let rpc = match op {
            Op::Impossible(_) => return None,
            Op::Verify(user) => return Some(Effect::Examine(target(user))),
            Op::FindDevice => return assignment.spec.device.clone().map(Effect::Find),
            Op::Describe(side) => Rpc::Describe(*side),
            Op::Create => Rpc::Create {
                snapshot: assignment
                    .source
                    .clone()
                    .filter(|_| self.request.from_snapshot == assignment.spec.from_snapshot),
            },
            Op::Delete => Rpc::Delete,
            Op::Attach => Rpc::Attach { node: progress.node.clone() },
            Op::Detach => Rpc::Detach { node: progress.node.clone() },
            Op::Stage => Rpc::Stage,
            Op::Unstage => Rpc::Unstage,
            Op::Publish(user) => {
                Rpc::Publish { target: target(user), read_only: progress.targets.get(user)?.read_only }
            }
            Op::Unpublish(user) => Rpc::Unpublish { target: target(user) },
            Op::Expand => Rpc::Expand,
            Op::ExpandOnNode => Rpc::ExpandOnNode { path: mounted() },
            Op::Snapshot(name) => Rpc::Snapshot {
                name: progress
                    .snapshots
                    .get(name)?
                    .short_name
                    .clone()
                    .unwrap_or_else(|| assignment.csi_snapshot_name(name)),
            },
            Op::DeleteSnapshot(name) => Rpc::DeleteSnapshot { id: progress.snapshots.get(name)?.id.clone()? },
            Op::Measure => Rpc::Measure { path: mounted() },
        };
        let (volume, id, mut volume_context) = match &progress.creation {
            Creation::Done { id, context, .. } => (assignment.spec.clone(), id.clone(), context.clone()),
            Creation::Maybe(_) if *op == Op::Create => {
                let mut again = CsiVolume::clone(&self.request);
                again.secrets.clone_from(&assignment.spec.secrets);
                (again.into(), String::new(), Default::default())
            }
            Creation::No | Creation::Maybe(_) => (assignment.spec.clone(), String::new(), Default::default()),
        };
        volume_context.extend(assignment.spec.context.clone());
        let mut publish_context = progress.publish_context.clone();
        publish_context.extend(self.device.clone().map(|path| ("devicePath".to_owned(), path)));
        let call = Call {
            rpc,
            name: progress.short_name.clone().unwrap_or_else(|| assignment.csi_name.clone()),
            id,
            volume,
            capabilities: self.capabilities.clone(),
            volume_context,
            publish_context,
            staging: (progress.staged != Step::No).then_some(staging),
            secrets: Default::default(),
        };
        Some(Effect::Call {
            driver: instance(assignment, op.side()?)?.clone(),
            call: Box::new(call),
            makes_target: assignment.makes_target,
        })
    }
}

pub async fn perform(ports: Ports, effect: Effect) -> Result<Answer, CsiError> {
    match effect {
        Effect::Examine(target) => Ok(Answer::Examined(ports.host.examine(&target).await)),
        Effect::Find(device) => Ok(ports.host.find_device(&device).map_or(Answer::NotYet, Answer::Device)),
        Effect::Call { driver, mut call, makes_target } => {
            prepare(&ports, &mut call, makes_target).await?;
            let (rpc, staging, secrets) = (call.rpc.clone(), call.staging.clone(), call.secrets.clone());
            let plugin = call.volume.driver.clone();
            let reply = ports.csi.call(&driver.run, *call).await;
            let failure = reply.as_ref().err().map(|error| format!("{:?}", error.code));
            metrics::csi_called(&plugin, <&str>::from(&rpc), failure.as_deref());
            let reply = match reply {
                Ok(reply) => reply,
                Err(error) if leaves_nothing_to_undo(&rpc, error.code) => Reply::Done,
                Err(error) => {
                    let message = format!("{:.500}{}", error.message, last_lines(&ports, &driver).await);
                    let message = secrets.values().collect::<Redactor>().redact(&message);
                    return Err(CsiError::new(error.code, ports.runtime.redact(&driver.container, message).await));
                }
            };
            let cleared = match rpc {
                Rpc::Unpublish { target } => Some(target),
                Rpc::Unstage => staging,
                _ => None,
            };
            cleared
                .map_or(Ok(()), |path| ports.host.clear(&path))
                .map_err(|error| CsiError::new(Code::Internal, error))?;
            Ok(Answer::Replied(reply))
        }
    }
}

/// What the driver does not know or does not do, it has not done. A detach is the exception: there a driver answers OK
/// for a volume that is gone, and `NotFound` if it cannot tell that the volume is detached.
fn leaves_nothing_to_undo(rpc: &Rpc, code: Code) -> bool {
    match code {
        Code::NotFound => {
            matches!(rpc, Rpc::Unpublish { .. } | Rpc::Unstage | Rpc::Delete | Rpc::DeleteSnapshot { .. })
        }
        Code::Unimplemented => matches!(rpc, Rpc::Unstage | Rpc::Detach { .. }),
        _ => false,
    }
}

/// Secrets are read for each call, so a corrected one counts at once, and none is kept.
async fn prepare(Ports { host, secrets, .. }: &Ports, call: &mut Call, makes_target: bool) -> Result<(), CsiError> {
    let folder = match &call.rpc {
        Rpc::Describe(_) | Rpc::Unstage | Rpc::Unpublish { .. } | Rpc::Measure { .. } => return Ok(()),
        Rpc::Stage => call.staging.as_deref(),
        Rpc::Publish { target, .. } if makes_target && call.volume.form == VolumeMode::Filesystem => {
            Some(target.as_path())
        }
        Rpc::Publish { target, .. } => target.parent(),
        _ => None,
    };
    folder.map_or(Ok(()), |folder| host.make_folder(folder)).map_err(|error| CsiError::new(Code::Internal, error))?;
    let unread = |error| CsiError::new(Code::Unauthenticated, error);
    let fetched = Fetched::all(&**secrets, call.volume.secrets.values().collect()).await.map_err(unread)?;
    for (key, from) in &call.volume.secrets {
        call.secrets.insert(key.clone(), fetched.text(from).map_err(unread)?);
    }
    Ok(())
}

async fn last_lines(ports: &Ports, driver: &Instance) -> String {
    let lines = ports
        .runtime
        .logs(&driver.container, LogOptions { tail: Some(LAST_LINES), ..LogOptions::default() })
        .take_until(tokio::time::sleep(LOGS_TIMEOUT));
    let lines: Vec<_> =
        lines.filter_map(async |line| line.ok().map(|line| line.text.trim().to_owned())).collect().await;
    if lines.is_empty() { String::new() } else { format!("{}\"{}\"", StopReason::LAST_LINES, lines.join(" | ")) }
}
