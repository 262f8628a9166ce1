//! Reads a service's networks, its names on them, and how it looks names up.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Context, Draft, dependencies};
use crate::input::compose::resources::DEFAULT_NETWORK;
use crate::input::compose::values::{self, api_fields, text_map, texts};
use crate::input::field::{Field, Object};
use crate::spec::{ApiFields, NetworkAttachment, NetworkMode, Shared};

pub fn read(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) {
    draft.options.container_name = keys.get("container_name").trimmed_text();
    let (mode, networks) = (keys.get("network_mode"), keys.get("networks"));
    match mode.trimmed_text() {
        None => attach(keys, &networks, context, draft),
        Some(_) if !networks.node().entries().is_empty() => mode.error("the service has `networks` too; keep one"),
        Some(text) => {
            values::refuse(keys, &["links", "external_links", "mac_address"], "remove `network_mode`, or remove this");
            read_mode(&mode, &text, context, draft);
        }
    }
    read_names(keys, draft);
}

fn read_mode(field: &Field<'_>, mode: &str, context: &Context<'_>, draft: &mut Draft) {
    draft.task.network_mode = match mode {
        "bridge" | "default" => NetworkMode::Bridge,
        "host" => NetworkMode::Host,
        "none" => NetworkMode::None,
        _ if let Some(service) = mode.strip_prefix("service:") => {
            dependencies::share(field, service, Shared::Network, context, draft);
            NetworkMode::None
        }
        _ if mode.starts_with("container:") => {
            draft.pass_to_host(json!({"NetworkMode": mode}));
            NetworkMode::None
        }
        _ => {
            draft.options.networks.push(NetworkAttachment {
                name: mode.to_owned(),
                request: None,
                endpoint: ApiFields::new(),
            });
            NetworkMode::Bridge
        }
    };
}

fn attach(keys: &mut Object<'_, '_>, list: &Field<'_>, context: &Context<'_>, draft: &mut Draft) {
    let names: Vec<_> = draft.options.container_name.iter().chain([&draft.options.service]).cloned().collect();
    let links = links(keys, context, draft);
    let mut entries = list.entries();
    if entries.is_empty() {
        entries.push((DEFAULT_NETWORK, list.field(DEFAULT_NETWORK)));
    }
    let mut found = Vec::new();
    for (key, entry) in entries {
        let network = context.resources.networks.get(&entry, key);
        let settings = entry
            .object_or_empty(|keys| Some((values::integer(&keys.get("priority")), endpoint(keys, &names, &links))));
        if let Some((network, (priority, mut endpoint))) = network.zip(settings) {
            // Docker's own networks have no names.
            if ["bridge", "host", "none"].contains(&network.name.as_str()) {
                endpoint.clear();
            }
            let attachment =
                NetworkAttachment { name: network.name.clone(), request: network.request.clone(), endpoint };
            found.push((Reverse(priority.unwrap_or_default()), key, attachment));
        }
    }
    found.sort_by_key(|(priority, key, _)| (*priority, *key));
    draft.options.networks = found.into_iter().map(|(.., attachment)| attachment).collect();

    if let Some((address, primary)) = keys.get("mac_address").trimmed_text().zip(draft.options.networks.first_mut()) {
        primary.endpoint.entry("MacAddress").or_insert(address.into());
    }
    // Before API 1.44, Docker reads the address of the primary network only here.
    if let Some(address) = draft.options.networks.first().and_then(|primary| primary.endpoint.get("MacAddress")) {
        draft.options.request.insert("MacAddress".to_owned(), address.clone());
    }
}

fn endpoint(keys: &mut Object<'_, '_>, names: &[String], links: &[String]) -> ApiFields {
    let mut options = text_map(&keys.get("driver_opts"));
    let interface = keys.get("interface_name").trimmed_text();
    options.extend(interface.map(|name| ("com.docker.network.endpoint.ifname".to_owned(), name)));
    let addresses = api_fields(json!({
        "IPv4Address": keys.get("ipv4_address").parse::<Ipv4Addr>(),
        "IPv6Address": keys.get("ipv6_address").parse::<Ipv6Addr>(),
        "LinkLocalIPs": keys.get("link_local_ips").list(Field::parse::<IpAddr>),
    }));
    api_fields(json!({
        "Aliases": names.iter().cloned().chain(texts(&keys.get("aliases"))).unique().collect::<Value>(),
        "Links": links,
        "IPAMConfig": addresses,
        "MacAddress": keys.get("mac_address").trimmed_text(),
        "DriverOpts": options,
        "GwPriority": values::integer(&keys.get("gw_priority")),
    }))
}

/// Returns the links that give something another name, as `TARGET:ALIAS`.
fn links(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) -> Vec<String> {
    let mut links = texts(&keys.get("external_links"));
    for field in keys.get("links").list(|link| Some(link.clone())) {
        let Some(link) = field.trimmed_text() else { continue };
        dependencies::start_after(&field, link.split(':').next().unwrap_or_default(), context, draft);
        links.push(link);
    }
    links
        .into_iter()
        .filter(|link| link.split_once(':').is_some_and(|(target, alias)| target != alias))
        .unique()
        .collect()
}

fn read_names(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    let hosts = keys.get("extra_hosts").list(|entry| entry.parse_with(extra_host));
    let mut to_gateway = Vec::new();
    let network = &mut draft.container.network;
    for (name, address) in hosts.into_iter().unique() {
        match address {
            Some(address) => network.extra_hosts.push((name, address)),
            None => to_gateway.push(format!("{name}:host-gateway")),
        }
    }
    network.hostname = keys.get("hostname").trimmed_text();
    network.dns_servers = keys.get("dns").list(|it| it.is_specified().then(|| it.parse()).flatten());
    network.dns_search_domains = texts(&keys.get("dns_search"));
    draft.pass_to_host(json!({"ExtraHosts": to_gateway, "DnsOptions": texts(&keys.get("dns_opt"))}));
    draft.options.request.extend(api_fields(json!({"Domainname": keys.get("domainname").trimmed_text()})));
}

/// The address is `None` for `host-gateway`, which Docker fills in.
fn extra_host(text: &str) -> Result<(String, Option<IpAddr>), String> {
    let invalid = || format!("{text:?} is not a host with its address; write NAME=ADDRESS or NAME=host-gateway");
    let (name, address) = text.split_once('=').or_else(|| text.split_once(':')).ok_or_else(invalid)?;
    match address.trim().trim_matches(['[', ']']) {
        "host-gateway" => Ok((name.to_owned(), None)),
        address => Ok((name.to_owned(), Some(address.parse().map_err(|_| invalid())?))),
    }
}
