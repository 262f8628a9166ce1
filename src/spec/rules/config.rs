//! The rules for the agent's configuration that involve more than one setting.

use crate::spec::ingress::host_port;
use crate::spec::{ApiConfig, Config, EcsConfig, Problem};

impl Config {
    /// Checks the settings against each other. Call it after the last layer has been read, because each of them may
    /// come from a different one.
    pub fn check(&self) -> Option<Problem> {
        if host_port(self.ingress.http).clashes(host_port(self.ingress.https)) {
            return Some(Problem::new("ingress.https", "ingress.http has this port too; change one of them"));
        }
        self.roles.check().or_else(|| self.api.check()).or_else(|| self.ecs.check())
    }
}

impl ApiConfig {
    fn check(&self) -> Option<Problem> {
        let is_half_set = self.certificate.is_some() != self.private_key.is_some();
        is_half_set.then(|| Problem::new("api.certificate", "set both certificate and private_key, or neither"))
    }
}

impl EcsConfig {
    fn check(&self) -> Option<Problem> {
        let EcsConfig { listen, access_key_id, secret_access_key, keys, certificate, private_key, .. } = self;
        let address = listen.as_ref()?;
        let (field, message) = if access_key_id.is_some() != secret_access_key.is_some() || self.all_keys().is_empty() {
            ("ecs.listen", "the ECS API grants root on this host; set access_key_id and secret_access_key too")
        } else if access_key_id.as_ref().is_some_and(|id| keys.contains_key(id)) {
            ("ecs.keys", "one of these has the id in access_key_id; give each key its own")
        } else if certificate.is_some() != private_key.is_some() {
            ("ecs.certificate", "set both certificate and private_key, or neither")
        } else if !address.ip().is_loopback() && certificate.is_none() && !self.is_behind_tls {
            (
                "ecs.listen",
                "the ECS API has no TLS; use a loopback address, set certificate and private_key, or put a proxy with \
                 TLS in front and set behind_tls = true",
            )
        } else {
            return None;
        };
        Some(Problem::new(field, message))
    }
}
