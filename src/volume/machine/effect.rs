//! Builds the arguments of a volume's calls.

use std::sync::Arc;

use super::progress::{Creation, Step};
use super::{Effect, Operation, VolumeMachine, driver_instance};
use crate::model::RunId;
use crate::ports::csi::{Call, Context, Layout, Rpc};
use crate::spec::CsiVolume;

impl VolumeMachine {
    /// Returns the call for an operation from [`prepare_call`](VolumeMachine::prepare_call), and marks it as in flight.
    pub fn begin_call(&mut self, operation: &Operation, layout: &Layout) -> Option<Effect> {
        let spec = &self.assignment.spec;
        let effect = match operation {
            Operation::Verify(user) => Effect::CheckMount(layout.target(&spec.driver, &self.assignment.name, user)),
            Operation::FindDevice => Effect::FindDevice(spec.device.clone()?),
            _ => Effect::Csi {
                driver: driver_instance(&self.assignment, operation.side()?)?.clone(),
                call: Box::new(self.csi_call(self.rpc(operation, layout)?, layout)),
                makes_target: self.assignment.makes_target,
            },
        };
        self.in_flight = Some(operation.clone());
        Some(effect)
    }

    /// The arguments that are specific to the operation, or `None` if it is not a CSI call.
    fn rpc(&self, operation: &Operation, layout: &Layout) -> Option<Rpc> {
        let assignment = &self.assignment;
        let progress = &self.progress;
        let target = |user: &RunId| layout.target(&assignment.spec.driver, &assignment.name, user);
        let mounted_path = || match progress.published_user() {
            Some(user) => target(user),
            None => layout.staging(&assignment.spec.driver, &assignment.name),
        };
        Some(match operation {
            Operation::Describe(side) => Rpc::Describe(*side),
            Operation::Create => {
                // The assignment has the id of the current definition's snapshot only, not that of an earlier request.
                let is_current = self.request.from_snapshot == assignment.spec.from_snapshot;
                Rpc::Create { snapshot: if is_current { assignment.source.clone() } else { None } }
            }
            Operation::Delete => Rpc::Delete,
            Operation::Attach => Rpc::Attach { node: progress.node_id.clone() },
            Operation::Detach => Rpc::Detach { node: progress.node_id.clone() },
            Operation::DetachFenced(node) => Rpc::Detach { node: node.clone() },
            Operation::Stage => Rpc::Stage,
            Operation::Unstage => Rpc::Unstage,
            Operation::Publish(user) => {
                Rpc::Publish { target: target(user), read_only: progress.targets.get(user)?.read_only }
            }
            Operation::Unpublish(user) => Rpc::Unpublish { target: target(user) },
            Operation::Expand => Rpc::Expand,
            Operation::ExpandOnNode => Rpc::ExpandOnNode { path: mounted_path() },
            Operation::Snapshot(name) => {
                let short_name = progress.snapshots.get(name)?.short_name.clone();
                Rpc::Snapshot { name: short_name.unwrap_or_else(|| assignment.csi_snapshot_name(name)) }
            }
            Operation::DeleteSnapshot(name) => Rpc::DeleteSnapshot { id: progress.snapshots.get(name)?.id.clone()? },
            Operation::Measure => Rpc::Measure { path: mounted_path() },
            Operation::Verify(_) | Operation::FindDevice | Operation::Impossible(_) => return None,
        })
    }

    /// Adds the arguments that all CSI calls share.
    fn csi_call(&self, rpc: Rpc, layout: &Layout) -> Call {
        let assignment = &self.assignment;
        let progress = &self.progress;
        let volume = match rpc {
            // A create may repeat an earlier request, but it always uses the current secrets.
            Rpc::Create { .. } => {
                Arc::new(CsiVolume { secrets: assignment.spec.secrets.clone(), ..CsiVolume::clone(&self.request) })
            }
            _ => assignment.spec.clone(),
        };
        let (id, mut volume_context) = match &progress.creation {
            Creation::Created { id, context, .. } => (id.clone(), context.clone()),
            Creation::NotCreated | Creation::Requested(_) => (String::new(), Context::new()),
        };
        volume_context.extend(assignment.spec.context.clone());
        let mut publish_context = progress.publish_context.clone();
        if let Some(path) = &self.device {
            publish_context.insert("devicePath".to_owned(), path.clone());
        }
        let uses_staging = progress.staged != Step::NotDone;
        Call {
            rpc,
            name: progress.short_name.clone().unwrap_or_else(|| assignment.csi_name.clone()),
            id,
            volume,
            capabilities: self.capabilities.clone(),
            volume_context,
            publish_context,
            staging: uses_staging.then(|| layout.staging(&assignment.spec.driver, &assignment.name)),
            secrets: Context::new(),
        }
    }
}
