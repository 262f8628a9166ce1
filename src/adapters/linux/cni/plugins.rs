//! Finds and runs CNI plugins.

use std::env;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures::future::try_join_all;
use rustix::fs::{Access, MemfdFlags};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tokio::process::Command;

use super::NetworkList;
use crate::base::clock::Roughly;
use crate::base::text::listed;
use crate::spec::CniConfig;

/// The kind of a plugin's error that says that its cause will pass.
pub(super) const TRY_AGAIN: io::ErrorKind = io::ErrorKind::ResourceBusy;
const TRY_AGAIN_CODE: u64 = 11;

#[derive(Clone)]
pub struct Plugins {
    dirs: Vec<PathBuf>,
    pub(super) timeout: Duration,
}

/// Ends a plugin together with the programs that it has started, unless it has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| rustix::process::kill_process_group(leader, Signal::KILL));
    }
}

impl Plugins {
    pub fn new(config: &CniConfig) -> Plugins {
        Plugins { dirs: config.plugin_dirs.clone(), timeout: config.timeout }
    }

    fn find(&self, name: &str) -> io::Result<PathBuf> {
        let mut places = self.dirs.iter().map(|dir| dir.join(name)).filter(|_| !name.contains('/'));
        places.find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()).ok_or_else(|| {
            let dirs = listed(self.dirs.iter().map(|dir| dir.display()));
            io::Error::other(format!(
                "the CNI plugin {name} is not in {dirs}; install containernetworking-plugins, or set [cni] plugin_dirs"
            ))
        })
    }

    /// That each of the list's plugins is there. Gives the newest of the list's versions that they all speak.
    pub async fn verify(&self, list: &NetworkList) -> io::Result<String> {
        let (mut versions, programs) = (list.versions(), list.programs());
        let question = json!({"cniVersion": versions.first()});
        let ask = async |name: &&str| {
            let input = rustix::fs::memfd_create("cni", MemfdFlags::CLOEXEC)?.into();
            self.call(name, &[("CNI_COMMAND", "VERSION")], &question, &input, drop).await
        };
        let mut questions = Vec::new();
        for name in &programs {
            questions.push(ask(name));
        }
        for (answer, name) in try_join_all(questions).await?.iter().zip(&programs) {
            let known: Vec<_> =
                answer["supportedVersions"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            if !versions.iter().any(|version| known.contains(version)) {
                let (known, wanted) = (listed(&known), versions.join(" or "));
                return Err(io::Error::other(format!(
                    "the CNI plugin {name} knows versions {known} and not {wanted}; change cniVersion, or upgrade it"
                )));
            }
            versions.retain(|version| known.contains(version));
        }
        Ok(versions.first().copied().unwrap_or_default().to_owned())
    }

    /// The plugin reads `input` from `file`, and so shares any lock on that for as long as it lives.
    pub(super) async fn call(
        &self,
        name: &str,
        variables: &[(&str, &str)],
        input: &Value,
        mut file: &File,
        started: impl FnOnce(Pid),
    ) -> io::Result<Value> {
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(input.to_string().as_bytes())?;
        file.rewind()?;
        let mut command = Command::new(self.find(name)?);
        command.envs(variables.iter().copied()).env("CNI_PATH", env::join_paths(&self.dirs).map_err(io::Error::other)?);
        // Plugins run iptables.
        command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()));
        command.stdin(file.try_clone()?).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);

        let failed = |why: &dyn std::fmt::Display| io::Error::other(format!("the CNI plugin {name} {why:.400}"));
        let child = command.spawn().map_err(|error| failed(&format!("cannot be run: {error}")))?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        if let Some(leader) = group.0 {
            started(leader);
        }
        let output = tokio::time::timeout(self.timeout, child.wait_with_output()).await;
        let output = output.map_err(|_| failed(&format!("did not finish within {}", Roughly(self.timeout))))??;
        group.0 = None;
        let answer = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default();
        if output.status.success() {
            return Ok(answer);
        }
        let said =
            [&answer["msg"], &answer["details"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ");
        let said = if said.is_empty() {
            format!("{}; {}", output.status, String::from_utf8_lossy(&output.stderr))
        } else {
            said
        };
        let error = failed(&format!("fails: {}", said.trim()));
        Err(if answer["code"] == TRY_AGAIN_CODE { io::Error::new(TRY_AGAIN, error) } else { error })
    }
}
