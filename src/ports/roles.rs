//! The port that gets short-lived credentials for a task's role. They are kept in memory alone.

use async_trait::async_trait;

use crate::base::clock::Timestamp;

/// This type has no `Debug`, so that no message can print it.
#[derive(Clone)]
pub struct Credentials {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
    pub expires_at: Timestamp,
}

#[async_trait]
pub trait Roles: Send + Sync {
    /// Gets new credentials for the role. `session` names the task that they are for. The call has a timeout, and its
    /// error quotes no credential.
    async fn assume(&self, role: &str, session: &str) -> Result<Credentials, String>;
}
