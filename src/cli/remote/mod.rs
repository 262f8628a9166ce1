//! What a command does differently when its agent is on another machine.

mod files;
mod images;
mod location;

pub use self::files::{send_files_of_stacks, send_files_of_task};
pub use self::images::push_images;
pub use self::location::Location;
