//! Simulated cgroups, address leases and interfaces. A lease is on disk and outlives a reboot; the others do not.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use strum::VariantArray;

use super::{State, World};
use crate::model::{Assignment, CapabilityStatus, HostCapabilities, RunId};
use crate::ports::sandbox::PauseContainer;
use crate::sim::journal::{Entry, Resource};
use crate::sim::program::MAC;
use crate::spec::{Capability, Mac};

const GPUS: [&str; 2] = ["gpu-a", "gpu-b"];
/// The interface is plugged in this long after each boot.
const INTERFACE_DELAY: Duration = Duration::from_secs(2);
/// The addresses are so few that a leak soon uses them up.
const ADDRESSES: u8 = 16;

#[derive(Default)]
pub struct Kernel {
    held: BTreeSet<(RunId, Resource)>,
    /// The address of each run whose attachment is complete.
    addresses: BTreeMap<RunId, IpAddr>,
    /// The calls for one run take turns, as real plugins do through a lock that outlives their agent.
    locks: BTreeMap<RunId, Arc<tokio::sync::Mutex<()>>>,
    /// This many of the next releases fail.
    pub failing_releases: u32,
}

pub fn capabilities(has_ingress: bool) -> HostCapabilities {
    let capabilities = Capability::VARIANTS
        .iter()
        .filter(|name| has_ingress || **name != Capability::Ingress)
        .map(|name| CapabilityStatus { name: *name, on: true, detail: String::new() });
    HostCapabilities {
        capabilities: capabilities.collect(),
        gpus: GPUS.map(Into::into).into(),
        cni_maps_ports: true,
        has_cgroup_v2: true,
        ignored_limits: Vec::new(),
    }
}

impl State {
    /// The runs that hold anything.
    pub fn list_runs(&self) -> BTreeSet<RunId> {
        self.kernel.held.iter().map(|(run, _)| run.clone()).collect()
    }

    pub fn take(&mut self, run: &RunId, resource: Resource) {
        if self.kernel.held.insert((run.clone(), resource)) {
            self.note(Entry::Taken(run.clone(), resource));
        }
    }

    fn free(&mut self, is_freed: impl Fn(&RunId, Resource) -> bool) {
        let freed: Vec<_> = self.kernel.held.extract_if(.., |(run, resource)| is_freed(run, *resource)).collect();
        for (run, resource) in freed {
            self.note(Entry::Freed(run, resource));
        }
    }

    pub fn reboot_kernel(&mut self) {
        self.free(|_, resource| !matches!(resource, Resource::Lease(_)));
    }

    fn is_held(&self, resource: Resource) -> bool {
        self.kernel.held.iter().any(|(_, held)| *held == resource)
    }
}

impl World {
    pub async fn wait_for_interface(&self, mac: Mac) {
        let left = self.change(|state| (state.booted_at + INTERFACE_DELAY).saturating_sub(state.elapsed()));
        tokio::time::sleep(left).await;
        self.wait_until(|state| mac == MAC && !state.is_held(Resource::Interface)).await;
    }

    /// Takes an address and then the interfaces, as the CNI plugins do. A reboot can come before either step.
    pub async fn attach(&self, assignment: &Assignment, holder: &PauseContainer) -> io::Result<Option<IpAddr>> {
        let run = &assignment.run;
        let boots = self.state().boots;
        let lock = self.state().kernel.locks.entry(run.clone()).or_default().clone();
        let _lock = lock.lock().await;
        if let Some(address) = self.state().kernel.addresses.get(run) {
            return Ok(Some(*address));
        }
        self.random_delay(20..=200).await;
        let lease = self.change(|state| {
            let has_process = state.boots == boots && state.docker.running().any(|(id, _)| *id == holder.id);
            match (2..ADDRESSES).find(|lease| !state.is_held(Resource::Lease(*lease))) {
                Some(lease) if has_process => {
                    state.take(run, Resource::Lease(lease));
                    Ok(lease)
                }
                _ => Err(io::Error::other("no process, or no address")),
            }
        })?;
        self.random_delay(20..=200).await;
        self.change(|state| {
            if state.boots != boots {
                return Err(io::Error::other("no namespace"));
            }
            if !assignment.task.interfaces.is_empty() {
                state.take(run, Resource::Interface);
            }
            Ok(Some(*state.kernel.addresses.entry(run.clone()).or_insert([10, 0, 0, lease].into())))
        })
    }

    pub async fn release(&self, run: &RunId) -> io::Result<()> {
        let lock = self.state().kernel.locks.entry(run.clone()).or_default().clone();
        let _lock = lock.lock().await;
        self.random_delay(5..=200).await;
        self.change(|state| {
            if let Some(left) = state.kernel.failing_releases.checked_sub(1) {
                state.kernel.failing_releases = left;
                return Err(io::Error::other("the plugin fails"));
            }
            state.kernel.addresses.remove(run);
            state.free(|holder, _| holder == run);
            Ok(())
        })
    }
}
