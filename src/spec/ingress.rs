//! A service's `ports` and `routes`, and the agent's `[ingress]` and `[acme]` settings.

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{Name, Port, Protocol, SecretRef, is_default};

/// A port on a service's address. The proxy balances it over the service's ready tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServicePort {
    pub port: u16,
    /// The container's port. The default is `port`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<u16>,
    /// The container that has the port. This is set if `to` was the name of one of its port mappings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: AppProtocol,
    /// The path that the proxy requests to check a task. Without one, it only connects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// A port of the host, which the proxy holds across releases.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listen: Option<SocketAddr>,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub drain_timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub hold: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub idle_timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub request_timeout: Option<Duration>,
}

impl ServicePort {
    /// Returns an HTTP port with nothing else set.
    pub fn new(port: u16) -> ServicePort {
        ServicePort {
            port,
            to: None,
            container: None,
            protocol: AppProtocol::default(),
            check: None,
            listen: None,
            drain_timeout: None,
            hold: None,
            idle_timeout: None,
            request_timeout: None,
        }
    }

    pub fn container_port(&self) -> u16 {
        self.to.unwrap_or(self.port)
    }

    /// Returns how long a leaving task may take to finish its requests.
    pub fn drain_timeout(&self) -> Duration {
        self.drain_timeout.unwrap_or(Duration::from_secs(30))
    }

    /// Returns how long a request waits for a ready task.
    pub fn hold(&self) -> Duration {
        self.hold.unwrap_or(Duration::from_secs(10))
    }

    /// Returns how long a connection may carry nothing. A TCP connection has no limit by default.
    pub fn idle_timeout(&self) -> Option<Duration> {
        let default = (self.protocol != AppProtocol::Tcp).then_some(Duration::from_secs(300));
        self.idle_timeout.or(default)
    }
}

/// What a task speaks on a port. Clients of any port but a `tcp` one may use HTTP/1.1 or HTTP/2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AppProtocol {
    /// HTTP/1.1, with WebSockets.
    #[default]
    Http,
    /// HTTP/2 without TLS.
    Http2,
    Grpc,
    Tcp,
}

/// Leads the public requests for a host and a path to one of a service's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Route {
    /// The host name, in lower case.
    pub host: String,
    /// A prefix of whole segments. It starts with a slash, and ends with none unless it is `/`.
    pub path: String,
    pub port: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<Tls>,
}

/// Where a route's certificate comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Tls {
    Acme,
    Secrets { certificate: SecretRef, key: SecretRef },
}

/// The `[ingress]` section. No address is opened until a route needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IngressConfig {
    pub http: SocketAddr,
    pub https: SocketAddr,
    /// The clients whose forwarding headers are passed on rather than overwritten.
    pub trusted_proxies: Vec<IpNet>,
    /// What the `loadBalancers` of the ECS API stand for, by the name of the target group.
    pub target_groups: BTreeMap<Name, TargetGroup>,
    /// The host name that each of the ECS API's `serviceRegistries` stands for, by the id at the end of its ARN.
    pub service_registries: BTreeMap<String, String>,
}

/// The port and the route that a service gets for a load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetGroup {
    /// The port on the service's address. The default is the container's.
    pub port: Option<u16>,
    pub protocol: AppProtocol,
    pub check: Option<String>,
    pub listen: Option<SocketAddr>,
    pub drain_timeout: Option<Duration>,
    /// The route, which leads to a port with the group's name.
    pub route: Option<Route>,
}

impl Default for IngressConfig {
    /// The IPv6 wildcard stands for every address, of IPv4 too.
    fn default() -> IngressConfig {
        IngressConfig {
            http: (Ipv6Addr::UNSPECIFIED, 80).into(),
            https: (Ipv6Addr::UNSPECIFIED, 443).into(),
            trusted_proxies: Vec::new(),
            target_groups: BTreeMap::new(),
            service_registries: BTreeMap::new(),
        }
    }
}

/// Returns the host port that a listener on this address takes. The IPv6 wildcard takes it on every address.
pub(super) fn host_port(address: SocketAddr) -> Port {
    let ip = address.ip().to_canonical();
    Port { number: address.port(), protocol: Protocol::Tcp, address: (ip != Ipv6Addr::UNSPECIFIED).then_some(ip) }
}

/// The `[acme]` section.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AcmeConfig {
    /// The URL of the authority's directory. The default is Let's Encrypt's.
    pub directory: Option<String>,
    /// A PEM file with the certificate by which to trust that URL.
    pub ca: Option<PathBuf>,
    pub email: Option<String>,
    pub accepts_terms: bool,
}

impl AcmeConfig {
    pub fn directory(&self) -> &str {
        self.directory.as_deref().unwrap_or("https://acme-v02.api.letsencrypt.org/directory")
    }
}
