//! The calls that only a fleet has. Every other call is about the fleet too, on a client from [`Client::for_fleet`].

use std::collections::BTreeMap;

use serde_json::Value;

use super::Client;
use super::error::Result;
use crate::model::HostId;
use crate::model::fleet::{
    HostAction, HostRow, InitRequest, JoinRequest, LeaveRequest, Profile, RecoverRequest, SecretRequest, TokenRequest,
};
use crate::spec::Name;

impl Client {
    pub fn for_fleet(&self) -> Client {
        let mut client = self.clone();
        client.transport.is_for_fleet = true;
        client
    }

    pub fn is_for_fleet(&self) -> bool {
        self.transport.is_for_fleet
    }

    pub async fn init_fleet(&self, request: &InitRequest) -> Result<Profile> {
        self.transport.pulling_if(true).post("init", request).await
    }

    pub async fn join_fleet(&self, request: &JoinRequest) -> Result<Profile> {
        self.transport.pulling_if(true).post("join", request).await
    }

    pub async fn leave_fleet(&self, request: &LeaveRequest) -> Result<()> {
        self.transport.post("leave", request).await
    }

    pub async fn recover_fleet(&self, request: Option<RecoverRequest>) -> Result<()> {
        self.transport.pulling_if(true).post("recover", &request).await
    }

    /// Gives the names of the hosts whose orders were taken up.
    pub async fn adopt(&self) -> Result<Vec<String>> {
        self.transport.post("adopt", &()).await
    }

    pub async fn token(&self, request: &TokenRequest) -> Result<String> {
        self.transport.post("token", request).await
    }

    pub async fn backup(&self) -> Result<Value> {
        self.transport.get("backup", ()).await
    }

    /// Gives how many releases and how many secrets have come back.
    pub async fn restore(&self, backup: &BTreeMap<String, Value>) -> Result<[usize; 2]> {
        self.transport.post("backup", backup).await
    }

    pub async fn hosts(&self) -> Result<Vec<HostRow>> {
        self.transport.get("hosts", ()).await
    }

    pub async fn act_on_host(&self, host: &Name, action: &HostAction) -> Result<HostId> {
        self.transport.post(&format!("hosts/{host}"), action).await
    }

    pub async fn secrets(&self) -> Result<Vec<String>> {
        self.transport.get("secrets", ()).await
    }

    /// Gives the workloads that use the secret.
    pub async fn set_secret(&self, request: &SecretRequest) -> Result<Vec<Name>> {
        self.transport.post("secrets", request).await
    }
}
