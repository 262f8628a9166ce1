//! Simulated cgroups, leases and interfaces. A lease is on disk and outlives a reboot; the others do not.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use strum::VariantArray;

use super::{State, World};
use crate::model::{Assignment, CapabilityStatus, HostCapabilities, RunId};
use crate::ports::sandbox::Holder;
use crate::sim::journal::{Entry, Resource};
use crate::sim::program::MAC;
use crate::spec::{Capability, Mac};

pub const GPUS: [&str; 2] = ["gpu-a", "gpu-b"];
/// The interface is plugged in this long after each boot.
const PLUGGED_IN: Duration = Duration::from_secs(2);
/// Few enough that a leak soon uses them up.
const ADDRESSES: u8 = 16;

#[derive(Default)]
pub struct Kernel {
    held: BTreeSet<(RunId, Resource)>,
    /// The runs whose attachment is whole.
    addresses: BTreeMap<RunId, IpAddr>,
    /// As the lock that a dead agent's plugin holds.
    turns: BTreeMap<RunId, Arc<tokio::sync::Mutex<()>>>,
    /// So many of the next releases fail.
    pub failing_releases: u32,
}

pub fn capabilities() -> HostCapabilities {
    let capabilities =
        Capability::VARIANTS.iter().map(|name| CapabilityStatus { name: *name, on: true, detail: String::new() });
    HostCapabilities {
        capabilities: capabilities.collect(),
        gpus: GPUS.map(Into::into).into(),
        cni_maps_ports: true,
        has_cgroup_v2: true,
        ignored_limits: Vec::new(),
    }
}

impl State {
    pub fn holders(&self) -> BTreeSet<RunId> {
        self.kernel.held.iter().map(|(run, _)| run.clone()).collect()
    }

    pub fn take(&mut self, run: &RunId, resource: Resource) {
        if self.kernel.held.insert((run.clone(), resource)) {
            self.note(Entry::Taken(run.clone(), resource));
        }
    }

    fn give_back(&mut self, is: impl Fn(&RunId, Resource) -> bool) {
        let freed: Vec<_> = self.kernel.held.extract_if(.., |(run, resource)| is(run, *resource)).collect();
        freed.into_iter().for_each(|(run, resource)| self.note(Entry::Freed(run, resource)));
    }

    pub fn reboot_kernel(&mut self) {
        self.give_back(|_, resource| !matches!(resource, Resource::Lease(_)));
    }

    fn is_held(&self, resource: Resource) -> bool {
        self.kernel.held.iter().any(|(_, held)| *held == resource)
    }
}

impl World {
    pub async fn await_interface(&self, mac: Mac) {
        let left = self.change(|state| (state.booted_at + PLUGGED_IN).saturating_sub(state.elapsed()));
        tokio::time::sleep(left).await;
        self.until(|state| (mac == MAC && !state.is_held(Resource::Interface)).then_some(())).await;
    }

    /// The plugins' work is in two steps, and a reboot can fall before either.
    pub async fn attach(&self, assignment: &Assignment, holder: &Holder) -> io::Result<Option<IpAddr>> {
        let (run, boots) = (&assignment.run, self.state().boots);
        let turn = self.state().kernel.turns.entry(run.clone()).or_default().clone();
        let _turn = turn.lock().await;
        if let Some(address) = self.state().kernel.addresses.get(run) {
            return Ok(Some(*address));
        }
        self.random_delay(20..=200).await;
        let lease = self.change(|state| {
            let is_there = state.boots == boots && state.docker.running().any(|(id, _)| *id == holder.id);
            let lease = (2..ADDRESSES).find(|it| is_there && !state.is_held(Resource::Lease(*it)));
            lease
                .inspect(|lease| state.take(run, Resource::Lease(*lease)))
                .ok_or_else(|| io::Error::other("no process, or no address"))
        })?;
        self.random_delay(20..=200).await;
        self.change(|state| {
            if state.boots != boots {
                return Err(io::Error::other("no namespace"));
            }
            assignment.task.interfaces.iter().for_each(|_| state.take(run, Resource::Interface));
            Ok(Some(*state.kernel.addresses.entry(run.clone()).or_insert([10, 0, 0, lease].into())))
        })
    }

    pub async fn release(&self, run: &RunId) -> io::Result<()> {
        let turn = self.state().kernel.turns.entry(run.clone()).or_default().clone();
        let _turn = turn.lock().await;
        self.random_delay(5..=200).await;
        self.change(|state| {
            if let Some(left) = state.kernel.failing_releases.checked_sub(1) {
                state.kernel.failing_releases = left;
                return Err(io::Error::other("the plugin fails"));
            }
            state.kernel.addresses.remove(run);
            state.give_back(|holder, _| holder == run);
            Ok(())
        })
    }
}
