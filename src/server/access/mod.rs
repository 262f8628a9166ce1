//! Who may call the native API over the network.
//!
//! Whoever can open the agent's socket may do anything. On the listener, [`require_token`] stands in for that.

mod bearer;
mod browser;
mod caller;
mod tokens;

pub use self::bearer::{bearer_token, require_token};
pub use self::browser::{Hosts, for_own_pages_only};
pub use self::caller::Caller;
pub use self::tokens::Tokens;
