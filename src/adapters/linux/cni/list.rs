//! A CNI network configuration list, and the input and the result of its plugins.

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::error::{CniError, ListError};
use crate::input::decode;
use crate::spec::{Interface, Publication};

/// The versions of the specification that the agent knows, newest first.
const VERSIONS: [&str; 7] = ["1.1.0", "1.0.0", "0.4.0", "0.3.1", "0.3.0", "0.2.0", "0.1.0"];

/// A network's name and its chain of plugins, as in a `.conflist` file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkList {
    /// The version of the specification with which the plugins are called.
    #[serde(default)]
    pub cni_version: String,
    /// The other versions that the list allows.
    #[serde(default, skip_serializing)]
    cni_versions: Vec<String>,
    pub name: String,
    pub(super) plugins: Vec<Map<String, Value>>,
}

impl NetworkList {
    /// Reads a list from a file. A file that configures a single plugin is read as a list of that one plugin.
    pub fn read(path: &Path) -> Result<NetworkList, CniError> {
        let bytes = std::fs::read(path).map_err(|source| CniError::UnreadableList { path: path.into(), source })?;
        NetworkList::parse(&decode(&bytes).unwrap_or_default())
            .map_err(|source| CniError::InvalidList { path: path.into(), source })
    }

    fn parse(text: &str) -> Result<NetworkList, ListError> {
        let mut fields: Map<_, _> = serde_json::from_str(text)?;
        if fields.contains_key("type") {
            fields.insert("plugins".to_owned(), json!([fields]));
        }
        let list: NetworkList = serde_json::from_value(fields.into())?;
        let has_type = |plugin: &Map<_, _>| plugin.get("type").is_some_and(Value::is_string);
        if list.plugins.is_empty() || !list.plugins.iter().all(has_type) {
            return Err(ListError::NoPlugins);
        }
        if list.versions().is_empty() {
            return Err(ListError::NoVersion);
        }
        Ok(list)
    }

    /// Builds the list that moves a host interface into a namespace, with the `host-device` plugin.
    pub fn moving(interface: &Interface) -> NetworkList {
        let mut plugin = Map::new();
        plugin.insert("type".to_owned(), json!("host-device"));
        plugin.insert("hwaddr".to_owned(), json!(interface.mac));
        if let Some((ip, prefix)) = interface.address {
            let ipam = json!({"type": "static", "addresses": [{"address": format!("{ip}/{prefix}")}]});
            plugin.insert("ipam".to_owned(), ipam);
        }
        NetworkList {
            cni_version: "0.4.0".to_owned(),
            cni_versions: Vec::new(),
            name: "longshore-interface".to_owned(),
            plugins: vec![plugin],
        }
    }

    /// Lists the versions with which the plugins may be called, the preferred one first. A `cniVersion` that the agent
    /// does not know comes last, since the plugins may still know it.
    pub(super) fn versions(&self) -> Vec<&str> {
        let declared = self.cni_version.as_str();
        let is_allowed =
            |version: &&str| *version == declared || self.cni_versions.iter().any(|other| other == version);
        let mut versions: Vec<_> = VERSIONS.into_iter().filter(is_allowed).collect();
        if !declared.is_empty() && !VERSIONS.contains(&declared) {
            versions.push(declared);
        }
        versions
    }

    /// Lists the executables that the list needs: its plugins, and the IPAM plugins that they call.
    pub fn programs(&self) -> Vec<&str> {
        let types =
            self.plugins.iter().flat_map(|plugin| [plugin.get("type"), plugin.get("ipam").map(|ipam| &ipam["type"])]);
        types.flatten().filter_map(Value::as_str).collect()
    }

    /// Whether any plugin has the `portMappings` capability.
    pub fn maps_ports(&self) -> bool {
        self.plugins.iter().any(maps_ports)
    }

    /// Passes `ports` to each plugin that has the `portMappings` capability.
    pub(super) fn with_port_mappings(mut self, ports: &[Publication]) -> NetworkList {
        if ports.is_empty() {
            return self;
        }
        let mappings: Value = ports.iter().map(port_mapping).collect();
        for plugin in self.plugins.iter_mut().filter(|plugin| maps_ports(plugin)) {
            plugin.insert("runtimeConfig".to_owned(), json!({"portMappings": mappings}));
        }
        self
    }

    /// Builds the standard input for the plugin at index `plugin`. `previous_result` is the chain's result so far.
    pub(super) fn input(&self, plugin: usize, previous_result: Option<&Value>) -> Map<String, Value> {
        let mut input = self.plugins[plugin].clone();
        input.insert("cniVersion".to_owned(), json!(self.cni_version));
        input.insert("name".to_owned(), json!(self.name));
        if let Some(result) = previous_result {
            input.insert("prevResult".to_owned(), result.clone());
        }
        input
    }
}

fn maps_ports(plugin: &Map<String, Value>) -> bool {
    plugin.get("capabilities").is_some_and(|capabilities| capabilities["portMappings"] == true)
}

fn port_mapping(port: &Publication) -> Value {
    json!({
        "hostPort": port.host_port,
        "containerPort": port.container_port,
        "protocol": port.protocol,
        "hostIP": port.address.map(|address| address.to_string()).unwrap_or_default(),
    })
}

/// Finds the address in a plugin's result, and prefers IPv4. Before version 0.3, a result has `ip4` in place of `ips`.
pub(super) fn address_in(result: &Value) -> Option<IpAddr> {
    let listed = result["ips"].as_array().into_iter().flatten().map(|ip| &ip["address"]);
    listed.chain([&result["ip4"]["ip"]]).filter_map(|cidr| cidr.as_str()?.split('/').next()?.parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_plugin_is_a_list_and_an_unknown_version_comes_last() {
        let text = r#"{"cniVersion": "9.0.0", "cniVersions": ["0.4.0", "1.0.0"], "name": "net", "type": "bridge",
            "ipam": {"type": "host-local"}}"#;
        let list = NetworkList::parse(text).unwrap();
        assert_eq!(list.programs(), ["bridge", "host-local"]);
        assert_eq!(list.versions(), ["1.0.0", "0.4.0", "9.0.0"]);
    }

    #[test]
    fn a_list_needs_typed_plugins_and_a_version() {
        let untyped = NetworkList::parse(r#"{"cniVersion": "1.0.0", "name": "net", "plugins": [{}]}"#);
        assert!(matches!(untyped, Err(ListError::NoPlugins)));
        let unversioned = NetworkList::parse(r#"{"name": "net", "plugins": [{"type": "bridge"}]}"#);
        assert!(matches!(unversioned, Err(ListError::NoVersion)));
    }

    #[test]
    fn the_ipv4_address_is_found_in_old_and_new_results() {
        let results = [
            json!({"ips": [{"address": "fd00::2/64"}, {"address": "10.0.0.2/24"}]}),
            json!({"ip4": {"ip": "10.0.0.2/24"}}),
        ];
        for result in results {
            assert_eq!(address_in(&result), Some(IpAddr::from([10, 0, 0, 2])), "{result}");
        }
    }
}
