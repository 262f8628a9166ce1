//! Reads the networks, volumes, secrets and configs at the top of a project, which its services refer to by their keys.

use std::collections::BTreeMap;

use serde_json::json;

use super::load::Loader;
use super::paths;
use super::values::{self, api_fields, last_of_each, text_map};
use crate::base::text::suggestion;
use crate::input::field::{Field, Object};
use crate::input::stack::csi;
use crate::spec::{ApiFields, CsiVolume, DockerVolume, Name, SecretRef, Volume, VolumeSource};

pub const DEFAULT_NETWORK: &str = "default";
const PROJECT_LABEL: &str = "com.docker.compose.project";

/// The entries of one section by their keys. An entry that is invalid is `None`, so that its uses add no errors.
pub struct Section<T> {
    name: &'static str,
    pub entries: BTreeMap<String, Option<T>>,
}

impl<T> Section<T> {
    /// An entry can be null, and then has every default.
    fn read(
        root: &mut Object<'_, '_>,
        name: &'static str,
        read: impl Fn(&str, &Field<'_>, &mut Object<'_, '_>) -> Option<T>,
    ) -> Section<T> {
        let entries = root
            .get(name)
            .entries()
            .into_iter()
            .map(|(key, field)| (key.to_owned(), field.object_or_empty(|keys| read(key, &field, keys))));
        Section { name, entries: entries.collect() }
    }

    /// Returns the entry that `field` names, or reports that there is none.
    pub fn get(&self, field: &Field<'_>, key: &str) -> Option<&T> {
        if let Some(entry) = self.entries.get(key) {
            return entry.as_ref();
        }
        let fix = field.suggest(|| suggestion(key, self.entries.keys().map(String::as_str)));
        field.reject(format!(
            "the top-level `{}` has no {key:?}; {}",
            self.name,
            fix.as_deref().unwrap_or("add it there")
        ))
    }
}

pub struct Network {
    pub name: String,
    /// An external network has none.
    pub request: Option<ApiFields>,
}

pub enum Storage {
    Docker(Volume),
    /// The volume is described here, or else under the top-level `x-longshore`.
    Csi(Name, Option<Box<CsiVolume>>),
}

/// What a secret or a config holds.
pub enum Content {
    /// The path on this machine, and what a service mounts for it.
    File(String, VolumeSource),
    Text(String),
    /// A secret that is external comes from the agent's own sources.
    External(SecretRef),
}

pub struct Resources {
    pub networks: Section<Network>,
    pub volumes: Section<Storage>,
    pub secrets: Section<Content>,
    pub configs: Section<Content>,
}

impl Resources {
    pub fn read(root: &mut Object<'_, '_>, project: &Name, loader: &Loader) -> Resources {
        let mut networks = Section::read(root, "networks", |key, _, keys| Some(network(project, key, keys)));
        networks.entries.entry(DEFAULT_NETWORK.to_owned()).or_insert_with(|| {
            let request = json!({"Labels": own_labels(project, "network", DEFAULT_NETWORK, BTreeMap::new())});
            Some(Network { name: format!("{project}_{DEFAULT_NETWORK}"), request: Some(api_fields(request)) })
        });
        Resources {
            networks,
            volumes: Section::read(root, "volumes", |key, field, keys| volume(project, key, field, keys)),
            secrets: Section::read(root, "secrets", |key, field, keys| content(loader, key, field, keys, true)),
            configs: Section::read(root, "configs", |key, field, keys| content(loader, key, field, keys, false)),
        }
    }
}

/// Returns the name that Compose gives to a resource, and whether it is external.
fn name_of(project: &Name, key: &str, keys: &mut Object<'_, '_>) -> (String, bool) {
    let external = keys.get("external");
    let inner_name = name_inside(&external);
    let is_external = inner_name.is_some() || (external.is_text() && external.is_true());
    let stated = keys.get("name").trimmed_text().or(inner_name);
    if is_external {
        let settings =
            ["driver", "driver_opts", "ipam", "internal", "attachable", "enable_ipv4", "enable_ipv6", "labels"];
        for field in settings.iter().filter_map(|key| keys.peek(key)).filter(Field::is_specified) {
            field.warn("this has no effect on what is external");
        }
    }
    (stated.unwrap_or_else(|| if is_external { key.to_owned() } else { format!("{project}_{key}") }), is_external)
}

/// The oldest files have the name inside `external`.
fn name_inside(external: &Field<'_>) -> Option<String> {
    if external.is_text() { None } else { external.object(|it| it.get("name").trimmed_text()) }
}

/// With these labels, Compose accepts a network or a volume as its own if the user goes back to it.
fn own_labels(project: &Name, kind: &str, key: &str, mut labels: BTreeMap<String, String>) -> BTreeMap<String, String> {
    labels.insert(PROJECT_LABEL.to_owned(), project.to_string());
    labels.insert(format!("com.docker.compose.{kind}"), key.to_owned());
    labels
}

fn network(project: &Name, key: &str, keys: &mut Object<'_, '_>) -> Network {
    let (name, is_external) = name_of(project, key, keys);
    let ipam = keys.get("ipam").object(|ipam| {
        let ranges = ipam.get("config").objects(|range| {
            Some(api_fields(json!({
                "Subnet": range.get("subnet").parse::<ipnet::IpNet>().map(|subnet| subnet.trunc()),
                "IPRange": range.get("ip_range").parse::<ipnet::IpNet>(),
                "Gateway": range.get("gateway").parse::<std::net::IpAddr>(),
                "AuxiliaryAddresses": text_map(&range.get("aux_addresses")),
            })))
        });
        Some(api_fields(json!({
            "Driver": ipam.get("driver").trimmed_text(),
            "Config": last_of_each(ranges, |range| range.get("Subnet").map(ToString::to_string)),
            "Options": text_map(&ipam.get("options")),
        })))
    });
    let request = api_fields(json!({
        "Driver": keys.get("driver").trimmed_text(),
        "Options": text_map(&keys.get("driver_opts")),
        "IPAM": ipam,
        "Internal": keys.get("internal").boolean(),
        "Attachable": keys.get("attachable").boolean(),
        "EnableIPv4": keys.get("enable_ipv4").boolean(),
        "EnableIPv6": keys.get("enable_ipv6").boolean(),
        "Labels": own_labels(project, "network", key, text_map(&keys.get("labels"))),
    }));
    Network { name, request: (!is_external).then_some(request) }
}

fn volume(project: &Name, key: &str, field: &Field<'_>, keys: &mut Object<'_, '_>) -> Option<Storage> {
    let as_csi = keys.get("x-longshore");
    if !as_csi.node().is_null() {
        let stated = keys.get("name").parse();
        let name = stated.or_else(|| Name::nearest(&format!("{project}_{key}")));
        values::accept_without_effect(keys, &["driver", "driver_opts", "external", "labels"], "it is a CSI volume");
        return Some(Storage::Csi(name?, Some(Box::new(as_csi.object(csi::volume)?))));
    }
    let (name, is_external) = name_of(project, key, keys);
    let docker = DockerVolume {
        driver: keys.get("driver").trimmed_text(),
        driver_opts: text_map(&keys.get("driver_opts")),
        labels: own_labels(project, "volume", key, text_map(&keys.get("labels"))),
    };
    let docker = if is_external { DockerVolume::default() } else { docker };
    let source = VolumeSource::Shared { docker, autoprovision: !is_external };
    match Name::of_volume(&name) {
        Ok(name) => Some(Storage::Docker(Volume { name, source })),
        Err(invalid) => field.reject(invalid.to_string()),
    }
}

fn content(
    loader: &Loader,
    key: &str,
    field: &Field<'_>,
    keys: &mut Object<'_, '_>,
    is_secret: bool,
) -> Option<Content> {
    values::accept_without_effect(keys, &["labels"], "it is for Swarm");
    values::refuse(keys, &["driver", "driver_opts", "template_driver"], "give a `file` instead");
    let (file, variable, external) = (keys.get("file"), keys.get("environment"), keys.get("external"));
    let (name, text) = (keys.get("name").trimmed_text(), if is_secret { None } else { keys.get("content").text() });
    if let Some(path) = file.trimmed_text() {
        let resolved = paths::resolve(&loader.file(file.node()).folder, &path);
        Some(Content::File(resolved.to_string_lossy().into_owned(), loader.mount_source(file.node(), &path)))
    } else if let Some(name) = variable.trimmed_text() {
        let value = loader.file(variable.node()).variables.get(&name).cloned();
        if value.is_none() {
            variable.warn(format!("the variable {name} is not set, so the file is empty"));
        }
        Some(Content::Text(value.unwrap_or_default()))
    } else if let Some(text) = text {
        Some(Content::Text(text))
    } else if is_secret && external.is_specified() {
        let name = name.or_else(|| name_inside(&external)).as_deref().unwrap_or(key).parse::<SecretRef>();
        name.map_or_else(|invalid| field.reject(invalid.to_string()), |name| Some(Content::External(name)))
    } else {
        field.reject(format!(
            "say where it comes from, with `file`, `environment` or `{}`",
            if is_secret { "external" } else { "content" }
        ))
    }
}
