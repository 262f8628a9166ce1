//! The recent messages between actors, and ways to show them.

mod render;
mod ring;

pub use self::render::{Renderer, TraceFormat};
pub use self::ring::Ring;
