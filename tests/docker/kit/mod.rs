//! The helpers that the tests share.

pub mod docker;
pub mod events;
pub mod host;
pub mod http;
pub mod image;
pub mod lan;
pub mod load;
pub mod lock_app;
pub mod process;
pub mod proxy;
pub mod registry;
pub mod servers;
pub mod shop;
pub mod slow_app;
pub mod specs;
pub mod sshd;
pub mod web;

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::docker::docker;
pub use self::host::Host;
pub use self::specs::*;

/// How long a test waits for a condition. It is far longer than anything takes, so only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// The same for a client that takes many steps, or that polls slowly.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(360);

#[track_caller]
pub fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    within(WAIT_TIMEOUT, what, look)
}

#[track_caller]
pub fn within<T>(timeout: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + timeout;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What `seq` prints.
pub fn numbers(range: RangeInclusive<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// Docker's id for the first container of a row of `ps`.
pub fn runtime_id(row: &Value) -> String {
    text(&row["containers"][0]["runtimeId"]).to_owned()
}
