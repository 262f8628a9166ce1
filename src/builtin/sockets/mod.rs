//! Keeps listening sockets open in the network daemon, and lends them to the proxy.
//!
//! A socket that stays open queues its connections while one proxy gives way to the next, so none is refused. The
//! network daemon binds the service addresses, which are in its namespace. The proxy binds the host's ports, and
//! deposits them.

mod bind;
mod borrower;
mod lender;
mod protocol;

pub use self::bind::bind;
pub use self::borrower::Borrower;
pub use self::lender::lend;
pub use self::protocol::Endpoint;
