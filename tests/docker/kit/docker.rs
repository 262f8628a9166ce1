//! Runs Docker's own command line, so that a test checks the agent with code that the agent does not share.

use std::process::Command;

use serde_json::Value;

pub fn answers() -> bool {
    try_docker(&["version"]).is_ok()
}

pub fn try_docker(args: &[&str]) -> Result<String, String> {
    let output = Command::new("docker").args(args).output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[track_caller]
pub fn docker(args: &[&str]) -> String {
    try_docker(args).unwrap_or_else(|error| panic!("docker {args:?}: {error}"))
}

#[track_caller]
pub fn inspect(id: &str) -> Value {
    serde_json::from_str::<Value>(&docker(&["inspect", id])).unwrap()[0].take()
}

/// Runs a listing command, such as `ps`, and gives the ids of the objects that have this label.
pub fn labelled(list: &[&str], label: &str) -> Vec<String> {
    let ids = try_docker(&[list, &["--quiet", "--filter", &format!("label={label}")]].concat());
    ids.unwrap_or_default().lines().map(str::to_owned).collect()
}
