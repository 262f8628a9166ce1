//! Renders what CSI adds to a container: the volumes that it uses, or a driver's socket and privileges.

use bollard::models::{
    ContainerCreateBody, DeviceMapping, HostConfig, Mount, MountBindOptions, MountBindOptionsPropagationEnum,
};

use super::mounts::bind;
use crate::model::HostId;
use crate::ports::csi::{ENDPOINT, Layout, SOCKET_DIR};
use crate::ports::runtime::Container;
use crate::spec::{Name, Role, VolumeMode};

/// Adds the CSI settings to a request that already has its other mounts, its command and its environment.
pub fn apply(body: &mut ContainerCreateBody, container: &Container, layout: &Layout, node_id: &HostId) {
    let host = body.host_config.get_or_insert_default();
    add_volumes(host, container, layout);

    let Some(driver) = &container.assignment.driver else { return };
    host.mounts.get_or_insert_default().push(bind(&layout.socket_dir(&container.assignment.run), SOCKET_DIR));
    if driver.role.serves(Role::Node) && container.assignment.driver_container() == Some(container.index) {
        allow_mounting(host, layout, &driver.plugin);
    }
    pass_setting(body, "CSI_ENDPOINT", ENDPOINT);
    pass_setting(body, "CSI_NODE_ID", node_id.as_str());
}

fn add_volumes(host: &mut HostConfig, container: &Container, layout: &Layout) {
    for (mount_point, binding, target) in container.csi_mounts(layout) {
        // When a driver makes a mount read-only, that does not always propagate to the host, so Docker is told too.
        let read_only = mount_point.read_only || binding.read_only;
        match binding.form {
            VolumeMode::Filesystem => {
                let mount = Mount { read_only: Some(read_only), ..bind(&target, &mount_point.container_path) };
                host.mounts.get_or_insert_default().push(mount);
            }
            VolumeMode::Block => host.devices.get_or_insert_default().push(DeviceMapping {
                path_on_host: Some(target.to_string_lossy().into_owned()),
                path_in_container: Some(mount_point.container_path.clone()),
                cgroup_permissions: Some(if read_only { "r" } else { "rw" }.to_owned()),
            }),
        }
    }
}

/// Lets a node plugin mount volumes in its own directory, from which the mounts propagate to the host.
fn allow_mounting(host: &mut HostConfig, layout: &Layout, plugin: &Name) {
    let root = layout.plugin(plugin);
    let shared = MountBindOptions { propagation: Some(MountBindOptionsPropagationEnum::RSHARED), ..Default::default() };
    host.mounts
        .get_or_insert_default()
        .push(Mount { bind_options: Some(shared), ..bind(&root, &root.to_string_lossy()) });
    host.cap_add.get_or_insert_default().push("SYS_ADMIN".to_owned());
    // Docker's default AppArmor profile forbids mounting, even with SYS_ADMIN.
    let options = host.security_opt.get_or_insert_default();
    if !options.iter().any(|option| option.starts_with("apparmor")) {
        options.push("apparmor=unconfined".to_owned());
    }
}

/// Replaces `$(NAME)` in the driver's arguments, and sets the variable `NAME` unless it is set. Some drivers read
/// variables, and others read only their arguments.
fn pass_setting(body: &mut ContainerCreateBody, name: &str, value: &str) {
    for argument in body.entrypoint.iter_mut().chain(&mut body.cmd).flatten() {
        *argument = argument.replace(&format!("$({name})"), value);
    }
    let variables = body.env.get_or_insert_default();
    if !variables.iter().any(|variable| variable.starts_with(&format!("{name}="))) {
        variables.push(format!("{name}={value}"));
    }
}
