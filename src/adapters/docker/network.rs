//! This host's one Docker network, on which services and daemons are found by name.

use std::collections::HashMap;

use bollard::models::NetworkCreateRequest;
use bollard::query_parameters::ListNetworksOptions;
use tokio::sync::Mutex;

use super::Connection;
use super::error::{Failure, QUICK, SLOW, Tolerate, within};
use super::labels::Owner;
use crate::ports::runtime::{Result, RuntimeError};

pub struct Network {
    client: Connection,
    owner: Owner,
    /// Older engines make a second network of the same name if asked to, so looking and making are one step.
    is_known_to_exist: Mutex<bool>,
}

impl Network {
    pub fn new(client: Connection, owner: Owner) -> Network {
        Network { client, owner, is_known_to_exist: Mutex::default() }
    }

    async fn existing(&self) -> Result<Vec<String>> {
        let options = ListNetworksOptions { filters: Some(self.owner.filter()) };
        let networks = within(QUICK, self.client.get()?.list_networks(Some(options))).await?;
        Ok(networks.into_iter().filter_map(|network| network.id).collect())
    }

    pub async fn ensure(&self) -> Result<()> {
        let mut is_known_to_exist = self.is_known_to_exist.lock().await;
        if !*is_known_to_exist && self.existing().await?.is_empty() {
            self.create().await?;
        }
        *is_known_to_exist = true;
        Ok(())
    }

    /// Makes a call, and makes it again if the network had gone. One without a running container can be pruned, or
    /// removed by a call of an agent that has died.
    pub async fn around<T, F>(&self, call: impl Fn() -> F) -> Result<Result<T, Failure>>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        match call().await {
            Err(failure) if failure.says(&format!("network {} not found", self.owner.network_name())) => {
                *self.is_known_to_exist.lock().await = false;
                self.ensure().await?;
                Ok(call().await)
            }
            answer => Ok(answer),
        }
    }

    async fn create(&self) -> Result<()> {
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
        let mut is_known_to_exist = self.is_known_to_exist.lock().await;
        *is_known_to_exist = false;
        for id in self.existing().await? {
            within(SLOW, self.client.get()?.remove_network(&id)).await.tolerate(404)?;
        }
        Ok(())
    }
}
