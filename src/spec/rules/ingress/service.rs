//! The rules that a service's ports and routes must follow by themselves.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use crate::base::text::listed;
use crate::spec::rules::{DURATION_MAX, name};
use crate::spec::{AppProtocol, Name, NetworkMode, Problem, Route, ServicePort, Workload};

/// A host's name is also the name of its certificate's files, which need room for an extension.
const HOST_MAX: usize = 250;
const PATH_MAX: usize = 1024;

pub fn check(workload: &Workload) -> Vec<Problem> {
    let (ports, task) = (workload.ports(), workload.task());
    let mut problems = name::check_plain("ports", ports.keys());
    if !ports.is_empty() && task.network_mode == NetworkMode::None {
        problems.push(Problem::new("ports", "nothing can reach a task whose networkMode is none; change that mode"));
    }
    let mut numbers = BTreeMap::new();
    for (name, port) in ports {
        let mut found = check_port(port);
        if let Some(name) = &port.container
            && !task.containers.iter().any(|container| container.name == *name)
        {
            found.push(Problem::new("to", format!("the task has no container named {name}; name one that it has")));
        }
        if let Some(other) = numbers.insert(port.port, name) {
            found.push(Problem::new("port", format!("ports.{other} has port {} too; change one of them", port.port)));
        }
        problems.extend(found.into_iter().map(|problem| problem.under(&format!("ports.{name}"))));
    }
    for (index, route) in workload.routes().iter().enumerate() {
        let found = check_route(route, ports);
        problems.extend(found.into_iter().map(|problem| problem.under(&format!("routes[{index}]"))));
    }
    problems
}

impl ServicePort {
    /// Checks a port that no service has yet, together with a route to it.
    pub fn check_with_route(self, name: &Name, route: Option<&Route>) -> Vec<Problem> {
        let mut problems = check_port(&self);
        let ports = BTreeMap::from([(name.clone(), self)]);
        problems.extend(route.into_iter().flat_map(|route| check_route(route, &ports)));
        problems
    }
}

fn check_port(port: &ServicePort) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (field, number) in [("port", Some(port.port)), ("to", port.to), ("listen", port.listen.map(|it| it.port()))] {
        if number == Some(0) {
            problems.push(Problem::new(field, "write a port from 1 to 65535"));
        }
    }
    if port.protocol == AppProtocol::Tcp {
        for (field, is_set) in [("check", port.check.is_some()), ("requestTimeout", port.request_timeout.is_some())] {
            if is_set {
                problems.push(Problem::new(field, "a tcp port has no requests; remove this, or change the protocol"));
            }
        }
    } else if port.protocol == AppProtocol::Grpc && port.check.is_some() {
        let message = "a gRPC server answers no GET; remove this, or use protocol http2 if the port serves both";
        problems.push(Problem::new("check", message));
    } else if port.check.as_deref().is_some_and(|path| !is_request_target(path)) {
        let message = "write a path that starts with a slash, as in /healthz, and percent-encode any unusual character";
        problems.push(Problem::new("check", message));
    }
    let timeouts = [("idleTimeout", port.idle_timeout), ("requestTimeout", port.request_timeout)];
    for (field, duration) in [("drainTimeout", port.drain_timeout), ("hold", port.hold)].into_iter().chain(timeouts) {
        if duration > Some(DURATION_MAX) {
            problems.push(Problem::new(field, "this is more than a year; give less"));
        }
    }
    for (field, duration) in timeouts {
        if duration == Some(Duration::ZERO) {
            problems.push(Problem::new(field, "this would end everything at once; give more, or leave it out"));
        }
    }
    problems
}

fn check_route(route: &Route, ports: &BTreeMap<Name, ServicePort>) -> Vec<Problem> {
    let mut problems = Vec::new();
    problems.extend(host_error(&route.host).map(|message| Problem::new("host", message)));
    problems.extend(path_error(&route.path).map(|message| Problem::new("path", message)));
    if route.tls.is_some() && route.host.parse::<Ipv4Addr>().is_ok() {
        let message = "clients ask for a certificate only by a name; give the route a host name, or remove this";
        problems.push(Problem::new("tls", message));
    }
    let name = &route.port;
    match ports.get(name) {
        None if ports.is_empty() => {
            problems.push(Problem::new("port", format!("the service has no port named {name}; add it under `ports`")));
        }
        None => {
            let message = format!("the service has no port named {name}; name one of {}", listed(ports.keys()));
            problems.push(Problem::new("port", message));
        }
        Some(port) if port.protocol == AppProtocol::Tcp => {
            let message = format!("{name} is a tcp port, and a route carries HTTP; give that port `listen` instead");
            problems.push(Problem::new("port", message));
        }
        Some(_) => {}
    }
    problems
}

fn host_error(host: &str) -> Option<String> {
    let is_label = |label: &str| {
        let has_plain_characters = label.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        has_plain_characters && (1..=63).contains(&label.len()) && !label.starts_with('-') && !label.ends_with('-')
    };
    let fix = if host.contains('*') {
        "wildcards are not supported, so give each host its own route"
    } else if host.contains([':', '/']) {
        "write it without a scheme, a port or a path, as in shop.example.com"
    } else if !host.is_ascii() {
        "write an international name in its ASCII form, which starts with xn--"
    } else if host.len() > HOST_MAX {
        return Some(format!("the host name is too long; keep it to {HOST_MAX} characters"));
    } else if !host.split('.').all(is_label) {
        "use lower-case letters, digits, hyphens and dots, as in shop.example.com"
    } else {
        return None;
    };
    Some(format!("{host:?} is not a host name; {fix}"))
}

fn path_error(path: &str) -> Option<String> {
    let fix = if !path.starts_with('/') {
        "start it with a slash"
    } else if path.contains(['*', '?', '#']) {
        "a route matches a prefix of whole segments, so write only that, as in /api"
    } else if !is_request_target(path) {
        "keep it short, and percent-encode any space or unusual character"
    } else if path != "/" && path[1..].split('/').any(|segment| matches!(segment, "" | "." | "..")) {
        "leave out each empty segment, and each that is only dots"
    } else {
        return None;
    };
    Some(format!("{path:?} is not a route's path; {fix}"))
}

/// Whether the text is a path, with or without a query, that can stand in a request line as it is.
fn is_request_target(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:@?".contains(c);
    text.starts_with('/') && text.len() <= PATH_MAX && text.chars().all(is_allowed)
}
