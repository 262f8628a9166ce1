//! What the commands show on a terminal: tables, progress, the output of containers and the live dashboard.

pub mod bars;
pub mod changes;
pub mod dashboard;
pub mod diff;
pub mod live;
pub mod notes;
pub mod output;
pub mod printer;
pub mod progress;
pub mod summary;
pub mod terminal;
