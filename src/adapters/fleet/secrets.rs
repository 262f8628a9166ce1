//! Puts the secrets that a fleet has sealed to this host between the secrets folder and the host's other sources.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::Membership;
use crate::base::keyed_hash::HashKey;
use crate::model::fleet::{Orders, Revision};
use crate::ports::secrets::{Secret, SecretError, Secrets};
use crate::spec::{AwsService, SecretRef};

pub struct FleetSecrets {
    pub others: Arc<dyn Secrets>,
    pub membership: watch::Receiver<Option<Arc<Membership>>>,
    pub orders: watch::Receiver<Arc<Orders>>,
}

impl FleetSecrets {
    async fn open(&self, reference: &SecretRef) -> Result<Option<Secret>, SecretError> {
        let sealed = self.orders.borrow().secrets.get(&Revision::secret_name(reference)).cloned();
        let Some(sealed) = sealed else { return Ok(None) };
        if self.others.is_in_folder(reference).await {
            return Ok(None);
        }
        let value = self.membership.borrow().as_ref().and_then(|membership| membership.seal_key.open(&sealed));
        value
            .map(|value| Some(Secret::Saved(value)))
            .ok_or_else(|| SecretError::new(reference, "it is sealed to another key than this host's"))
    }
}

#[async_trait]
impl Secrets for FleetSecrets {
    async fn fetch_each(
        &self,
        references: &[&SecretRef],
        default_service: AwsService,
    ) -> Result<Vec<Secret>, SecretError> {
        let (mut opened, mut rest) = (Vec::new(), Vec::new());
        for reference in references {
            let secret = self.open(reference).await?;
            rest.extend(secret.is_none().then_some(*reference));
            opened.push(secret);
        }
        let mut fetched = self.others.fetch_each(&rest, default_service).await?.into_iter();
        Ok(opened.into_iter().filter_map(|secret| secret.or_else(|| fetched.next())).collect())
    }

    async fn is_in_folder(&self, reference: &SecretRef) -> bool {
        let is_sealed = self.orders.borrow().secrets.contains_key(&Revision::secret_name(reference));
        is_sealed || self.others.is_in_folder(reference).await
    }

    async fn read_file(&self, path: &str) -> Result<Vec<u8>, SecretError> {
        self.others.read_file(path).await
    }

    async fn hash_key(&self) -> Option<HashKey> {
        self.others.hash_key().await
    }
}
