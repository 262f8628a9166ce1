//! Finds and runs CNI plugins.

use std::env;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use futures::future::try_join_all;
use rustix::fs::{Access, MemfdFlags};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tokio::process::Command;

use super::error::CniError;
use super::list::NetworkList;
use crate::base::text::listed;
use crate::spec::CniConfig;

/// The CNI plugins that are installed on the host.
#[derive(Clone)]
pub struct Plugins {
    dirs: Vec<PathBuf>,
    /// How long one call of a plugin may take.
    pub(super) timeout: Duration,
}

/// Kills a plugin's process group when it is dropped, which happens if the call times out or is cancelled.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}

impl Plugins {
    pub fn new(config: &CniConfig) -> Plugins {
        Plugins { dirs: config.plugin_dirs.clone(), timeout: config.timeout }
    }

    /// Finds a plugin's executable. A name with a slash is never found, because it could lead out of the directories.
    fn find(&self, name: &str) -> Result<PathBuf, CniError> {
        if !name.contains('/') {
            for path in self.dirs.iter().map(|dir| dir.join(name)) {
                if path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok() {
                    return Ok(path);
                }
            }
        }
        Err(CniError::NotInstalled { plugin: name.to_owned(), dirs: self.dirs.clone() })
    }

    /// Checks that all the list's plugins are installed, and returns the newest of its versions that they all support.
    pub async fn verify(&self, list: &NetworkList) -> Result<String, CniError> {
        let programs = list.programs();
        let mut versions = list.versions();
        let input = json!({"cniVersion": versions.first()});
        let calls: Vec<_> = programs.iter().map(|name| self.supported_versions(name, &input)).collect();
        for (name, supported) in programs.iter().zip(try_join_all(calls).await?) {
            let wanted = versions.join(" or ");
            versions.retain(|version| supported.iter().any(|other| other == version));
            if versions.is_empty() {
                let plugin = (*name).to_owned();
                return Err(CniError::UnsupportedVersion { plugin, supported: listed(supported), wanted });
            }
        }
        Ok(versions.first().copied().unwrap_or_default().to_owned())
    }

    async fn supported_versions(&self, name: &str, input: &Value) -> Result<Vec<String>, CniError> {
        let stdin = rustix::fs::memfd_create("cni", MemfdFlags::CLOEXEC).map_err(io::Error::from)?.into();
        let result = self.call(name, &[("CNI_COMMAND", "VERSION")], input, &stdin, |_| {}).await?;
        let versions = result["supportedVersions"].as_array().into_iter().flatten();
        Ok(versions.filter_map(Value::as_str).map(str::to_owned).collect())
    }

    /// Runs a plugin and returns its result. `on_start` gets the plugin's process group.
    ///
    /// The plugin reads `input` from the file `stdin`, so it keeps any lock on that file for as long as it runs.
    pub(super) async fn call(
        &self,
        name: &str,
        variables: &[(&str, &str)],
        input: &Value,
        mut stdin: &File,
        on_start: impl FnOnce(Pid),
    ) -> Result<Value, CniError> {
        stdin.set_len(0)?;
        stdin.rewind()?;
        stdin.write_all(input.to_string().as_bytes())?;
        stdin.rewind()?;
        let child = Command::new(self.find(name)?)
            .envs(variables.iter().copied())
            .env("CNI_PATH", env::join_paths(&self.dirs).map_err(io::Error::other)?)
            // Plugins run iptables, which is in an `sbin` directory.
            .env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()))
            .stdin(stdin.try_clone()?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|source| CniError::Spawn { plugin: name.to_owned(), source })?;

        let mut guard = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        if let Some(group) = guard.0 {
            on_start(group);
        }
        let Ok(output) = tokio::time::timeout(self.timeout, child.wait_with_output()).await else {
            return Err(CniError::TimedOut { plugin: name.to_owned(), timeout: self.timeout });
        };
        let output = output?;
        guard.0 = None;
        parse_output(name, &output)
    }
}

/// Returns a plugin's result, or its error. A plugin that prints no CNI error is described by its exit status and
/// stderr.
fn parse_output(name: &str, output: &Output) -> Result<Value, CniError> {
    let json = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default();
    if output.status.success() {
        return Ok(json);
    }
    let mut message =
        [&json["msg"], &json["details"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ");
    if message.is_empty() {
        message = format!("{}; {}", output.status, String::from_utf8_lossy(&output.stderr));
    }
    Err(CniError::Failed { plugin: name.to_owned(), code: json["code"].as_u64(), message: message.trim().to_owned() })
}
