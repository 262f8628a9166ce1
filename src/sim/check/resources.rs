//! Cgroups, leases, interfaces and GPUs: a container has them while it runs, none has two holders, and none leaks.

use std::collections::BTreeSet;

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::model::RunId;
use crate::sim::journal::{ContainerRef, Entry, Resource, Transition};
use crate::spec::{Gpus, NetworkMode};

#[derive(Default)]
pub struct Resources(BTreeSet<(RunId, Resource)>);

impl Resources {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        let runs = |run: &RunId| observed.running.values().any(|subject| subject.run() == run);
        match entry {
            Entry::Attaching(run, pause) => {
                let is_recorded =
                    observed.stored.get(&format!("progress/{run}")).is_some_and(|json| json.contains(pause.as_str()));
                ensure!(is_recorded, "{run} is attached before its commit");
            }
            Entry::Releasing(run) => ensure!(!runs(run), "{run} is released while it runs"),
            Entry::Taken(run, resource) => {
                let is_lease = |resource: &Resource| matches!(resource, Resource::Lease(_));
                for (holder, held) in &self.0 {
                    ensure!(held != resource || *held == Resource::Cgroup, "{run} gets {resource}, which {holder} has");
                    ensure!(holder != run || !is_lease(held) || !is_lease(resource), "{run} gets a second address");
                }
                self.0.insert((run.clone(), *resource));
            }
            Entry::Freed(run, resource) => drop(self.0.remove(&(run.clone(), *resource))),
            Entry::Happened(subject, Transition::Started) if !subject.is_pause() => {
                return self.has_its_own(subject).and(has_its_gpus(observed, subject));
            }
            Entry::Settled(..) => {
                let leak = self.0.iter().find(|(run, _)| !runs(run));
                return leak
                    .map_or(Ok(()), |(run, resource)| Err(format!("{run} has ended, and still has {resource}")));
            }
            _ => {}
        }
        Ok(())
    }

    fn has_its_own(&self, subject: &ContainerRef) -> Verdict {
        let task = &subject.assignment.task;
        let has = |is: fn(&Resource) -> bool| self.0.iter().any(|(run, held)| run == subject.run() && is(held));
        ensure!(task.cpu.is_none() || has(|it| *it == Resource::Cgroup), "{subject} starts outside its cgroup");
        ensure!(
            task.network_mode != NetworkMode::Awsvpc || has(|it| matches!(it, Resource::Lease(_))),
            "{subject} starts without an address"
        );
        ensure!(
            task.interfaces.is_empty() || has(|it| *it == Resource::Interface),
            "{subject} starts without its interface"
        );
        Ok(())
    }
}

fn has_its_gpus(observed: &Observed, subject: &ContainerRef) -> Verdict {
    let given = |subject: &ContainerRef| {
        subject.assignment.allocated.gpus.get(&subject.definition().name).cloned().unwrap_or_default()
    };
    if let Some(Gpus::Count(count)) = subject.definition().linux.gpus {
        ensure!(given(subject).len() == count as usize, "{subject} starts without its GPUs");
    }
    for other in observed.running.values() {
        ensure!(!given(other).iter().any(|id| given(subject).contains(id)), "{subject} gets a GPU that {other} has");
    }
    Ok(())
}
