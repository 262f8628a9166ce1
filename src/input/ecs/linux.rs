//! Reads a container's Linux settings: `linuxParameters`, limits, security options and GPUs.

use strum::{Display, VariantArray};

use super::values;
use crate::base::text::suggestion;
use crate::input::field::{Field, Object};
use crate::spec::{DeviceMapping, Gpus, Linux, Tmpfs, Ulimit};

/// The names in capabilities(7), and Docker's `ALL`.
const CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE \
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN \
    NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT \
    SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

pub fn linux(container: &mut Object<'_, '_>) -> (Linux, Vec<DeviceMapping>) {
    let (parameters, devices) = container.get("linuxParameters").object(parameters).unwrap_or_default();
    let linux = Linux {
        security_options: container.get("dockerSecurityOptions").list(security_option),
        has_read_only_root: container.get("readonlyRootFilesystem").is_true(),
        has_stdin: container.get("interactive").is_true(),
        has_terminal: container.get("pseudoTerminal").is_true(),
        ulimits: container.get("ulimits").objects(ulimit),
        sysctls: values::list_as_map(&container.get("systemControls"), "namespace", |control| {
            control.get("value").required().trimmed_text()
        }),
        gpus: container.get("resourceRequirements").objects(gpus).pop(),
        ..parameters
    };
    (linux, devices)
}

fn parameters(parameters: &mut Object<'_, '_>) -> Option<(Linux, Vec<DeviceMapping>)> {
    let capabilities = parameters
        .get("capabilities")
        .object(|lists| Some((lists.get("add").list(capability), lists.get("drop").list(capability))));
    let (add_capabilities, drop_capabilities) = capabilities.unwrap_or_default();
    let max_swap = parameters.get("maxSwap").parse();
    let swappiness = parameters.get("swappiness");
    if max_swap.is_none() && swappiness.is_specified() {
        swappiness.warn("has no effect without maxSwap, as in ECS");
    }
    let linux = Linux {
        add_capabilities,
        drop_capabilities,
        has_init: parameters.get("initProcessEnabled").is_true(),
        shared_memory: values::memory(&parameters.get("sharedMemorySize")),
        tmpfs: parameters.get("tmpfs").objects(tmpfs),
        swappiness: swappiness.number(0..=100).filter(|_| max_swap.is_some()),
        max_swap,
        ..Linux::default()
    };
    Some((linux, parameters.get("devices").objects(device)))
}

fn capability(field: &Field<'_>) -> Option<String> {
    field.parse_with(|text| {
        let name = text.to_ascii_uppercase().trim_start_matches("CAP_").to_owned();
        let known = CAPABILITIES.split(' ');
        if known.clone().any(|known| known == name) {
            return Ok(name);
        }
        let fix = suggestion(&name, known).unwrap_or_else(|| "see capabilities(7)".to_owned());
        Err(format!("{text:?} is not a capability; {fix}"))
    })
}

/// Reads one of `dockerSecurityOptions`. ECS writes `KIND:VALUE`, and Docker takes `KIND=VALUE`.
fn security_option(field: &Field<'_>) -> Option<String> {
    let option = field.trimmed_text()?;
    let (kind, rest) = option.split_at(option.find([':', '=']).unwrap_or(option.len()));
    match kind.to_lowercase().as_str() {
        "credentialspec" | "credentialspecdomainless" => {
            field.note_aws_only();
            None
        }
        kind @ ("no-new-privileges" | "apparmor" | "label" | "seccomp") => {
            Some(format!("{kind}{}", rest.replacen([':', '='], "=", 1)))
        }
        _ => field.reject(format!("{option:?} is not known; use no-new-privileges, apparmor:PROFILE or label:VALUE")),
    }
}

fn tmpfs(tmpfs: &mut Object<'_, '_>) -> Option<Tmpfs> {
    let path = tmpfs.get("containerPath").required().trimmed_text();
    let size = tmpfs.get("size").required().parse();
    Some(Tmpfs {
        mount_options: tmpfs.get("mountOptions").list(Field::trimmed_text),
        container_path: path?,
        size: size?,
    })
}

fn ulimit(ulimit: &mut Object<'_, '_>) -> Option<Ulimit> {
    let soft = ulimit.get("softLimit").required().number(-1..=i64::MAX);
    let hard = ulimit.get("hardLimit").required().number(-1..=i64::MAX);
    Some(Ulimit { name: ulimit.get("name").required().keyword()?, soft_limit: soft?, hard_limit: hard? })
}

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Permission {
    Read,
    Write,
    Mknod,
}

fn device(device: &mut Object<'_, '_>) -> Option<DeviceMapping> {
    let first_letter = |field: &Field<'_>| field.keyword::<Permission>()?.to_string().chars().next();
    let permissions: String = device.get("permissions").list(first_letter).into_iter().collect();
    let container_path = device.get("containerPath").trimmed_text();
    let host_path = device.get("hostPath").required().trimmed_text()?;
    let permissions = if permissions.is_empty() { "rwm".to_owned() } else { permissions };
    Some(DeviceMapping { container_path: container_path.unwrap_or(host_path.clone()), host_path, permissions })
}

#[derive(Clone, Copy, PartialEq, Display, VariantArray)]
enum ResourceType {
    #[strum(to_string = "GPU")]
    Gpu,
    InferenceAccelerator,
    NeuronDevice,
}

/// Reads one of `resourceRequirements`. Only GPUs exist outside AWS.
fn gpus(requirement: &mut Object<'_, '_>) -> Option<Gpus> {
    requirement.accept_aws_only(&["sharingStrategy"]);
    let kind = requirement.get("type").required();
    let value = requirement.get("value").required();
    if kind.keyword::<ResourceType>()? != ResourceType::Gpu {
        kind.note_aws_only();
        return None;
    }
    value.parse_with(|text| match text.parse() {
        Ok(count @ 1..) => Ok(Gpus::Count(count)),
        _ if text.eq_ignore_ascii_case("all") => Ok(Gpus::All),
        _ => Err(format!("{text:?} is not a number of GPUs; write 1 or more, or ALL")),
    })
}
