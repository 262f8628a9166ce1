//! Creates the networks that containers name in their options, and removes each with the last container that uses it.

use std::collections::{BTreeSet, HashMap};

use bollard::models::{Network, NetworkCreateRequest};
use bollard::query_parameters::{ListContainersOptions, ListNetworksOptions};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, RwLock, RwLockReadGuard};

use crate::adapters::docker::Connection;
use crate::adapters::docker::error::{IgnoreStatus, with_timeout};
use crate::adapters::docker::labels::Owner;
use crate::adapters::docker::network::BRIDGE_NAME;
use crate::ports::runtime::{READ_TIMEOUT, Result, RuntimeError, WRITE_TIMEOUT};
use crate::spec::NetworkAttachment;

pub struct ProjectNetworks {
    client: Connection,
    owner: Owner,
    /// This is held from looking for a network until it has been created.
    creating: Mutex<()>,
    /// No network is removed while a container is being created or started.
    in_use: RwLock<()>,
}

impl ProjectNetworks {
    pub fn new(client: Connection, owner: Owner) -> ProjectNetworks {
        ProjectNetworks { client, owner, creating: Mutex::default(), in_use: RwLock::default() }
    }

    /// Creates those of the networks that do not exist. They stay at least until the result is dropped.
    pub async fn ensure(&self, wanted: &[NetworkAttachment]) -> Result<RwLockReadGuard<'_, ()>> {
        let in_use = self.in_use.read().await;
        let _creating = self.creating.lock().await;
        let existing = self.list().await?;
        for network in wanted.iter().filter(|network| find(&existing, network).is_none()) {
            self.create(request_of(network).ok_or_else(|| RuntimeError::Refused(is_missing(network)))?).await?;
        }
        Ok(in_use)
    }

    /// Describes each network that must exist and does not, or that exists with other settings.
    pub async fn conflicts(&self, wanted: impl Iterator<Item = &NetworkAttachment>) -> Result<BTreeSet<String>> {
        let existing = self.list().await?;
        let conflict = |network: &NetworkAttachment| match (find(&existing, network), request_of(network)) {
            (None, None) => Some(is_missing(network)),
            (Some(real), Some(request)) => Some(format!(
                "Docker network {0} exists with another {1}; give the network a new name, or remove what uses it and \
                 run `docker network rm {0}`",
                network.name,
                difference(real, &request)?
            )),
            _ => None,
        };
        Ok(wanted.filter_map(conflict).collect())
    }

    /// Removes the networks of this agent that `is_meant`, and that no container uses, not even one that has stopped.
    pub async fn remove_unused(&self, is_meant: impl Fn(&str) -> bool) -> Result<()> {
        let _alone = self.in_use.write().await;
        let client = self.client.get()?;
        for network in self.list().await? {
            let (Some(name), Some(labels)) = (network.name, network.labels) else { continue };
            if !self.owner.owns(&labels) || name == self.owner.network_name() || !is_meant(&name) {
                continue;
            }
            let filters = Some(HashMap::from([("network".to_owned(), vec![name.clone()])]));
            let options = ListContainersOptions { all: true, filters, ..Default::default() };
            if self.client.containers(options).await?.is_empty() {
                // Docker answers 403 if someone else has just joined it.
                with_timeout(WRITE_TIMEOUT, client.remove_network(&name))
                    .await
                    .ignore_status(404)
                    .ignore_status(403)?;
            }
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Network>> {
        Ok(with_timeout(READ_TIMEOUT, self.client.get()?.list_networks(None::<ListNetworksOptions>)).await?)
    }

    async fn create(&self, mut request: NetworkCreateRequest) -> Result<()> {
        request.labels.get_or_insert_default().extend(self.owner.labels());
        // As with the agent's own network, a named bridge keeps a late request from making a second network.
        if request.driver.as_deref().is_none_or(|driver| driver == "bridge") {
            let bridge = format!("br-{:.12}", hex::encode(Sha256::digest(&request.name)));
            request.options.get_or_insert_default().entry(BRIDGE_NAME.to_owned()).or_insert(bridge);
        }
        let name = request.name.clone();
        match with_timeout(WRITE_TIMEOUT, self.client.get()?.create_network(request)).await.map_err(RuntimeError::from)
        {
            Err(RuntimeError::Refused(why)) => {
                Err(RuntimeError::Refused(format!("cannot create network {name}: {why}")))
            }
            result => result.map(drop),
        }
    }
}

fn find<'a>(existing: &'a [Network], wanted: &NetworkAttachment) -> Option<&'a Network> {
    existing.iter().find(|network| network.name.as_ref() == Some(&wanted.name))
}

fn request_of(network: &NetworkAttachment) -> Option<NetworkCreateRequest> {
    let mut fields = network.request.clone()?;
    fields.insert("Name".to_owned(), network.name.clone().into());
    NetworkCreateRequest::deserialize(Value::from(fields)).ok()
}

fn is_missing(NetworkAttachment { name, .. }: &NetworkAttachment) -> String {
    format!("there is no Docker network {name}; run `docker network create {name}`, or do not call it external")
}

/// Names the first setting that the network does not have as the request states it.
fn difference(real: &Network, wanted: &NetworkCreateRequest) -> Option<&'static str> {
    let real_ranges = real.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
    let mut ranges = wanted.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
    let has_ranges = ranges.all(|range| {
        real_ranges.clone().any(|real| {
            let pairs =
                [(&range.subnet, &real.subnet), (&range.gateway, &real.gateway), (&range.ip_range, &real.ip_range)];
            pairs.iter().all(|(stated, real)| stated.is_none() || stated == real)
        })
    });
    let has_option = |(key, value)| real.options.as_ref().and_then(|options| options.get::<String>(key)) == Some(value);
    let checks = [
        ("driver", wanted.driver.is_none() || wanted.driver == real.driver),
        ("`internal`", wanted.internal.unwrap_or(false) == real.internal.unwrap_or(false)),
        ("`enable_ipv6`", wanted.enable_ipv6.is_none() || wanted.enable_ipv6 == real.enable_ipv6),
        ("subnet or gateway", has_ranges),
        ("driver option", wanted.options.iter().flatten().all(has_option)),
    ];
    checks.into_iter().find(|(_, agrees)| !agrees).map(|(setting, _)| setting)
}
