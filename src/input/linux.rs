//! The fields of a container that are the kernel's business: `linuxParameters`, limits, security options and GPUs.

use strum::{Display, VariantArray};

use super::container::{by_name, memory};
use super::field::{Field, Object};
use crate::base::text::suggestion;
use crate::spec::{DeviceMapping, Gpus, Linux, Tmpfs, Ulimit};

const CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE \
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN \
    NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT \
    SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

pub fn linux(container: &mut Object<'_, '_>) -> (Linux, Vec<DeviceMapping>) {
    let (parameters, devices) = container.get("linuxParameters").object(parameters).unwrap_or_default();
    let linux = Linux {
        security_options: container.get("dockerSecurityOptions").list(security_option),
        has_read_only_root: container.get("readonlyRootFilesystem").is_set(),
        has_stdin: container.get("interactive").is_set(),
        has_terminal: container.get("pseudoTerminal").is_set(),
        ulimits: container.get("ulimits").objects(ulimit),
        sysctls: by_name(&container.get("systemControls"), "namespace", |control| {
            control.get("value").required().word()
        }),
        gpus: container.get("resourceRequirements").objects(gpus).pop(),
        ..parameters
    };
    (linux, devices)
}

fn parameters(parameters: &mut Object<'_, '_>) -> Option<(Linux, Vec<DeviceMapping>)> {
    let capabilities = parameters
        .get("capabilities")
        .object(|it| Some((it.get("add").list(capability), it.get("drop").list(capability))));
    let (add_capabilities, drop_capabilities) = capabilities.unwrap_or_default();
    let (max_swap, swappiness) = (parameters.get("maxSwap").parse(), parameters.get("swappiness"));
    if max_swap.is_none() && swappiness.says_something() {
        swappiness.warn("has no effect without maxSwap, as in ECS");
    }
    let linux = Linux {
        add_capabilities,
        drop_capabilities,
        has_init: parameters.get("initProcessEnabled").is_set(),
        shared_memory: memory(&parameters.get("sharedMemorySize")),
        tmpfs: parameters.get("tmpfs").objects(tmpfs),
        swappiness: swappiness.number(0..=100).filter(|_| max_swap.is_some()),
        max_swap,
        ..Linux::default()
    };
    Some((linux, parameters.get("devices").objects(device)))
}

fn capability(field: &Field<'_>) -> Option<String> {
    field.read(|text| {
        let (name, known) = (text.to_ascii_uppercase().trim_start_matches("CAP_").to_owned(), CAPABILITIES.split(' '));
        if known.clone().any(|known| known == name) {
            return Ok(name);
        }
        let fix = suggestion(&name, known).unwrap_or_else(|| "see capabilities(7)".to_owned());
        Err(format!("{text:?} is not a capability; {fix}"))
    })
}

fn security_option(field: &Field<'_>) -> Option<String> {
    let option = field.word()?;
    let (kind, rest) = option.split_at(option.find([':', '=']).unwrap_or(option.len()));
    match kind.to_lowercase().as_str() {
        "credentialspec" | "credentialspecdomainless" => {
            field.only_in_aws();
            None
        }
        kind @ ("no-new-privileges" | "apparmor" | "label" | "seccomp") => {
            Some(format!("{kind}{}", rest.replacen([':', '='], "=", 1)))
        }
        _ => field.refuse(format!("{option:?} is not known; use no-new-privileges, apparmor:PROFILE or label:VALUE")),
    }
}

fn tmpfs(tmpfs: &mut Object<'_, '_>) -> Option<Tmpfs> {
    let (path, size) = (tmpfs.get("containerPath").required().word(), tmpfs.get("size").required().parse());
    Some(Tmpfs { mount_options: tmpfs.get("mountOptions").list(Field::word), container_path: path?, size: size? })
}

fn ulimit(ulimit: &mut Object<'_, '_>) -> Option<Ulimit> {
    let [soft, hard] = ["softLimit", "hardLimit"].map(|key| ulimit.get(key).required().number(-1..=i64::MAX));
    Some(Ulimit { name: ulimit.get("name").required().choice()?, soft_limit: soft?, hard_limit: hard? })
}

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Permission {
    Read,
    Write,
    Mknod,
}

fn device(device: &mut Object<'_, '_>) -> Option<DeviceMapping> {
    let letter = |field: &Field<'_>| field.choice::<Permission>()?.to_string().chars().next();
    let permissions: String = device.get("permissions").list(letter).into_iter().collect();
    let (container_path, host_path) = (device.get("containerPath").word(), device.get("hostPath").required().word()?);
    let permissions = if permissions.is_empty() { "rwm".to_owned() } else { permissions };
    Some(DeviceMapping { container_path: container_path.unwrap_or(host_path.clone()), host_path, permissions })
}

#[derive(Clone, Copy, PartialEq, Display, VariantArray)]
enum Hardware {
    #[strum(to_string = "GPU")]
    Gpu,
    InferenceAccelerator,
    NeuronDevice,
}

fn gpus(requirement: &mut Object<'_, '_>) -> Option<Gpus> {
    requirement.only_in_aws(&["sharingStrategy"]);
    let (kind, value) = (requirement.get("type").required(), requirement.get("value").required());
    if kind.choice::<Hardware>()? != Hardware::Gpu {
        kind.only_in_aws();
        return None;
    }
    value.read(|text| match text.parse() {
        Ok(count @ 1..) => Ok(Gpus::Count(count)),
        _ if text.eq_ignore_ascii_case("all") => Ok(Gpus::All),
        _ => Err(format!("{text:?} is not a number of GPUs; write 1 or more, or ALL")),
    })
}
