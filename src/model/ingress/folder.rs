//! The files and sockets that the agent shares with its system daemons. Running daemons outlive an upgrade, so none of
//! these paths may change.

use std::path::{Path, PathBuf};

/// The folder `ingress` in the state directory, as the agent or a daemon sees it.
#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Where the folder is mounted in a system daemon's container.
    pub const MOUNT_POINT: &str = "/ingress";

    pub fn in_state_dir(state_dir: &Path) -> Folder {
        Folder(state_dir.join("ingress"))
    }

    /// The socket on which the agent sends tables and takes reports.
    pub fn agent_socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    /// The socket on which the network daemon lends listening sockets to the proxy.
    pub fn lender_socket(&self) -> PathBuf {
        self.0.join("lender.sock")
    }

    /// The latest table, for a daemon that starts while the agent is dead.
    pub fn table(&self) -> PathBuf {
        self.0.join("table.json")
    }

    /// The folder of the certificates. The agent replaces each file by a rename.
    pub fn certificates(&self) -> PathBuf {
        self.0.join("certificates")
    }

    /// A host's private key and certificate chain, in one PEM file.
    pub fn certificate(&self, host: &str) -> PathBuf {
        self.certificates().join(format!("{host}.pem"))
    }

    /// This host's key and certificate in its fleet, and then the certificate of the fleet's authority.
    pub fn fleet_identity(&self) -> PathBuf {
        self.0.join("fleet.pem")
    }

    /// The folder of the answers to ACME's HTTP-01 challenges. Each file is named after its token.
    pub fn challenges(&self) -> PathBuf {
        self.0.join("challenges")
    }

    /// The file of one answer. A token comes from outside, so this is `None` unless it is short and in base64url.
    pub fn challenge(&self, token: &str) -> Option<PathBuf> {
        let is_base64url = token.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        (is_base64url && (1..=250).contains(&token.len())).then(|| self.challenges().join(token))
    }
}
