//! A CNI network configuration list, and what each of its plugins is told.

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::input::decode;
use crate::spec::{Interface, Publication};

/// The versions of the specification that the agent knows, newest first.
const VERSIONS: [&str; 7] = ["1.1.0", "1.0.0", "0.4.0", "0.3.1", "0.3.0", "0.2.0", "0.1.0"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkList {
    /// The version that the plugins are called in.
    #[serde(default)]
    pub cni_version: String,
    /// The others that the list allows.
    #[serde(default, skip_serializing)]
    cni_versions: Vec<String>,
    pub name: String,
    pub(super) plugins: Vec<Map<String, Value>>,
}

impl NetworkList {
    /// A file with a single plugin's configuration is a list of one.
    pub fn read(path: &Path) -> Result<NetworkList, String> {
        let bytes =
            std::fs::read(path).map_err(|error| format!("cannot read {path:?} ({error}); check [cni] config"))?;
        let invalid =
            |why: &dyn std::fmt::Display| format!("{path:?} is not a network configuration list ({why}); mend it");
        let mut list: Map<_, _> =
            serde_json::from_str(&decode(&bytes).unwrap_or_default()).map_err(|error| invalid(&error))?;
        if list.contains_key("type") {
            list.insert("plugins".to_owned(), json!([list]));
        }
        let list: NetworkList = serde_json::from_value(list.into()).map_err(|error| invalid(&error))?;
        if list.plugins.is_empty()
            || list.plugins.iter().any(|plugin| !plugin.get("type").is_some_and(Value::is_string))
        {
            return Err(invalid(&"it needs plugins, each with a type"));
        }
        if list.versions().is_empty() {
            return Err(invalid(&format!("it needs a cniVersion, such as {}", VERSIONS[1])));
        }
        Ok(list)
    }

    /// What moves an interface of the host into a namespace.
    pub fn moving(interface: &Interface) -> NetworkList {
        let mut plugin =
            Map::from_iter([("type".to_owned(), json!("host-device")), ("hwaddr".to_owned(), json!(interface.mac))]);
        let ipam = interface
            .address
            .map(|(ip, bits)| json!({"type": "static", "addresses": [{"address": format!("{ip}/{bits}")}]}));
        plugin.extend(ipam.map(|ipam| ("ipam".to_owned(), ipam)));
        NetworkList {
            cni_version: "0.4.0".to_owned(),
            cni_versions: Vec::new(),
            name: "longshore-interface".to_owned(),
            plugins: vec![plugin],
        }
    }

    /// Those that it may be called in, the preferred one first. A `cniVersion` that the agent does not know is left to
    /// the plugins, as the last resort.
    pub(super) fn versions(&self) -> Vec<&str> {
        let own = self.cni_version.as_str();
        let known = VERSIONS.into_iter().filter(|it| *it == own || self.cni_versions.iter().any(|other| other == it));
        known.chain(Some(own).filter(|own| !own.is_empty() && !VERSIONS.contains(own))).collect()
    }

    /// Its plugins, and those that they call for addresses.
    pub fn programs(&self) -> Vec<&str> {
        let types =
            self.plugins.iter().flat_map(|plugin| [plugin.get("type"), plugin.get("ipam").map(|ipam| &ipam["type"])]);
        types.flatten().filter_map(Value::as_str).collect()
    }

    pub fn maps_ports(&self) -> bool {
        self.plugins.iter().any(maps_ports)
    }

    pub(super) fn publishing(mut self, ports: &[Publication]) -> NetworkList {
        let mapping = |port: &Publication| {
            let address = port.address.map(|address| address.to_string()).unwrap_or_default();
            json!({"hostPort": port.host_port, "containerPort": port.container_port, "protocol": port.protocol, "hostIP": address})
        };
        for plugin in self.plugins.iter_mut().filter(|plugin| maps_ports(plugin) && !ports.is_empty()) {
            plugin.insert(
                "runtimeConfig".to_owned(),
                json!({"portMappings": ports.iter().map(mapping).collect::<Value>()}),
            );
        }
        self
    }

    /// `result` is what the plugins before it have made.
    pub(super) fn input(&self, plugin: usize, result: Option<&Value>) -> Map<String, Value> {
        let mut input = self.plugins[plugin].clone();
        input.extend([("cniVersion".to_owned(), json!(self.cni_version)), ("name".to_owned(), json!(self.name))]);
        input.extend(result.map(|result| ("prevResult".to_owned(), result.clone())));
        input
    }
}

fn maps_ports(plugin: &Map<String, Value>) -> bool {
    plugin.get("capabilities").is_some_and(|it| it["portMappings"] == true)
}

/// IPv4 first. Before version 0.3, a result has another form.
pub(super) fn address(result: &Value) -> Option<IpAddr> {
    let listed = result["ips"].as_array().into_iter().flatten().map(|ip| &ip["address"]);
    listed.chain([&result["ip4"]["ip"]]).filter_map(|it| it.as_str()?.split('/').next()?.parse().ok()).min()
}
