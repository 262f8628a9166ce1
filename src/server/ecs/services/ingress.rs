//! Turns a service's `loadBalancers`, `serviceConnectConfiguration` and `serviceRegistries` into ports, routes and
//! aliases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use crate::server::ecs::error::{Result, invalid};
use crate::server::ecs::resource_id;
use crate::server::ecs::shapes::{LoadBalancer, ServiceConnect, ServiceRegistry, ServiceSettings};
use crate::spec::{AppProtocol, DURATION_MAX, IngressConfig, Name, Route, ServicePort};

/// How a service is reached.
#[derive(Default)]
pub struct Exposure {
    pub ports: BTreeMap<Name, ServicePort>,
    pub routes: Vec<Route>,
    pub aliases: BTreeSet<String>,
}

impl Exposure {
    /// `definition` is the task definition as it was registered, which has the names of its port mappings.
    pub fn of(settings: &ServiceSettings, definition: &Value, config: &IngressConfig) -> Result<Exposure> {
        let mut exposure = Exposure::default();
        for balancer in settings.load_balancers.iter().flatten() {
            exposure.add_load_balancer(balancer, config)?;
        }
        if let Some(connect) = settings.service_connect() {
            exposure.add_service_connect(connect, definition)?;
        }
        for registry in settings.service_registries.iter().flatten() {
            exposure.add_registry(registry, config)?;
        }
        Ok(exposure)
    }

    /// Adds a port, or gives the one that leads from the same number to the same container port.
    fn port(
        &mut self,
        number: u16,
        to: u16,
        container: Option<Name>,
        protocol: AppProtocol,
    ) -> Result<(Name, &mut ServicePort)> {
        let name: Name = format!("port-{number}").parse().expect("a valid name");
        let new = ServicePort { to: Some(to), container, protocol, ..ServicePort::new(number) };
        let port = self.ports.entry(name.clone()).or_insert(new);
        if port.container_port() != to {
            return invalid(format!(
                "port {number} would lead to the container ports {} and {to}; give each its own",
                port.container_port()
            ));
        }
        Ok((name, port))
    }

    fn add_load_balancer(&mut self, balancer: &LoadBalancer, config: &IngressConfig) -> Result<()> {
        // A target group's ARN ends in `targetgroup/NAME/ID`.
        let in_arn = balancer.target_group_arn.as_deref().map(|arn| arn.split('/').nth(1).unwrap_or(arn));
        let Some(name) = in_arn.or(balancer.load_balancer_name.as_deref()) else {
            return invalid("loadBalancers: give a targetGroupArn or a loadBalancerName");
        };
        let Some(group) = config.target_groups.get(name) else {
            return invalid(format!(
                "loadBalancers: add [ingress.target_groups.{name}] to the agent's configuration, to say \
                 what it stands for"
            ));
        };
        let to = balancer.container_port;
        let (port_name, port) =
            self.port(group.port.unwrap_or(to), to, Some(balancer.container_name.clone()), group.protocol)?;
        if port.listen.is_some() && group.listen.is_some() {
            return invalid(format!(
                "loadBalancers: two target groups have `listen` for port {}; give {name} another `port`",
                port.port
            ));
        }
        port.check = group.check.clone().or(port.check.take());
        port.listen = group.listen.or(port.listen);
        port.drain_timeout = group.drain_timeout.max(port.drain_timeout);
        self.routes.extend(group.route.clone().map(|route| Route { port: port_name, ..route }));
        Ok(())
    }

    fn add_service_connect(&mut self, connect: &ServiceConnect, definition: &Value) -> Result<()> {
        // The ARN of a namespace does not have its name.
        let namespace = connect.namespace.as_ref().filter(|namespace| !namespace.starts_with("arn:"));
        for service in &connect.services {
            let (container, to, protocol) = named_mapping(definition, &service.port_name)?;
            let discovery_name = service.discovery_name.as_ref().unwrap_or(&service.port_name);
            let default_name =
                namespace.map_or(discovery_name.clone(), |namespace| format!("{discovery_name}.{namespace}"));
            let mut aliases: Vec<_> =
                service.client_aliases.iter().map(|alias| (alias.port, alias.dns_name.clone())).collect();
            if aliases.is_empty() {
                aliases.push((to, None));
            }
            for (number, name) in aliases {
                self.aliases.insert(name.unwrap_or_else(|| default_name.clone()));
                let (_, port) = self.port(number, to, container.clone(), protocol)?;
                if let Some(timeouts) = &service.timeout {
                    // In ECS, 0 turns a timeout off. A year is the longest that a port can have.
                    let span =
                        |seconds| if seconds == 0 { DURATION_MAX } else { Duration::from_secs(u64::from(seconds)) };
                    port.idle_timeout = timeouts.idle_timeout_seconds.map(span);
                    port.request_timeout =
                        timeouts.per_request_timeout_seconds.filter(|seconds| *seconds > 0).map(span);
                }
            }
        }
        Ok(())
    }

    fn add_registry(&mut self, registry: &ServiceRegistry, config: &IngressConfig) -> Result<()> {
        let id = resource_id(&registry.registry_arn);
        self.aliases.insert(config.service_registries.get(id).map_or(id, String::as_str).to_owned());
        if let Some(to) = registry.container_port.or(registry.port) {
            self.port(registry.port.unwrap_or(to), to, registry.container_name.clone(), AppProtocol::Tcp)?;
        }
        Ok(())
    }
}

/// Finds the port mapping with this name, and gives its container, its port and its protocol.
fn named_mapping(definition: &Value, name: &str) -> Result<(Option<Name>, u16, AppProtocol)> {
    for container in definition["containerDefinitions"].as_array().into_iter().flatten() {
        let mut mappings = container["portMappings"].as_array().into_iter().flatten();
        if let Some(mapping) = mappings.find(|mapping| mapping["name"] == name)
            && let Ok(port) = serde_json::from_value(mapping["containerPort"].clone())
        {
            let protocol = serde_json::from_value(mapping["appProtocol"].clone()).unwrap_or(AppProtocol::Tcp);
            return Ok((container["name"].as_str().and_then(|name| name.parse().ok()), port, protocol));
        }
    }
    invalid(format!("serviceConnectConfiguration: the task definition has no port mapping named {name}"))
}
