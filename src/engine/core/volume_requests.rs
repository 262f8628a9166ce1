//! What users ask of volumes: declaring them in a stack, and the `volume` commands.

use std::sync::Arc;

use super::volumes::Volume;
use super::{Core, TrackedRun, VolumeRecord, WorkloadRecord};
use crate::base::text::{listed, suggestion};
use crate::model::{Change, ChangeKind, RequestError, Subject, VolumeAction, VolumeState};
use crate::spec::{CsiVolume, Name, Problem, Problems, Stack};

impl Core {
    /// A volume that its stack has dropped stays, even with `--prune`: only `volume remove` deletes data.
    pub(super) fn apply_volumes(&mut self, stack: &Stack) -> Result<Vec<Change>, Problems> {
        let mut changes = Vec::new();
        for (name, spec) in &stack.volumes {
            let change = self.declare(name, Some(&stack.name), spec);
            let change =
                change.map_err(|problem| problem.under(&format!("volumes.{name}")).in_file(stack.file.as_deref()))?;
            changes.push(change.of(Subject::Volume, name));
        }
        let left = self
            .volume_records()
            .filter(|old| old.stack.as_ref() == Some(&stack.name) && !stack.volumes.contains_key(&old.name));
        changes.extend(left.map(|old| ChangeKind::Left.of(Subject::Volume, &old.name)));
        Ok(changes)
    }

    fn declare(&mut self, name: &Name, stack: Option<&Name>, spec: &CsiVolume) -> Result<ChangeKind, Problem> {
        if let Some(other) = self.workloads.get(name) {
            return Err(Problem::new("", format!("{name} is a {} on this host; rename the volume", other.kind())));
        }
        let is_new = !self.volumes.contains_key(name);
        let source = spec.from_snapshot.as_ref().filter(|_| is_new);
        if let Some(from) = source.filter(|from| {
            !self
                .volumes
                .get(&from.volume)
                .is_some_and(|it| it.record.snapshots.contains(&from.snapshot) && it.record.spec.driver == spec.driver)
        }) {
            let message = format!(
                "driver {} has no snapshot {}/{}; take it with `longshore volume snapshot`",
                spec.driver, from.volume, from.snapshot
            );
            return Err(Problem::new("fromSnapshot", message));
        }
        let is_used = self.users(name).next().is_some();
        let Some(volume) = self.volumes.get_mut(name) else {
            self.volumes
                .insert(name.clone(), Volume::new(VolumeRecord::new(name.clone(), stack.cloned(), spec.clone())));
            return Ok(ChangeKind::Created);
        };
        volume.begin_request();
        let record = &mut volume.record;
        if let Some(owner) = record.stack.as_ref().filter(|owner| stack.is_some_and(|stack| stack != *owner)) {
            return Err(Problem::new("", format!("the name {name} belongs to stack {owner}; rename it")));
        }
        if record.is_being_removed {
            return Err(Problem::new("", format!("volume {name} is being removed; wait for that to end")));
        }
        // Until the driver has made something of it, a mistake can be mended.
        let state = volume.report.state;
        let is_blank = !is_used
            && !volume.report.is_on_host
            && (state == VolumeState::Declared || (record.spec.id.is_some() && spec.id.is_some()));
        // After a create that has failed, its driver judges a changed request. Only that driver can find what it made.
        let is_unsettled = state == VolumeState::Creating;
        let may_ask_again = is_unsettled && volume.report.error.is_some();
        let is_mendable = |field: &&str| is_blank || (may_ask_again && !["driver", "id"].contains(field));
        if let Some(field) = record.spec.fixed_difference(spec).filter(|field| !is_mendable(field)) {
            let when = if is_unsettled {
                format!("while volume {name} may exist")
            } else {
                format!("once volume {name} exists")
            };
            return Err(Problem::new(
                field,
                format!("this cannot change {when}; put it back, or define another volume"),
            ));
        }
        // It may have been expanded by command since, and no volume shrinks.
        let size =
            if state == VolumeState::Declared || is_unsettled { spec.size } else { spec.size.max(record.spec.size) };
        let spec = CsiVolume { size, device: spec.device.clone().or(record.spec.device.clone()), ..spec.clone() };
        let change = if *record.spec == spec { ChangeKind::Unchanged } else { ChangeKind::Changed };
        (record.spec, record.stack) = (Arc::new(spec), stack.or(record.stack.as_ref()).cloned());
        Ok(change)
    }

    /// Has every published volume measured anew.
    pub fn measure_volumes(&mut self) -> Result<(), RequestError> {
        self.volumes.values_mut().filter(|it| !it.report.published.is_empty()).for_each(|it| it.measure += 1);
        Ok(())
    }

    pub fn act_on_volume(&mut self, name: &Name, action: VolumeAction) -> Result<(), RequestError> {
        if self.host.drain.is_some() && !matches!(action, VolumeAction::Detach | VolumeAction::Forget) {
            return Err(RequestError::Drained);
        }
        if let VolumeAction::Attach { new: Some(spec), .. } = &action {
            Problems::none(spec.check())?;
            let known = self.volumes.get(name).map(|volume| CsiVolume::clone(&volume.record.spec));
            let spec = known
                .filter(|known| known.driver == spec.driver && known.id == spec.id)
                .unwrap_or(CsiVolume::clone(spec));
            self.declare(name, None, &spec).map_err(Problems::from)?;
        }
        let Some(driver) = self.volumes.get(name).map(|volume| volume.record.spec.driver.clone()) else {
            let fix = suggestion(name.as_str(), self.volumes.keys().map(Name::as_str));
            return Err(RequestError::NotFound(format!(
                "there is no volume {name}; {}",
                fix.as_deref().unwrap_or("`longshore volume ls` shows what there is")
            )));
        };
        match action {
            VolumeAction::Attach { .. } => self.ensure_driver(&driver)?,
            VolumeAction::Remove => self.is_unused(name).and_then(|()| self.has_no_snapshots(name))?,
            VolumeAction::Forget => self.is_unused(name)?,
            _ => {}
        }
        self.volumes.get_mut(name).into_iter().for_each(Volume::begin_request);
        let Some(Volume { record, report, is_being_forgotten, forgotten_snapshots, .. }) = self.volumes.get_mut(name)
        else {
            return Ok(());
        };
        let invalid = |field, message: String| Err(Problems::from(Problem::new(field, message)).into());
        match action {
            VolumeAction::Forget => {
                (record.is_being_removed, *is_being_forgotten, record.is_pinned) = (true, true, false)
            }
            _ if *is_being_forgotten => return Err(RequestError::InUse(format!("volume {name} is being forgotten"))),
            _ if record.is_being_removed && !matches!(action, VolumeAction::Remove) => {
                return Err(RequestError::InUse(format!("volume {name} is being removed")));
            }
            VolumeAction::Attach { device, deadline, .. } => {
                let spec = Arc::make_mut(&mut record.spec);
                spec.device = device.or(spec.device.take());
                Problems::none(spec.check())?;
                (record.is_pinned, record.device_patience) = (true, deadline);
            }
            VolumeAction::Detach => record.is_pinned = false,
            VolumeAction::Expand(size) => match report.size.filter(|present| *present > size) {
                Some(present) => {
                    return invalid("size", format!("volume {name} has {present}, and cannot shrink; give more"));
                }
                None => Arc::make_mut(&mut record.spec).size = Some(size),
            },
            VolumeAction::Snapshot(snapshot) => {
                forgotten_snapshots.remove(&snapshot);
                record.snapshots.insert(snapshot);
            }
            VolumeAction::RemoveSnapshot(ref snapshot) | VolumeAction::ForgetSnapshot(ref snapshot) => {
                if !record.snapshots.remove(snapshot) && !report.snapshots.contains_key(snapshot) {
                    return Err(RequestError::NotFound(format!("volume {name} has no snapshot {snapshot}")));
                }
                if matches!(action, VolumeAction::ForgetSnapshot(_)) {
                    forgotten_snapshots.insert(snapshot.clone());
                }
            }
            VolumeAction::Remove => (record.is_being_removed, record.is_pinned) = (true, false),
        }
        Ok(())
    }

    fn is_unused(&self, name: &Name) -> Result<(), RequestError> {
        let runs = self
            .runs
            .values()
            .filter(|tracked| !tracked.has_ended() && tracked.binding(name).is_some())
            .map(TrackedRun::label);
        let services = self
            .workloads
            .values()
            .filter(|applied| applied.specs().flat_map(|spec| spec.volumes().values()).any(|volume| volume == name));
        let users = listed(services.map(WorkloadRecord::label).chain(runs));
        if !users.is_empty() {
            return Err(RequestError::InUse(format!("volume {name} is in use by {users}; remove them first")));
        }
        Ok(())
    }

    fn has_no_snapshots(&self, name: &Name) -> Result<(), RequestError> {
        match listed(self.volumes[name].report.snapshots.keys()) {
            none if none.is_empty() => Ok(()),
            snapshots => Err(RequestError::InUse(format!(
                "volume {name} has the snapshots {snapshots}; remove them with `volume snapshot --remove`"
            ))),
        }
    }
}
