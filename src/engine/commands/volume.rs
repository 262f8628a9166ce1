//! What users ask of CSI volumes: declaring them in a stack, the `volume` commands, and `csi ensure`.

use std::sync::Arc;

use crate::base::text::{listed, suggestion};
use crate::engine::policy::{drivers, fleet, volumes};
use crate::engine::state::{State, TrackedVolume, VolumeRecord, WorkloadRecord};
use crate::model::{Change, ChangeKind, RequestError, Subject, VolumeAction, VolumeState};
use crate::spec::{CsiVolume, Name, Problem, Problems, Stack};

/// Declares a stack's volumes. One that the stack has dropped stays, even with `--prune`, since only `volume remove`
/// deletes data.
pub fn apply_volumes(state: &mut State, stack: &Stack) -> Result<Vec<Change>, Problems> {
    let mut changes = Vec::new();
    for (name, spec) in &stack.volumes {
        let change = declare(state, name, Some(&stack.name), spec)
            .map_err(|problem| problem.under(&format!("volumes.{name}")).in_file(stack.file.as_deref()))?;
        changes.push(change.of(Subject::Volume, name));
    }
    for (name, old) in state.volumes() {
        if old.record.stack.as_ref() == Some(&stack.name) && !stack.volumes.contains_key(name) {
            changes.push(ChangeKind::Left.of(Subject::Volume, name));
        }
    }
    Ok(changes)
}

fn declare(state: &mut State, name: &Name, stack: Option<&Name>, spec: &CsiVolume) -> Result<ChangeKind, Problem> {
    if let Some(other) = state.workload(name) {
        return Err(Problem::new("", format!("{name} is a {} on this host; rename the volume", other.kind())));
    }
    let has_users = volumes::users(state, name).next().is_some();
    if let Some(volume) = state.volume_mut(name) {
        return redeclare(volume, stack, spec, has_users);
    }
    if let Some(source) = &spec.from_snapshot {
        let has_snapshot =
            |from: &TrackedVolume| from.record.snapshots.contains(&source.snapshot) && *from.plugin() == spec.driver;
        if !state.volumes().get(&source.volume).is_some_and(has_snapshot) {
            let message = format!(
                "driver {} has no snapshot {}/{}; take it with `longshore volume snapshot`",
                spec.driver, source.volume, source.snapshot
            );
            return Err(Problem::new("fromSnapshot", message));
        }
    }
    state.put_volume(TrackedVolume::new(VolumeRecord::new(name.clone(), stack.cloned(), spec.clone())));
    Ok(ChangeKind::Created)
}

/// Changes the declaration of a volume that is on record, as far as what the driver may have made of it allows.
fn redeclare(
    volume: &mut TrackedVolume,
    stack: Option<&Name>,
    spec: &CsiVolume,
    has_users: bool,
) -> Result<ChangeKind, Problem> {
    volume.begin_request();
    let TrackedVolume { record, report, .. } = volume;
    let name = &record.name;
    if let Some((owner, stack)) = record.stack.as_ref().zip(stack)
        && owner != stack
    {
        return Err(Problem::new("", format!("the name {name} belongs to stack {owner}; rename it")));
    }
    if record.is_being_removed {
        return Err(Problem::new("", format!("volume {name} is being removed; wait for that to end")));
    }

    let is_declared = report.state == VolumeState::Declared;
    let is_creating = report.state == VolumeState::Creating;
    if let Some(field) = record.spec.fixed_difference(spec) {
        // Until the driver has made something of the volume, any mistake can be fixed.
        let names_existing_volumes = record.spec.id.is_some() && spec.id.is_some();
        let is_untouched = !has_users && !report.is_on_host && (is_declared || names_existing_volumes);
        // After a failed create, the driver judges a changed request. Only the same driver can find what it has made.
        let may_ask_again = is_creating && report.error.is_some() && !["driver", "id"].contains(&field);
        if !is_untouched && !may_ask_again {
            let when = match is_creating {
                true => format!("while volume {name} may exist"),
                false => format!("once volume {name} exists"),
            };
            return Err(Problem::new(
                field,
                format!("this cannot change {when}; put it back, or define another volume"),
            ));
        }
    }

    // `volume expand` may have grown the volume beyond its declaration, and no volume shrinks.
    let size = if is_declared || is_creating { spec.size } else { spec.size.max(record.spec.size) };
    let spec = CsiVolume { size, device: spec.device.clone().or(record.spec.device.clone()), ..spec.clone() };
    let change = if *record.spec == spec { ChangeKind::Unchanged } else { ChangeKind::Changed };
    record.spec = Arc::new(spec);
    if let Some(stack) = stack {
        record.stack = Some(stack.clone());
    }
    Ok(change)
}

/// Has the usage of every published volume measured again.
pub fn measure_volumes(state: &mut State) -> Result<(), RequestError> {
    for name in state.volumes().keys().cloned().collect::<Vec<_>>() {
        if let Some(volume) = state.volume_mut(&name)
            && !volume.report.published.is_empty()
        {
            volume.measure += 1;
        }
    }
    Ok(())
}

/// Makes sure that a CSI driver is present. This only records a demand, so any number of callers get one driver.
pub fn ensure_driver(state: &mut State, name: &Name) -> Result<(), RequestError> {
    let Some(driver) = drivers::named(state, name) else {
        let plugins = state.workloads().values().filter_map(|workload| Some(workload.spec().driver()?.plugin.as_str()));
        let fix = suggestion(name.as_str(), plugins).unwrap_or_else(|| "apply its stack first".to_owned());
        return Err(RequestError::NotFound(format!("there is no CSI driver {name}; {fix}")));
    };
    if state.is_draining() {
        return Err(RequestError::Drained);
    }
    if driver.is_stopped() {
        return Err(RequestError::InUse(format!("driver {} was stopped; apply its stack to start it", driver.name)));
    }
    state.update_workload(&driver.name.clone(), WorkloadRecord::demand);
    Ok(())
}

/// Records one of the `volume` commands.
pub fn act_on_volume(state: &mut State, name: &Name, action: VolumeAction) -> Result<(), RequestError> {
    if state.is_draining() && !matches!(action, VolumeAction::Detach | VolumeAction::Forget) {
        return Err(RequestError::Drained);
    }
    if matches!(action, VolumeAction::Attach { .. }) && fleet::lacks_claim(state, name) {
        return Err(RequestError::InUse(format!(
            "volume {name} is the fleet's, and this host does not hold its claim"
        )));
    }
    if let VolumeAction::Attach { new: Some(new), .. } = &action {
        Problems::fail_if_any(new.check())?;
        let spec = match state.volumes().get(name).map(|volume| &volume.record.spec) {
            Some(known) if known.driver == new.driver && known.id == new.id => CsiVolume::clone(known),
            _ => CsiVolume::clone(new),
        };
        declare(state, name, None, &spec).map_err(Problems::from)?;
    }
    let Some(mut volume) = state.volumes().get(name).cloned() else {
        let fix = suggestion(name.as_str(), state.volumes().keys().map(Name::as_str));
        let fix = fix.as_deref().unwrap_or("`longshore volume ls` shows what there is");
        return Err(RequestError::NotFound(format!("there is no volume {name}; {fix}")));
    };
    match action {
        VolumeAction::Attach { .. } => ensure_driver(state, volume.plugin())?,
        VolumeAction::Remove => {
            check_unused(state, name)?;
            check_no_snapshots(&volume)?;
        }
        VolumeAction::Forget => check_unused(state, name)?,
        _ => {}
    }
    volume.begin_request();
    if !matches!(action, VolumeAction::Forget) {
        if volume.record.is_being_forgotten {
            return Err(RequestError::InUse(format!("volume {name} is being forgotten")));
        }
        if volume.record.is_being_removed && !matches!(action, VolumeAction::Remove) {
            return Err(RequestError::InUse(format!("volume {name} is being removed")));
        }
    }
    record_action(&mut volume, action)?;
    state.put_volume(volume);
    Ok(())
}

fn record_action(volume: &mut TrackedVolume, action: VolumeAction) -> Result<(), RequestError> {
    let record = &mut volume.record;
    let name = &record.name;
    match &action {
        VolumeAction::Attach { device, deadline, .. } => {
            if device.is_some() {
                Arc::make_mut(&mut record.spec).device = device.clone();
            }
            Problems::fail_if_any(record.spec.check())?;
            record.is_pinned = true;
            record.device_timeout = *deadline;
        }
        VolumeAction::Detach => record.is_pinned = false,
        VolumeAction::Expand(size) => {
            if let Some(present) = volume.report.size.filter(|present| present > size) {
                let message = format!("volume {name} has {present}, and cannot shrink; give more");
                return Err(Problems::from(Problem::new("size", message)).into());
            }
            Arc::make_mut(&mut record.spec).size = Some(*size);
        }
        VolumeAction::Snapshot(snapshot) => {
            record.forgotten_snapshots.remove(snapshot);
            record.snapshots.insert(snapshot.clone());
        }
        VolumeAction::RemoveSnapshot(snapshot) | VolumeAction::ForgetSnapshot(snapshot) => {
            if !record.snapshots.remove(snapshot) && !volume.report.snapshots.contains_key(snapshot) {
                return Err(RequestError::NotFound(format!("volume {name} has no snapshot {snapshot}")));
            }
            if matches!(action, VolumeAction::ForgetSnapshot(_)) {
                record.forgotten_snapshots.insert(snapshot.clone());
            }
        }
        VolumeAction::Remove | VolumeAction::Forget => {
            record.is_being_removed = true;
            record.is_pinned = false;
            record.is_being_forgotten |= matches!(action, VolumeAction::Forget);
        }
    }
    Ok(())
}

fn check_unused(state: &State, name: &Name) -> Result<(), RequestError> {
    let users = volumes::dependents(state, name);
    if users.is_empty() {
        return Ok(());
    }
    Err(RequestError::InUse(format!("volume {name} is in use by {}; remove them first", listed(users))))
}

fn check_no_snapshots(volume: &TrackedVolume) -> Result<(), RequestError> {
    if volume.report.snapshots.is_empty() {
        return Ok(());
    }
    Err(RequestError::InUse(format!(
        "{} has the snapshots {}; remove them with `volume snapshot --remove`",
        volume.label(),
        listed(volume.report.snapshots.keys())
    )))
}
