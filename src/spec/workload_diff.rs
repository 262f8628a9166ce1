//! Compares two versions of a workload, with the images and files that each has pinned.

use serde_json::{Value, json};

use super::{Difference, Pins, Route, StoredFile, Tls, VolumeSource, Workload, differences, short_image_id};

/// A definition and its pins.
pub type Version<'a> = (&'a Workload, &'a Pins);

/// The fields in which two versions differ. Without an `old` one, every field that is set is listed. No file's content
/// is ever shown, and a private value only if `shows_values` is set.
pub fn workload_differences(old: Option<Version<'_>>, new: Version<'_>, shows_values: bool) -> Vec<Difference> {
    let written = old.map(|(spec, _)| as_written(spec)).unwrap_or_default();
    let mut found = differences(&written, &as_written(new.0), shows_values);
    let before = old.map(pinned_fields).unwrap_or_default();
    for (field, to) in pinned_fields(new) {
        let from = before.iter().find(|(other, _)| *other == field).map(|(_, from)| from.clone());
        // A pin that only the new version has is no change, and a new image name says enough without its id.
        let is_renamed = found.iter().any(|each| field.strip_suffix("Id") == Some(&each.field));
        if old.is_none() || (from.as_ref().is_some_and(|from| *from != to) && !is_renamed) {
            found.push(Difference { field, from: from.unwrap_or_default(), to });
        }
    }
    found
}

/// The definition as JSON, with each field where a stack file has it.
fn as_written(spec: &Workload) -> Value {
    let mut fields = match spec {
        Workload::Daemon(daemon) => json!(daemon),
        Workload::Service(service) => json!(service),
        Workload::Job(job) => json!(job),
    };
    if let Some(fields) = fields.as_object_mut()
        && let Some(Value::Object(limits)) = fields.remove("bounds")
    {
        fields.extend(limits);
    }
    if !spec.routes().is_empty() {
        fields["routes"] = spec.routes().iter().map(route_by_address).collect();
    }
    fields
}

/// A route goes by its host and path and not by its index, so that a new one does not shift the others.
fn route_by_address(Route { host, path, port, tls }: &Route) -> (String, Value) {
    let tls = match tls {
        Some(Tls::Secrets { certificate, key }) => json!({"certificate": certificate, "key": key}),
        other => json!(other),
    };
    (format!("{host}{path}"), json!({"port": port, "tls": tls}))
}

fn pinned_fields((spec, pins): Version<'_>) -> Vec<(String, Value)> {
    let mut fields = Vec::new();
    for container in &spec.task().containers {
        if let Some(image) = pins.images.get(&container.image) {
            let field = format!("task.containerDefinitions.{}.imageId", container.name);
            fields.push((field, short_image_id(&image.id).into()));
        }
    }
    for volume in &spec.task().volumes {
        if let VolumeSource::Beside { path, .. } = &volume.source
            && let Some(StoredFile { uid, gid, mode, .. }) = pins.files.get(path)
        {
            fields.push((format!("task.volumes.{}.source.owner", volume.name), format!("{uid}:{gid}").into()));
            fields.push((format!("task.volumes.{}.source.mode", volume.name), format!("{mode:04o}").into()));
        }
    }
    fields
}
