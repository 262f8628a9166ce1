//! Attaches a run's network namespace to the CNI network and to host interfaces, and detaches it.
//!
//! Each step is recorded in the run's directory (see [`run_dir`]) before or as it happens, so an agent that restarts
//! can reuse a complete attachment and undo a partial one.

mod error;
mod hosts;
mod list;
mod plugins;
mod resolver;
mod run_dir;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::Value;
use tokio::time::Instant;

use self::error::CniError;
pub use self::list::NetworkList;
pub use self::plugins::Plugins;
use self::run_dir::{Link, Record, RunDir, verified_pid};
use super::files::runs_in;
use crate::model::{Assignment, HostId, RunId};
use crate::ports::sandbox::PauseContainer;

/// The delays before an attachment is retried, when a plugin asks for that.
const ATTACH_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

/// The network attachments of one agent's runs.
pub(super) struct Attachments {
    host: HostId,
    /// The parent of the runs' directories.
    dir: PathBuf,
    plugins: Plugins,
    network: Option<NetworkList>,
}

impl Attachments {
    pub fn new(host: HostId, state_dir: &Path, plugins: Plugins, network: Option<NetworkList>) -> Attachments {
        Attachments { host, dir: state_dir.join("netns"), plugins, network }
    }

    /// Lists the runs that have not been fully detached.
    pub fn runs(&self) -> Vec<RunId> {
        runs_in(&self.dir, "", "")
    }

    async fn lock(&self, run: &RunId) -> Result<RunDir, CniError> {
        let container_id = format!("{}_{}", self.host, run.flat());
        Ok(RunDir::lock(&self.dir.join(run.flat()), container_id, self.plugins.timeout).await?)
    }

    /// Attaches the run, and returns its address if CNI assigned one.
    pub async fn attach(&self, assignment: &Assignment, pause: &PauseContainer) -> Result<Option<IpAddr>, CniError> {
        let dir = self.lock(&assignment.run).await?;
        let deadline = Instant::now() + self.plugins.timeout;
        (|| self.try_attach(&dir, assignment, pause))
            .retry(ATTACH_BACKOFF)
            .when(CniError::is_retryable)
            .adjust(|_, delay| delay.filter(|delay| Instant::now() + *delay < deadline))
            .await
    }

    async fn try_attach(
        &self,
        dir: &RunDir,
        assignment: &Assignment,
        pause: &PauseContainer,
    ) -> Result<Option<IpAddr>, CniError> {
        let previous = dir.load()?;
        if previous.is_complete {
            return Ok(cni_address(&previous, assignment));
        }
        // A plugin must not get a second ADD without a DEL in between, so each try first undoes the previous one.
        self.delete_links(dir, &previous).await?;

        let mut record = Record { links: self.plan_links(assignment).await?, is_complete: false };
        dir.pin_namespace(pause)?;
        dir.save(&record)?;
        for index in 0..record.links.len() {
            for plugin in 0..record.links[index].list.plugins.len() {
                record.links[index].result = Some(self.call(dir, "ADD", &record.links[index], plugin).await?);
                dir.save(&record)?;
            }
        }
        let address = cni_address(&record, assignment);
        // A failure here is only logged, because most programs work without resolving their own host name.
        if let Some(address) = address
            && let Err(error) = hosts::add(verified_pid(pause)?, address)
        {
            tracing::warn!(
                "the host name of {} will not resolve, as its /etc/hosts cannot be written: {error}",
                assignment.run
            );
        }
        if assignment.allocated.cni && assignment.host_names.resolver.is_some() && assignment.task.has_host_names() {
            match resolver::remove_if_unreachable(verified_pid(pause)?).await {
                Ok(None) => {}
                Ok(Some(server)) => tracing::warn!(
                    "{} will find no task by name, as its CNI network cannot reach the name server {server}",
                    assignment.run
                ),
                Err(error) => tracing::warn!("cannot check the name server of {}: {error}", assignment.run),
            }
        }
        record.is_complete = true;
        dir.save(&record)?;
        Ok(address)
    }

    /// Lists the interfaces to add. `eth0` comes from the CNI network or else from Docker, and the host interfaces
    /// become `eth1` and up.
    async fn plan_links(&self, assignment: &Assignment) -> Result<Vec<Link>, CniError> {
        let mut links = Vec::new();
        if assignment.allocated.cni {
            let mut list = self.network.clone().ok_or(CniError::Disabled)?;
            if list.versions().len() > 1 {
                list.cni_version = self.plugins.verify(&list).await?;
            }
            let list = list.with_port_mappings(&assignment.task.publish);
            links.push(Link { name: "eth0".to_owned(), list, result: None });
        }
        for (interface, number) in assignment.task.interfaces.iter().zip(1..) {
            links.push(Link { name: format!("eth{number}"), list: NetworkList::moving(interface), result: None });
        }
        Ok(links)
    }

    /// Undoes the run's attachment, complete or not, and removes the run's directory.
    pub async fn detach(&self, run: &RunId) -> Result<(), CniError> {
        if !self.dir.join(run.flat()).exists() {
            return Ok(());
        }
        let dir = self.lock(run).await?;
        self.delete_links(&dir, &dir.load()?).await?;
        Ok(dir.remove()?)
    }

    /// Sends DEL to every plugin in reverse order, even after one has failed, and returns the first error.
    async fn delete_links(&self, dir: &RunDir, record: &Record) -> Result<(), CniError> {
        let mut outcome = Ok(());
        for link in record.links.iter().rev() {
            for plugin in (0..link.list.plugins.len()).rev() {
                if let Err(error) = self.call(dir, "DEL", link, plugin).await
                    && !error.is_link_not_found()
                    && outcome.is_ok()
                {
                    outcome = Err(error);
                }
            }
        }
        outcome
    }

    /// Runs the plugin at index `plugin` of the link's list, and returns its result.
    async fn call(&self, dir: &RunDir, command: &str, link: &Link, plugin: usize) -> Result<Value, CniError> {
        // After a reboot the namespace is gone. DEL then gets an empty path, and still frees everything else.
        let namespace = dir.pinned_namespace().unwrap_or_default();
        let namespace = namespace.to_string_lossy();
        let variables = [
            ("CNI_COMMAND", command),
            ("CNI_CONTAINERID", &dir.container_id),
            ("CNI_NETNS", &namespace),
            ("CNI_IFNAME", &link.name),
        ];
        let input = Value::from(link.list.input(plugin, link.result.as_ref()));
        let name = input["type"].as_str().unwrap_or_default();
        self.plugins.call(name, &variables, &input, &dir.input, |group| dir.save_process_group(group)).await
    }
}

/// The run's address on the CNI network, if it is on that network.
fn cni_address(record: &Record, assignment: &Assignment) -> Option<IpAddr> {
    if !assignment.allocated.cni {
        return None;
    }
    list::address_in(record.links.first()?.result.as_ref()?)
}
