//! Checks on cgroups, addresses, interfaces and GPUs: a container has them while it runs, none has two holders, and
//! none leaks.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::base::text::listed;
use crate::model::RunId;
use crate::sim::journal::{ContainerInfo, Entry, Resource, Transition};
use crate::spec::{Gpus, NetworkMode};

#[derive(Default)]
pub struct Resources {
    /// What each run holds. A run that has given everything back keeps an empty set.
    held: BTreeMap<RunId, BTreeSet<Resource>>,
}

impl Resources {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        match entry {
            Entry::Attaching(run, pause) => {
                let is_stored = observed.has_stored(&format!("progress/{run}"), pause.as_str());
                ensure!(observed, CommitBeforeNetworkAttach, is_stored, "{run} is attached before its commit");
            }
            Entry::Releasing(run) => {
                ensure!(
                    observed,
                    ExitBeforeRelease,
                    !observed.has_running_container(run),
                    "{run} is released while it runs"
                );
            }
            Entry::Taken(run, resource) => {
                self.check_taken(observed, run, *resource)?;
                self.held.entry(run.clone()).or_default().insert(*resource);
            }
            Entry::Freed(run, resource) => {
                self.held.entry(run.clone()).or_default().remove(resource);
            }
            Entry::Happened(container, Transition::Started) if !container.is_pause() => {
                self.check_sandbox(observed, container)?;
                check_gpus(observed, container)?;
            }
            Entry::Settled(..) => {
                for (run, held) in self.held.iter().filter(|(run, _)| !observed.has_running_container(run)) {
                    ensure!(
                        observed,
                        NoResourceLeaks,
                        held.is_empty(),
                        "{run} has ended, and still has {}",
                        listed(held)
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn holds(&self, run: &RunId, is_meant: impl Fn(Resource) -> bool) -> bool {
        self.held.get(run).is_some_and(|held| held.iter().copied().any(is_meant))
    }

    fn check_taken(&self, observed: &Observed, run: &RunId, resource: Resource) -> Verdict {
        if resource != Resource::Cgroup {
            for (holder, held) in &self.held {
                ensure!(
                    observed,
                    ResourceHasOneHolder,
                    !held.contains(&resource),
                    "{run} gets {resource}, which {holder} has"
                );
            }
        }
        if is_address(resource) {
            ensure!(observed, RunHasOneAddress, !self.holds(run, is_address), "{run} gets a second address");
        }
        Ok(())
    }

    fn check_sandbox(&self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let (run, task) = (container.run(), &container.assignment.task);
        if task.cpu.is_some() {
            let has_cgroup = self.holds(run, |held| held == Resource::Cgroup);
            ensure!(observed, StartsInCgroup, has_cgroup, "{container} starts outside its cgroup");
        }
        if task.network_mode == NetworkMode::Awsvpc {
            ensure!(observed, StartsWithAddress, self.holds(run, is_address), "{container} starts without an address");
        }
        if !task.interfaces.is_empty() {
            let has_interface = self.holds(run, |held| held == Resource::Interface);
            ensure!(observed, StartsWithInterface, has_interface, "{container} starts without its interface");
        }
        Ok(())
    }
}

fn is_address(resource: Resource) -> bool {
    matches!(resource, Resource::Lease(_))
}

fn check_gpus(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let gpus_of = |container: &ContainerInfo| {
        container.assignment.allocated.gpus.get(&container.definition().name).cloned().unwrap_or_default()
    };
    let gpus = gpus_of(container);
    if let Some(Gpus::Count(count)) = container.definition().linux.gpus {
        ensure!(observed, StartsWithGpus, gpus.len() == count as usize, "{container} starts without its GPUs");
    }
    for gpu in &gpus {
        for other in observed.running.values() {
            ensure!(
                observed,
                GpuHasOneHolder,
                !gpus_of(other).contains(gpu),
                "{container} gets a GPU that {other} has"
            );
        }
    }
    Ok(())
}
