//! What the agent records about itself: metrics, and a trace of recent messages.

pub mod metrics;
pub mod trace;
mod traffic;
