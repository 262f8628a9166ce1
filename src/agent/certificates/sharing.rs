//! How the hosts of a fleet share a certificate. The leader orders it, and every host answers the challenge.

use async_trait::async_trait;

/// Here a `host` is the name that a route has.
#[async_trait]
pub trait Sharing: Send + Sync {
    /// Whether the route is the fleet's.
    fn is_shared(&self, host: &str) -> bool;

    /// The key and the chain that the fleet has, in PEM.
    fn shared(&self, host: &str) -> Option<String>;

    async fn is_leader(&self) -> bool;

    async fn share(&self, host: &str, pem: &str) -> Result<(), String>;

    /// Returns once every other host that can be reached gives this answer, if the route is the fleet's.
    async fn answer_everywhere(&self, host: &str, token: &str, text: &str);
}
