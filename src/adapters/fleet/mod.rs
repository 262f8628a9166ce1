//! How the hosts of a fleet know and reach each other: their certificates, their sealed secrets, and their calls.

mod authority;
mod membership;
mod peers;
mod seal;
mod secrets;

pub use self::authority::{Authority, new_key, public_key_of};
pub use self::membership::{EtcdSource, Manager, Membership, SharedKeys};
pub use self::peers::{CallError, Peers};
pub use self::seal::{SealKey, seal};
pub use self::secrets::FleetSecrets;
