//! The file `fleet.json` in the state directory, which says that a host is in a fleet and holds its keys.
//!
//! Every later release must read it. No type here has `Debug`, so that no message can print a key.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Authority, SealKey};
use crate::adapters::linux::{StateDir, ignore_not_found};
use crate::base::clock::Timestamp;
use crate::model::fleet::Profile;
use crate::spec::Image;

const FILE: &str = "fleet.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    pub fleet: String,
    pub profile: Profile,
    pub key: String,
    /// The host's certificate, and then the authority's.
    pub certificate: String,
    pub issued_at: Timestamp,
    pub seal_key: SealKey,
    /// The managers to ask until there are orders that name them.
    pub managers: Vec<SocketAddr>,
    pub manager: Option<Manager>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manager {
    pub keys: SharedKeys,
    /// The member that this host runs, unless the fleet has an etcd from elsewhere.
    pub etcd: Option<EtcdSource>,
    /// The managers with which that member first starts. If it is the only one, it begins a new cluster.
    pub first_members: Vec<SocketAddr>,
    /// Names the folder of that member's data. A recovery begins with another.
    pub generation: String,
}

/// What every manager has.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedKeys {
    pub hosts: Authority,
    pub etcd: Authority,
    /// The key to which the secrets in etcd are sealed.
    pub seal_key: SealKey,
    /// An etcd from elsewhere, and the key and the certificates for it.
    pub etcd_urls: Vec<String>,
    pub etcd_identity: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EtcdSource {
    Program(PathBuf),
    Image(Image),
}

impl Membership {
    pub fn load(dir: &StateDir) -> io::Result<Option<Membership>> {
        let json = match std::fs::read(dir.path().join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json?,
        };
        // The parser's own message can quote a key.
        serde_json::from_slice(&json)
            .map_err(|error| io::Error::other(format!("{FILE} cannot be read at byte {}", error.column())))
    }

    pub fn save(membership: Option<&Membership>, dir: &StateDir) -> io::Result<()> {
        match membership {
            Some(membership) => dir.save(FILE, &serde_json::to_string(membership)?),
            None => ignore_not_found(std::fs::remove_file(dir.path().join(FILE))),
        }
    }

    /// The key and the certificates, in PEM.
    pub fn identity(&self) -> String {
        self.key.clone() + &self.certificate
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stored_membership_reads_back_unchanged() {
        crate::base::golden::assert_round_trips::<super::Membership>("fleet/membership");
    }
}
