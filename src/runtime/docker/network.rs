//! This host's one Docker network, on which services and daemons are found by name.

use std::collections::HashMap;

use bollard::models::NetworkCreateRequest;
use bollard::query_parameters::ListNetworksOptions;
use tokio::sync::Mutex;

use super::Connection;
use super::error::{QUICK, SLOW, Tolerate, within};
use super::labels::Owner;
use crate::runtime::{Result, RuntimeError};

pub struct Network {
    client: Connection,
    owner: Owner,
    /// Older engines make a second network of the same name if asked to, so looking and making are one step.
    turn: Mutex<()>,
}

impl Network {
    pub fn new(client: Connection, owner: Owner) -> Network {
        Network { client, owner, turn: Mutex::default() }
    }

    async fn existing(&self) -> Result<Vec<String>> {
        let options = ListNetworksOptions { filters: Some(self.owner.filter()) };
        let networks = within(QUICK, self.client.get()?.list_networks(Some(options))).await?;
        Ok(networks.into_iter().filter_map(|network| network.id).collect())
    }

    pub async fn ensure(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        if !self.existing().await?.is_empty() {
            return Ok(());
        }
        // An agent that was killed may have a create under way. No two networks can share a bridge, so naming the
        // bridge makes one of the two creates fail.
        let bridge = ("com.docker.network.bridge.name".to_owned(), format!("br-{}", self.owner.host));
        let request = NetworkCreateRequest {
            name: self.owner.network_name(),
            driver: Some("bridge".to_owned()),
            options: Some(HashMap::from([bridge])),
            labels: Some(self.owner.labels()),
            ..Default::default()
        };
        match within(SLOW, self.client.get()?.create_network(request)).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.status() == Some(409) || failure.says("same bridge name") => {
                Err(RuntimeError::Unavailable("the network is still being made".to_owned()))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    pub async fn remove(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        for id in self.existing().await? {
            within(SLOW, self.client.get()?.remove_network(&id)).await.tolerate(404)?;
        }
        Ok(())
    }
}
