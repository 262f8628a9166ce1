//! An application that detects a second writer. It holds a lock on `/data/lock` for as long as it runs.
//!
//! The tests' own executable runs as this application in a container, if `LOCK_APP` is set. It appends `locked` to
//! `/data/log` if it gets the lock, and `second writer` if it does not.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::With;

pub const VARIABLE: &str = "LOCK_APP";

pub fn run() -> ! {
    let lock = File::create("/data/lock").unwrap();
    let line = if lock.try_lock().is_ok() { "locked\n" } else { "second writer\n" };
    File::options().append(true).create(true).open("/data/log").unwrap().write_all(line.as_bytes()).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        signal(SignalKind::terminate()).unwrap().recv().await;
        std::process::exit(0)
    })
}

/// A task that runs the application on the CSI volume that is bound to `data`.
pub fn task() -> Value {
    let mount = |name, path| json!({"sourceVolume": name, "containerPath": path, "readOnly": name == "program"});
    let container = json!({
        "name": "app",
        "image": "longshore/builtin",
        "entryPoint": ["/lock-app"],
        "environment": [{"name": VARIABLE, "value": "1"}],
        "mountPoints": [mount("data", "/data"), mount("program", "/lock-app")],
    });
    let program = json!({"name": "program", "host": {"sourcePath": std::env::current_exe().unwrap()}});
    super::task([container]).with(json!({"volumes": [{"name": "data", "configuredAtLaunch": true}, program]}))
}
