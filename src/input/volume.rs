//! The fields of a stack file that are about CSI: a daemon's `csi`, and `volumes`.

use super::field::{Field, Object};
use crate::spec::{CsiVolume, Device, Driver, Name, Role};

/// The whole setting, or just the role.
pub fn driver(name: &Name, field: &Field<'_>) -> Option<Driver> {
    let plain = |role| Driver { role, plugin: name.clone(), hold_upgrade: false, keep_hung: false, make_target: false };
    if field.is_text() {
        return field.choice().map(plain);
    }
    field.object(|csi| {
        Some(Driver {
            plugin: csi.get("plugin").parse().unwrap_or_else(|| name.clone()),
            hold_upgrade: csi.get("holdUpgrade").is_set(),
            keep_hung: csi.get("keepHung").is_set(),
            make_target: csi.get("makeTarget").is_set(),
            role: csi.get("role").choice().unwrap_or(Role::Both),
        })
    })
}

pub fn volume(_: &Name, volume: &mut Object<'_, '_>) -> Option<CsiVolume> {
    let device = volume.get("device");
    Some(CsiVolume {
        id: volume.get("id").word(),
        size: volume.get("size").parse(),
        access: volume.get("access").choice().unwrap_or_default(),
        form: volume.get("type").choice().unwrap_or_default(),
        fs_type: volume.get("fsType").word(),
        mount_flags: volume.get("mountFlags").list(Field::text),
        parameters: volume.get("parameters").texts(),
        context: volume.get("context").texts(),
        secrets: volume
            .get("secrets")
            .entries()
            .into_iter()
            .filter_map(|(key, from)| Some((key.to_owned(), from.required().parse()?)))
            .collect(),
        from_snapshot: volume.get("fromSnapshot").parse(),
        device: device.object(|by| match (by.get("serial").word(), by.get("path").word()) {
            (Some(serial), None) => Some(Device::Serial(serial)),
            (None, Some(path)) => Some(Device::Path(path)),
            _ => device.refuse("give either serial or path"),
        }),
        driver: volume.get("driver").required().parse()?,
    })
}
