//! Reads a service's privileges, devices and namespaces.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Context, Draft, dependencies};
use crate::input::compose::values::{self, api_fields, last_of_each, text_map, texts};
use crate::input::document::read_text;
use crate::input::field::{Field, Object};
use crate::spec::{DeviceMapping, Shared, Ulimit};

/// The keys whose text Docker takes as it is, each with its name in Docker's API.
const TEXTS: [(&str, &str); 5] = [
    ("cgroup", "CgroupnsMode"),
    ("cgroup_parent", "CgroupParent"),
    ("runtime", "Runtime"),
    ("userns_mode", "UsernsMode"),
    ("uts", "UTSMode"),
];

pub fn read(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) {
    draft.container.privileged = keys.get("privileged").is_true();
    let linux = &mut draft.container.linux;
    linux.add_capabilities = capabilities(&keys.get("cap_add"));
    linux.drop_capabilities = capabilities(&keys.get("cap_drop"));
    linux.has_read_only_root = keys.get("read_only").is_true();
    linux.sysctls = text_map(&keys.get("sysctls"));
    linux.ulimits = ulimits(&keys.get("ulimits"));
    read_security_options(&keys.get("security_opt"), context, draft);

    for (key, name) in TEXTS {
        draft.pass_to_host(json!({name: keys.get(key).trimmed_text()}));
    }
    values::one_of(&keys.get("isolation"), &["default"]);
    values::one_of(&keys.get("cgroup"), &["host", "private"]);
    draft.pass_to_host(json!({
        "GroupAdd": texts(&keys.get("group_add")),
        "DeviceCgroupRules": texts(&keys.get("device_cgroup_rules")),
        "StorageOpt": text_map(&keys.get("storage_opt")),
        "Annotations": text_map(&keys.get("annotations")),
    }));
    for (key, name, shares) in [("pid", "PidMode", Shared::Pid), ("ipc", "IpcMode", Shared::Ipc)] {
        let field = keys.get(key);
        let Some(mode) = field.trimmed_text() else { continue };
        match mode.strip_prefix("service:") {
            Some(service) => dependencies::share(&field, service, shares, context, draft),
            None => draft.pass_to_host(json!({name: mode})),
        }
    }
    read_devices(keys, draft);
}

fn capabilities(field: &Field<'_>) -> Vec<String> {
    texts(field).iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).unique().collect()
}

pub fn ulimits(field: &Field<'_>) -> Vec<Ulimit> {
    let ulimit = |(key, entry): (&str, Field<'_>)| {
        let Ok(name) = serde_json::from_value(key.into()) else {
            return entry.reject("there is no such limit; name one of setrlimit(2), such as nofile");
        };
        let limit = |field: Field<'_>| field.required().number(-1..=i64::MAX);
        let (soft_limit, hard_limit) = match entry.node().entries() {
            [] => limit(entry).map(|both| (both, both))?,
            _ => entry.object(|keys| limit(keys.get("soft")).zip(limit(keys.get("hard"))))?,
        };
        Some(Ulimit { name, soft_limit, hard_limit })
    };
    field.entries().into_iter().filter_map(ulimit).collect()
}

/// Docker's API takes a seccomp profile itself and not its path, and has no option for the masked paths.
fn read_security_options(list: &Field<'_>, context: &Context<'_>, draft: &mut Draft) {
    let options = list.list(|entry| {
        let text = entry.trimmed_text()?;
        let Some(("seccomp", written)) =
            text.split_once(['=', ':']).filter(|(_, it)| !["unconfined", "builtin"].contains(it))
        else {
            return Some(text);
        };
        let path = context.resolve(entry, written);
        match read_text(&path).ok().and_then(|text| text.parse::<Value>().ok()) {
            Some(profile) => Some(format!("seccomp={profile}")),
            None if path.exists() => entry.reject(format!("{path:?} is no seccomp profile in JSON; check the path")),
            None => {
                entry.warn(format!("there is no file {path:?}, so Docker will refuse to start the service"));
                Some(text)
            }
        }
    });
    let (unmasking, others): (Vec<_>, _) =
        options.into_iter().unique().partition(|it| it.split_once(['=', ':']) == Some(("systempaths", "unconfined")));
    draft.container.linux.security_options = others;
    if !unmasking.is_empty() {
        let host = draft.options.request.entry("HostConfig").or_insert(Value::Null);
        (host["MaskedPaths"], host["ReadonlyPaths"]) = (json!([]), json!([]));
    }
}

fn read_devices(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    let devices = last_of_each(keys.get("devices").list(device), |device| device.container_path.clone());
    // A name such as `nvidia.com/gpu=all` is one of the Container Device Interface.
    let (named, paths): (Vec<_>, _) =
        devices.into_iter().partition(|it| !it.host_path.starts_with('/') && it.host_path.contains('='));
    draft.container.devices = paths;
    if !named.is_empty() {
        let ids: Value = named.into_iter().map(|device| device.host_path).collect();
        draft.pass_to_host(json!({"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ids}]}));
    }
    let gpus = keys.get("gpus");
    let requests = if gpus.is_text() {
        Vec::from_iter(values::one_of(&gpus, &["all"]).map(|_| json!({"Count": -1, "Capabilities": [["gpu"]]})))
    } else {
        gpus.objects(|keys| Some(device_request(keys, Some("gpu"))))
    };
    draft.pass_to_host(json!({"DeviceRequests": requests}));
}

fn device(entry: &Field<'_>) -> Option<DeviceMapping> {
    let (host_path, target, permissions) = if entry.is_text() {
        let text = entry.trimmed_text()?;
        let mut parts = text.splitn(3, ':').map(str::to_owned);
        (parts.next()?, parts.next(), parts.next())
    } else {
        entry.object(|keys| {
            let (target, permissions) = (keys.get("target").trimmed_text(), keys.get("permissions").trimmed_text());
            Some((keys.get("source").required().trimmed_text()?, target, permissions))
        })?
    };
    let permissions = permissions.unwrap_or_else(|| "rwm".to_owned());
    Some(DeviceMapping { container_path: target.unwrap_or_else(|| host_path.clone()), host_path, permissions })
}

/// Reads an entry of `gpus`, or of the devices that `deploy` reserves. Without a count or ids, it asks for all.
pub fn device_request(keys: &mut Object<'_, '_>, capability: Option<&str>) -> Value {
    let ids = texts(&keys.get("device_ids"));
    let count = keys
        .get("count")
        .parse_with(|text| if text == "all" { Ok(-1) } else { text.parse().map_err(|_| "write a number, or all") });
    let capabilities: Vec<_> =
        texts(&keys.get("capabilities")).into_iter().chain(capability.map(str::to_owned)).unique().collect();
    let request = api_fields(json!({
        "Driver": keys.get("driver").trimmed_text(),
        "Count": count.or(ids.is_empty().then_some(-1_i64)),
        "DeviceIDs": ids,
        "Capabilities": [capabilities],
        "Options": text_map(&keys.get("options")),
    }));
    request.into()
}
