//! The rules for a service's `ports` and `routes`.
//!
//! [`service`] has those that one service must follow by itself, [`claims`] those between services, and [`settings`]
//! those that depend on the agent's configuration.

mod claims;
mod service;
mod settings;

pub use self::claims::Claims;
pub use self::service::check;
