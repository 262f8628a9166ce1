//! The subcommands, one to a module. `readiness` is the wait that `apply`, `reload` and `restart` share.

pub mod agent;
pub mod apply;
pub mod check;
pub mod csi;
pub mod describe;
pub mod doctor;
pub mod drain;
pub mod events;
pub mod exec;
pub mod init;
pub mod logs;
pub mod ps;
mod readiness;
pub mod reload;
pub mod restart;
pub mod resume;
pub mod run;
pub mod shutdown;
pub mod status;
pub mod stop;
pub mod store;
pub mod top;
pub mod trace;
pub mod up;
pub mod volume;
pub mod wait;
pub mod why;
