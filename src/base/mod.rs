//! Small values that every other module may use.

pub mod backoff;
pub mod clock;
#[cfg(test)]
pub mod golden;
pub mod json;
pub mod keyed_hash;
pub mod os;
pub mod random;
pub mod text;
pub mod tls;
