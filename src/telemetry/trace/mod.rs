//! Keeps the recent messages between actors, and renders them for `longshore trace`.

mod render;
mod ring;

pub use self::render::{Renderer, TraceFormat};
pub use self::ring::TraceBuffer;
