//! The queries, which answer questions about the state and change nothing.
//!
//! The engine's handle runs a query in the caller's task, on a shared copy of the state. A slow query therefore does
//! not hold up the engine, and a panic in one does not end it.

pub mod containers;
pub mod describe;
pub mod fleet;
pub mod history;
pub mod needed;
pub mod needs;
pub mod ports;
pub mod status;
#[cfg(test)]
mod tests;
pub mod views;
pub mod why;
