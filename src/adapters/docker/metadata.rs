//! Where a container finds its task metadata. The URL is in its environment for life, so it has to hold through every
//! restart of the agent: the port is chosen once, and the id is a MAC of the container's name, under a key that stays.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, OnceCell};

use super::Connection;
use super::error::{QUICK, within};
use crate::adapters::linux::{StateDir, own_address_in};
use crate::model::RunId;
use crate::ports::runtime::{Container, MetadataEndpoint, Result, RuntimeError};
use crate::spec::MetadataConfig;

const FILE: &str = "metadata.json";
/// Above the ports that Linux gives out by itself.
const PORTS: std::ops::RangeInclusive<u16> = 61_000..=65_535;
const MAC_BYTES: usize = 16;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Saved {
    port: u16,
    key: String,
}

struct Open {
    address: SocketAddr,
    key: Hmac<Sha256>,
}

pub struct MetadataAccess {
    client: Connection,
    dir: StateDir,
    config: MetadataConfig,
    /// With `None` if this host cannot serve it.
    open: OnceCell<Option<Open>>,
    /// From when it is opened until the server takes it.
    listener: Mutex<Option<TcpListener>>,
    opened: Notify,
}

impl MetadataAccess {
    pub(super) fn new(client: Connection, dir: StateDir, config: &MetadataConfig) -> MetadataAccess {
        let (open, listener, opened) = Default::default();
        MetadataAccess { client, dir, config: config.clone(), open, listener, opened }
    }

    /// The first container to need it opens the port.
    pub(super) async fn variables(&self, container: &Container) -> Result<BTreeMap<String, String>> {
        let variables = self.open().await?.map(|Open { address, key }| {
            let name = format!("{}-{}", container.assignment.run.long(), container.index);
            let mac = hex::encode(&key.clone().chain_update(&name).finalize().into_bytes()[..MAC_BYTES]);
            [("ECS_CONTAINER_METADATA_URI", "v3"), ("ECS_CONTAINER_METADATA_URI_V4", "v4")]
                .map(|(variable, version)| (variable.to_owned(), format!("http://{address}/{version}/{name}-{mac}")))
        });
        Ok(variables.into_iter().flatten().collect())
    }

    async fn open(&self) -> Result<Option<&Open>> {
        let open = self.open.get_or_try_init(async || {
            let ip = match self.config.listen {
                _ if self.config.is_off => return Ok(None),
                Some(address) => Some(address.ip()),
                None => self.bridge_address().await?,
            };
            let Some(ip) = ip else {
                tracing::warn!(
                    "containers get no task metadata, as Docker's bridge is not on this host; set [metadata] listen"
                );
                return Ok(None);
            };
            let unsaved = |error| RuntimeError::Unavailable(format!("cannot set up task metadata: {error}"));
            self.bind(ip).await.map(Some).map_err(unsaved)
        });
        let open = open.await?;
        self.opened.notify_one();
        Ok(open.as_ref())
    }

    /// Docker does not always say which address its bridge has, but it does say which subnet.
    async fn bridge_address(&self) -> Result<Option<IpAddr>> {
        let network = match within(QUICK, self.client.get()?.inspect_network("bridge", None)).await {
            Err(failure) if failure.status().is_some_and(|status| status < 500) => return Ok(None),
            network => network?,
        };
        let subnets = network.ipam.and_then(|ipam| ipam.config).into_iter().flatten().filter_map(|it| it.subnet);
        let parse = |text: &str| text.split_once('/').and_then(|(ip, prefix)| ip.parse().ok().zip(prefix.parse().ok()));
        let Some((subnet, prefix)) = subnets.into_iter().find_map(|subnet| parse(&subnet)) else { return Ok(None) };
        Ok(own_address_in(subnet, prefix).await.ok().flatten().map(IpAddr::V4))
    }

    fn saved(&self) -> Option<Saved> {
        serde_json::from_slice(&std::fs::read(self.dir.path().join(FILE)).ok()?).ok()
    }

    async fn bind(&self, ip: IpAddr) -> io::Result<Open> {
        let saved = self.saved();
        let fixed = self.config.listen.map(|address| address.port()).or(saved.as_ref().map(|saved| saved.port));
        let ports = fixed.map_or_else(|| (0..20).map(|_| fastrand::u16(PORTS)).collect(), |port| vec![port]);
        let addresses: Vec<_> = ports.into_iter().map(|port| SocketAddr::new(ip, port)).collect();
        let listener = TcpListener::bind(&addresses[..]).await;
        let address = listener.as_ref().map_or(Ok(addresses[0]), TcpListener::local_addr)?;
        if let Err(error) = &listener {
            tracing::warn!(
                "cannot serve task metadata on {address} ({error}), and will keep trying; or set [metadata] listen"
            );
        }
        let key = match saved {
            Some(saved) => saved.key,
            None => {
                let mut random = [0; 32];
                rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
                let saved = Saved { port: address.port(), key: hex::encode(random) };
                self.dir.save(FILE, &serde_json::to_string(&saved)?).map(|()| saved.key)?
            }
        };
        *self.listener.lock().await = listener.ok();
        Ok(Open { address, key: Hmac::new_from_slice(key.as_bytes()).map_err(io::Error::other)? })
    }
}

#[async_trait]
impl MetadataEndpoint for MetadataAccess {
    fn owner(&self, id: &str) -> Option<(RunId, usize)> {
        let (name, mac) = id.rsplit_once('-')?;
        let mac = hex::decode(mac).ok().filter(|mac| mac.len() == MAC_BYTES)?;
        self.open.get()?.as_ref()?.key.clone().chain_update(name).verify_truncated_left(&mac).ok()?;
        let (run, index) = name.split_once('-')?;
        RunId::from_long(run).zip(index.parse().ok())
    }

    async fn listener(&self, has_tasks: bool) -> Option<TcpListener> {
        while has_tasks && self.saved().is_some() && self.open().await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        self.opened.notified().await;
        let address = self.open().await.ok()??.address;
        let mut listener = self.listener.lock().await.take();
        while listener.is_none() {
            tokio::time::sleep(RETRY).await;
            listener = TcpListener::bind(address).await.ok();
        }
        listener
    }
}
