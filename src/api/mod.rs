//! The native API: JSON over HTTP on the state directory's Unix socket. `docs/api.md` lists the routes.

mod client;
mod logs;
mod routes;
mod wire;

pub use self::client::{Client, ClientError};
pub use self::routes::routes;
pub use self::wire::{ErrorCode, LogLine, LogQuery};
