//! Manages the one Docker network of this host id, on which services and daemons find each other by name.

use std::collections::HashMap;

use bollard::models::{Network, NetworkCreateRequest};
use bollard::query_parameters::ListNetworksOptions;
use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use super::Connection;
use super::error::{CallError, IgnoreStatus, with_timeout};
use super::labels::Owner;
use crate::ports::runtime::{READ_TIMEOUT, Result, RuntimeError, WRITE_TIMEOUT};

/// The option of a network that names its bridge on the host.
pub const BRIDGE_NAME: &str = "com.docker.network.bridge.name";

/// The bridge network that the agent creates for its containers.
pub struct AgentNetwork {
    client: Connection,
    owner: Owner,
    /// The lock is held from looking for the network until it has been created, because older versions of Docker would
    /// create a second network with the same name.
    known: Mutex<Option<Known>>,
}

/// The network has been seen to exist.
#[derive(Clone, Copy)]
pub struct Known {
    pub subnet: Option<Ipv4Net>,
}

impl AgentNetwork {
    pub fn new(client: Connection, owner: Owner) -> AgentNetwork {
        AgentNetwork { client, owner, known: Mutex::default() }
    }

    /// Creates the network, unless it exists.
    pub async fn ensure(&self) -> Result<Known> {
        let mut known = self.known.lock().await;
        if let Some(known) = *known {
            return Ok(known);
        }
        let mut networks = self.existing().await?;
        if networks.is_empty() {
            self.create().await?;
            networks = self.existing().await?;
        }
        let ranges = networks.into_iter().filter_map(|network| network.ipam?.config).flatten();
        Ok(*known.insert(Known { subnet: ranges.filter_map(|range| range.subnet?.parse().ok()).next() }))
    }

    /// Makes a call. If Docker answers that the network is missing, this creates it and makes the call once more. A
    /// network with no running container can be pruned, or be removed by a late call from an agent that has died.
    ///
    /// The outer error is from creating the network, and the inner result is the call's.
    pub async fn retry_if_missing<T, F>(&self, call: impl Fn() -> F) -> Result<Result<T, CallError>>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        match call().await {
            Err(error) if error.message_contains(&format!("network {} not found", self.owner.network_name())) => {
                *self.known.lock().await = None;
                self.ensure().await?;
                Ok(call().await)
            }
            result => Ok(result),
        }
    }

    /// Removes the network, if it exists.
    pub async fn remove(&self) -> Result<()> {
        let mut known = self.known.lock().await;
        *known = None;
        for id in self.existing().await?.into_iter().filter_map(|network| network.id) {
            with_timeout(WRITE_TIMEOUT, self.client.get()?.remove_network(&id)).await.ignore_status(404)?;
        }
        Ok(())
    }

    async fn existing(&self) -> Result<Vec<Network>> {
        let options = ListNetworksOptions { filters: Some(self.owner.filter()) };
        let mut networks = with_timeout(READ_TIMEOUT, self.client.get()?.list_networks(Some(options))).await?;
        networks.retain(|network| network.name == Some(self.owner.network_name()));
        Ok(networks)
    }

    async fn create(&self) -> Result<()> {
        // Docker may still be working on the same request from an agent that was killed. No two networks can share a
        // bridge, so naming the bridge makes one of the two requests fail.
        let bridge = (BRIDGE_NAME.to_owned(), format!("br-{}", self.owner.host));
        let request = NetworkCreateRequest {
            name: self.owner.network_name(),
            driver: Some("bridge".to_owned()),
            options: Some(HashMap::from([bridge])),
            labels: Some(self.owner.labels()),
            ..Default::default()
        };
        match with_timeout(WRITE_TIMEOUT, self.client.get()?.create_network(request)).await {
            Ok(_) => Ok(()),
            Err(error) if error.status() == Some(409) || error.message_contains("same bridge name") => {
                Err(RuntimeError::Unavailable("the network is still being made".to_owned()))
            }
            Err(error) => Err(error.into()),
        }
    }
}
