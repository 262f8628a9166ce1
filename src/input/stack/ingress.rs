//! Reads a service's `ports` and `routes`. The rules in `spec/rules/ingress` check what they hold.

use std::collections::BTreeMap;

use crate::base::text::{listed, suggestion};
use crate::input::config::listen_address;
use crate::input::field::{Field, Object};
use crate::input::findings::NamedMapping;
use crate::input::route;
use crate::spec::{AppProtocol, Name, Protocol, Route, ServicePort};

/// Reads `ports`. `mappings` is absent if the task could not be read, and a name in `to` is then not looked up.
pub fn ports(field: &Field<'_>, mappings: Option<&[NamedMapping]>) -> BTreeMap<Name, ServicePort> {
    let mut ports = BTreeMap::new();
    if field.is_list() || field.is_text() {
        field.error("give each port a name, as in ports: {http: {port: 80, to: 8080}}");
        return ports;
    }
    for (name, entry) in field.named_entries() {
        if entry.is_text() || entry.node().is_null() {
            entry.error(format!("write its fields, as in {name}: {{port: 80, to: 8080}}"));
        } else if let Some(port) = entry.object(|object| port(object, mappings)) {
            ports.insert(name, port);
        }
    }
    ports
}

fn port(port: &mut Object<'_, '_>, mappings: Option<&[NamedMapping]>) -> Option<ServicePort> {
    let (to, container) = target(&port.get("to"), mappings).unzip();
    Some(ServicePort {
        to,
        container: container.flatten(),
        protocol: port.get("protocol").keyword().unwrap_or_default(),
        check: port.get("check").trimmed_text(),
        listen: listen_address(&port.get("listen")),
        drain_timeout: port.get("drainTimeout").duration(),
        hold: port.get("hold").duration(),
        idle_timeout: port.get("idleTimeout").duration(),
        request_timeout: port.get("requestTimeout").duration(),
        port: port.get("port").required().number(1..=u16::MAX)?,
    })
}

/// Reads `to`, which is a container port or the name of a port mapping. A name also gives the mapping's container.
fn target(field: &Field<'_>, mappings: Option<&[NamedMapping]>) -> Option<(u16, Option<Name>)> {
    if field.node().text().is_none_or(|text| text.trim().trim_end_matches(".0").parse::<i64>().is_ok()) {
        return Some((field.number(1..=u16::MAX)?, None));
    }
    let name = field.trimmed_text()?;
    let mappings = mappings?;
    let found: Vec<_> = mappings.iter().filter(|mapping| mapping.name == name).collect();
    match found[..] {
        [] => {
            let names = mappings.iter().map(|mapping| mapping.name.as_str());
            let fix = suggestion(&name, names).unwrap_or_else(|| "name one, or write the container's port".to_owned());
            field.reject(format!("the task has no port mapping named {name:?}; {fix}"))
        }
        [NamedMapping { mapping, .. }] if mapping.protocol != Protocol::Tcp || mapping.last_port.is_some() => {
            field.reject(format!("the port mapping {name:?} is for UDP or for a range; name one for a single TCP port"))
        }
        [NamedMapping { mapping, container, .. }] => Some((mapping.container_port, Some(container.clone()))),
        _ => field.reject(format!("the task has several port mappings named {name:?}; give each its own name")),
    }
}

/// Reads one of `routes`. `ports` is absent if the service's ports could not be read.
pub fn route(field: &Field<'_>, ports: Option<&BTreeMap<Name, ServicePort>>) -> Option<Route> {
    if field.is_text() {
        return field.reject("write the route's fields, as in {host: shop.example.com}");
    }
    field.object(|keys| {
        let host = route::host(&keys.get("host").required());
        let (path, tls) = (route::path(&keys.get("path")), route::tls(&keys.get("tls")));
        let port = keys.get("port");
        let port = if port.node().is_null() { only_http_port(&port, ports?) } else { port.required().parse() };
        Some(Route { host: host?, path, port: port?, tls })
    })
}

/// Returns the default of a route's `port`.
fn only_http_port(field: &Field<'_>, ports: &BTreeMap<Name, ServicePort>) -> Option<Name> {
    let names: Vec<_> =
        ports.iter().filter(|(_, port)| port.protocol != AppProtocol::Tcp).map(|(name, _)| name).collect();
    match names[..] {
        [name] => Some(name.clone()),
        [] => field.reject("the service has no HTTP port to lead to; add one, as in ports: {http: {port: 80}}"),
        _ => field.reject(format!("the service has several HTTP ports; name one of {}", listed(names))),
    }
}
