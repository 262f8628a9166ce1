//! Issues the URLs at which a container finds its task metadata and its role's credentials, and implements
//! [`MetadataEndpoint`]. The two have a listener and a key each, so that the one URL does not lead to the other.
//!
//! The URL is in the container's environment for its whole life, so it must stay valid across restarts of the agent.
//! The port is therefore chosen once and saved. The id in the URL names the run and the container, and ends in a MAC of
//! that name, under a key that is saved with the port.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use hmac::{Hmac, KeyInit, Mac};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, OnceCell};

use super::Connection;
use super::error::with_timeout;
use crate::adapters::linux::{StateDir, add_loopback_address, own_address_in};
use crate::model::RunId;
use crate::ports::runtime::{Container, MetadataEndpoint, READ_TIMEOUT, Result, RuntimeError};
use crate::spec::MetadataConfig;

/// Without TLS, AWS's SDKs take credentials only from loopback and from a few link-local addresses. This is ECS's.
const CREDENTIALS_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 170, 2);
/// These ports are above the ephemeral range, from which Linux assigns ports by itself.
const PORTS: RangeInclusive<u16> = 61_000..=65_535;
/// How many random ports are tried when none is configured or saved.
const PORT_ATTEMPTS: usize = 20;
const MAC_BYTES: usize = 16;
const RETRY_FOREVER: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times();
/// The environment variables that hold the URL, each with its version of the metadata API.
pub const VARIABLES: [(&str, &str); 2] =
    [("ECS_CONTAINER_METADATA_URI", "v3"), ("ECS_CONTAINER_METADATA_URI_V4", "v4")];

/// What an endpoint serves.
pub enum Purpose {
    Metadata(MetadataConfig),
    Credentials,
}

/// The content of an endpoint's file in the state directory.
#[derive(Serialize, Deserialize)]
struct SavedEndpoint {
    port: u16,
    key: String,
}

struct Endpoint {
    address: SocketAddr,
    key: Hmac<Sha256>,
}

/// Opens an endpoint when the first container needs it, and issues and verifies its URLs.
pub struct MetadataAccess {
    client: Connection,
    dir: StateDir,
    purpose: Purpose,
    /// This is set on first use. It holds `None` if this host cannot serve task metadata.
    endpoint: OnceCell<Option<Endpoint>>,
    /// Holds the listener from when it is bound until the server takes it.
    listener: Mutex<Option<TcpListener>>,
    /// Wakes the server once `endpoint` is set.
    opened: Notify,
}

impl MetadataAccess {
    pub(super) fn new(client: Connection, dir: StateDir, purpose: Purpose) -> MetadataAccess {
        MetadataAccess {
            client,
            dir,
            purpose,
            endpoint: OnceCell::new(),
            listener: Mutex::new(None),
            opened: Notify::new(),
        }
    }

    /// Returns the environment variables with the container's URLs, or none if this host cannot serve task metadata.
    pub(super) async fn variables(&self, container: &Container) -> Result<BTreeMap<String, String>> {
        let Some(Endpoint { address, key }) = self.endpoint().await? else { return Ok(BTreeMap::new()) };
        let name = format!("{}-{}", container.assignment.run.long(), container.index);
        let id =
            format!("{name}-{}", hex::encode(&key.clone().chain_update(&name).finalize().into_bytes()[..MAC_BYTES]));
        let variables = match self.purpose {
            Purpose::Metadata(_) => {
                VARIABLES.map(|(variable, version)| (variable, format!("http://{address}/{version}/{id}")))
            }
            // The token is not in the URL, because SDKs quote that in their errors.
            Purpose::Credentials => [
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("http://{address}/credentials")),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN", id),
            ],
        };
        Ok(variables.map(|(variable, value)| (variable.to_owned(), value)).into())
    }

    fn file(&self) -> &'static str {
        match self.purpose {
            Purpose::Metadata(_) => "metadata.json",
            Purpose::Credentials => "roles.json",
        }
    }

    /// Returns the endpoint, and opens it if this is the first call.
    async fn endpoint(&self) -> Result<Option<&Endpoint>> {
        let endpoint = self.endpoint.get_or_try_init(|| self.open()).await?;
        self.opened.notify_one();
        Ok(endpoint.as_ref())
    }

    async fn open(&self) -> Result<Option<Endpoint>> {
        let Purpose::Metadata(config) = &self.purpose else {
            add_loopback_address(CREDENTIALS_ADDRESS).await.map_err(|error| {
                RuntimeError::Refused(format!(
                    "its role needs the address {CREDENTIALS_ADDRESS} on this host ({error}); run the agent as root"
                ))
            })?;
            return self.bind_or_fail(CREDENTIALS_ADDRESS.into(), None).await;
        };
        if config.is_off {
            return Ok(None);
        }
        let ip = match config.listen {
            Some(address) => Some(address.ip()),
            None => self.bridge_address().await?,
        };
        let Some(ip) = ip else {
            tracing::warn!(
                "containers get no task metadata, as Docker's bridge is not on this host; set metadata.listen"
            );
            return Ok(None);
        };
        self.bind_or_fail(ip, config.listen.map(|address| address.port())).await
    }

    async fn bind_or_fail(&self, ip: IpAddr, port: Option<u16>) -> Result<Option<Endpoint>> {
        let endpoint = self.bind(ip, port).await;
        endpoint.map(Some).map_err(|error| RuntimeError::Unavailable(format!("cannot set up {}: {error}", self.file())))
    }

    /// Returns this host's IPv4 address on Docker's default bridge. Docker does not always report that address, so it
    /// is found from the bridge's subnet.
    async fn bridge_address(&self) -> Result<Option<IpAddr>> {
        let network = match with_timeout(READ_TIMEOUT, self.client.get()?.inspect_network("bridge", None)).await {
            Ok(network) => network,
            Err(error) if error.status().is_some_and(|status| status < 500) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let ranges = network.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
        let Some(subnet) = ranges.into_iter().find_map(|range| range.subnet?.parse::<Ipv4Net>().ok()) else {
            return Ok(None);
        };
        Ok(own_address_in(subnet.addr(), subnet.prefix_len().into()).await.ok().flatten().map(IpAddr::V4))
    }

    /// Binds the listener. If the port is in use, the endpoint keeps that address all the same, because existing
    /// containers may have it, and [`MetadataEndpoint::listener`] keeps trying to bind it.
    async fn bind(&self, ip: IpAddr, port: Option<u16>) -> io::Result<Endpoint> {
        let saved = self.load();
        let ports = match (port, &saved) {
            (Some(port), _) => vec![port],
            (None, Some(saved)) => vec![saved.port],
            (None, None) => (0..PORT_ATTEMPTS).map(|_| fastrand::u16(PORTS)).collect(),
        };
        let candidates: Vec<_> = ports.into_iter().map(|port| SocketAddr::new(ip, port)).collect();
        let listener = TcpListener::bind(&candidates[..]).await;
        let address = match &listener {
            Ok(listener) => listener.local_addr()?,
            Err(error) => {
                let address = candidates[0];
                match self.purpose {
                    Purpose::Metadata(_) => tracing::warn!(
                        "cannot serve task metadata on {address} ({error}), and will keep trying; or set \
                         metadata.listen"
                    ),
                    Purpose::Credentials => {
                        tracing::warn!("cannot serve credentials on {address} ({error}), and will keep trying")
                    }
                }
                address
            }
        };
        let saved = match saved {
            Some(saved) => saved,
            None => self.save_with_new_key(address.port())?,
        };
        *self.listener.lock().await = listener.ok();
        Ok(Endpoint { address, key: Hmac::new_from_slice(saved.key.as_bytes()).map_err(io::Error::other)? })
    }

    fn load(&self) -> Option<SavedEndpoint> {
        serde_json::from_slice(&std::fs::read(self.dir.path().join(self.file())).ok()?).ok()
    }

    fn save_with_new_key(&self, port: u16) -> io::Result<SavedEndpoint> {
        let mut random = [0; 32];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let saved = SavedEndpoint { port, key: hex::encode(random) };
        self.dir.save(self.file(), &serde_json::to_string(&saved)?)?;
        Ok(saved)
    }
}

#[async_trait]
impl MetadataEndpoint for MetadataAccess {
    fn owner(&self, id: &str) -> Option<(RunId, usize)> {
        let (name, mac) = id.rsplit_once('-')?;
        let mac = hex::decode(mac).ok().filter(|mac| mac.len() == MAC_BYTES)?;
        let endpoint = self.endpoint.get()?.as_ref()?;
        endpoint.key.clone().chain_update(name).verify_truncated_left(&mac).ok()?;
        let (run, index) = name.split_once('-')?;
        Some((RunId::from_long(run)?, index.parse().ok()?))
    }

    async fn listener(&self, has_tasks: bool) -> Option<TcpListener> {
        // Containers of an earlier agent have a URL only if an endpoint was saved.
        if has_tasks && self.load().is_some() {
            let open = || self.endpoint();
            let _ = open.retry(RETRY_FOREVER).when(|_| self.load().is_some()).await;
        }
        self.opened.notified().await;
        let address = self.endpoint().await.ok()??.address;
        if let Some(listener) = self.listener.lock().await.take() {
            return Some(listener);
        }
        let bind = || TcpListener::bind(address);
        bind.retry(RETRY_FOREVER).await.ok()
    }
}
