//! Checks a project by the rules of a stack, and reports each problem under the key that the Compose file has for it.

use std::collections::BTreeMap;

use super::service::name_of;
use crate::input::document::Node;
use crate::input::field::Field;
use crate::spec::{Name, Problem, Stack, ValidationContext};

/// The start of a field's path in a workload or in its container, and the key of a service that it comes from.
const KEYS: [(&str, &str); 22] = [
    ("count", "deploy.replicas"),
    ("needs", "depends_on"),
    ("after", "depends_on"),
    ("publish", "ports"),
    ("restart", "deploy.restart_policy"),
    ("task.volumes", "volumes"),
    ("mountPoints", "volumes"),
    ("linuxParameters.tmpfs", "tmpfs"),
    ("linuxParameters.devices", "devices"),
    ("workingDirectory", "working_dir"),
    ("environment", "environment"),
    ("dockerLabels", "labels"),
    ("memoryReservation", "mem_reservation"),
    ("memory", "mem_limit"),
    ("stopTimeout", "stop_grace_period"),
    ("healthCheck", "healthcheck"),
    ("ulimits", "ulimits"),
    ("hostname", "hostname"),
    ("systemControls", "sysctls"),
    ("logConfiguration", "logging"),
    ("docker.networks", "networks"),
    ("docker.containerName", "container_name"),
];

pub fn check(root: &Field<'_>, stack: &Stack) {
    let services = root.node().entry("services").into_iter().flat_map(Node::entries);
    let keys: BTreeMap<_, _> = services.filter_map(|(key, _)| Some((name_of(key)?, key.as_str()))).collect();
    for problem in Stack::check(std::slice::from_ref(stack), &ValidationContext::Unknown) {
        root.report([Problem { file: None, field: path_in_file(&problem, &keys), ..problem }]);
    }
}

fn path_in_file(Problem { field, message, .. }: &Problem, keys: &BTreeMap<Name, &str>) -> String {
    let mut parts = field.splitn(3, '.');
    let (section, name, rest) = (parts.next(), parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let Some(service) = keys.get(name).filter(|_| section != Some("volumes")) else {
        return if section == Some("name") { field.clone() } else { format!("x-longshore.{field}") };
    };
    let rest = rest.strip_prefix("task.containerDefinitions[0].").unwrap_or(rest);
    let key = match KEYS.iter().find(|(start, _)| rest.starts_with(start)) {
        Some((_, key)) => (*key).to_owned(),
        None if rest == "task" && message.starts_with("host port") => "ports".to_owned(),
        None if rest == "extraHosts" => "extra_hosts".to_owned(),
        None if rest == "dnsSearchDomains" => "dns_search".to_owned(),
        None if rest.is_empty() || rest.starts_with("task") => String::new(),
        None => format!("x-longshore.{rest}"),
    };
    Problem::path(&format!("services.{service}"), &key)
}
