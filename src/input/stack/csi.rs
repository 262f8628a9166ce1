//! Reads the CSI fields of a stack file: a daemon's `csi`, and the stack's `volumes`.

use crate::input::field::{Field, Object};
use crate::spec::{CsiVolume, Device, Driver, Name, Role};

/// Reads the `csi` of the daemon `name`, which is an object or just the role. The plugin is named after the daemon by
/// default.
pub fn driver(name: &Name, field: &Field<'_>) -> Option<Driver> {
    let with_role =
        |role| Driver { role, plugin: name.clone(), hold_upgrade: false, keep_hung: false, make_target: false };
    if field.is_text() {
        return field.keyword().map(with_role);
    }
    field.object(|csi| {
        Some(Driver {
            plugin: csi.get("plugin").parse().unwrap_or_else(|| name.clone()),
            hold_upgrade: csi.get("holdUpgrade").is_true(),
            keep_hung: csi.get("keepHung").is_true(),
            make_target: csi.get("makeTarget").is_true(),
            role: csi.get("role").keyword().unwrap_or(Role::Both),
        })
    })
}

/// Reads one of the stack's `volumes`.
pub fn volume(volume: &mut Object<'_, '_>) -> Option<CsiVolume> {
    let device = volume.get("device");
    Some(CsiVolume {
        id: volume.get("id").trimmed_text(),
        size: volume.get("size").parse(),
        access: volume.get("access").keyword().unwrap_or_default(),
        form: volume.get("type").keyword().unwrap_or_default(),
        fs_type: volume.get("fsType").trimmed_text(),
        mount_flags: volume.get("mountFlags").list(Field::text),
        parameters: volume.get("parameters").text_map(),
        context: volume.get("context").text_map(),
        secrets: volume.get("secrets").map_values(|secret| secret.required().parse()),
        from_snapshot: volume.get("fromSnapshot").parse(),
        device: device.object(|keys| match (keys.get("serial").trimmed_text(), keys.get("path").trimmed_text()) {
            (Some(serial), None) => Some(Device::Serial(serial)),
            (None, Some(path)) => Some(Device::Path(path)),
            _ => device.reject("give either serial or path"),
        }),
        driver: volume.get("driver").required().parse()?,
    })
}
