//! What CSI adds to Docker's request to create a container: a driver's socket and rights, and a user's volumes.

use bollard::models::{ContainerCreateBody, DeviceMapping, Mount, MountBindOptions, MountBindOptionsPropagationEnum};

use super::mounts::bind;
use crate::model::HostId;
use crate::ports::csi::{ENDPOINT, Layout, SOCKET_DIR};
use crate::ports::runtime::Container;
use crate::spec::{Role, VolumeMode};

pub fn equip(body: &mut ContainerCreateBody, container: &Container, layout: &Layout, node_id: &HostId) {
    let host = body.host_config.get_or_insert_default();
    for (point, binding, target) in container.csi_mounts(layout) {
        // A driver's own read-only does not always reach the host.
        let read_only = point.read_only || binding.read_only;
        match binding.form {
            VolumeMode::Filesystem => {
                host.mounts
                    .get_or_insert_default()
                    .push(Mount { read_only: Some(read_only), ..bind(&target, &point.container_path) });
            }
            VolumeMode::Block => host.devices.get_or_insert_default().push(DeviceMapping {
                path_on_host: Some(target.to_string_lossy().into_owned()),
                path_in_container: Some(point.container_path.clone()),
                cgroup_permissions: Some(if read_only { "r" } else { "rw" }.to_owned()),
            }),
        }
    }

    let Some(driver) = &container.assignment.driver else { return };
    host.mounts.get_or_insert_default().push(bind(&layout.socket_dir(&container.assignment.run), SOCKET_DIR));
    if driver.role.serves(Role::Node) && container.assignment.driver_container() == Some(container.index) {
        let (root, propagation) = (layout.plugin(&driver.plugin), Some(MountBindOptionsPropagationEnum::RSHARED));
        let bind_options = Some(MountBindOptions { propagation, ..Default::default() });
        host.mounts.get_or_insert_default().push(Mount { bind_options, ..bind(&root, &root.to_string_lossy()) });
        host.cap_add.get_or_insert_default().push("SYS_ADMIN".to_owned());
        // Where there is AppArmor, Docker's profile forbids mounting whatever the capabilities.
        let options = host.security_opt.get_or_insert_default();
        if !options.iter().any(|option| option.starts_with("apparmor")) {
            options.push("apparmor=unconfined".to_owned());
        }
    }
    // Some drivers read variables, and others only their arguments.
    for (name, value) in [("CSI_ENDPOINT", ENDPOINT), ("CSI_NODE_ID", node_id.as_str())] {
        let words = body.entrypoint.iter_mut().chain(&mut body.cmd).flatten();
        words.for_each(|word| *word = word.replace(&format!("$({name})"), value));
        let variables = body.env.get_or_insert_default();
        if !variables.iter().any(|variable| variable.starts_with(&format!("{name}="))) {
            variables.push(format!("{name}={value}"));
        }
    }
}
