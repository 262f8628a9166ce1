//! Holds the shared Docker volumes of a request against those that exist. Docker mounts an existing volume whatever
//! driver and options a container asks for, so a task would get the old disk without a word.

use std::collections::{BTreeMap, BTreeSet};

use super::{Core, MountFacts};
use crate::base::text::listed;
use crate::spec::{DockerVolume, Name, Problem, TaskDefinition};

/// The options of Docker's own driver that say where the data is. Any other can hold a password.
const SHOWN_OPTIONS: [&str; 2] = ["device", "type"];

/// The shared volumes as they are, or as the tasks that were checked so far will make them.
pub(super) struct SharedVolumes(BTreeMap<Name, DockerVolume>);

impl Core {
    /// Where Docker has not answered, a volume is taken to be as the stored definitions have it.
    pub(super) fn shared_volumes(&self, facts: &MountFacts) -> SharedVolumes {
        let stored = self.workloads.values().flat_map(|applied| applied.spec.task().shared_volumes());
        let stored = stored.filter(|(name, volume)| !facts.volumes.contains_key(*name) && states_something(volume));
        let real = facts.volumes.iter().filter_map(|(name, volume)| Some((name, volume.as_ref()?)));
        SharedVolumes(stored.chain(real).map(|(name, volume)| (name.clone(), volume.clone())).collect())
    }
}

impl SharedVolumes {
    /// Why the task would not get a volume that it describes. What `earlier` described in the same way is let through.
    pub fn check(&mut self, task: &TaskDefinition, earlier: Option<&TaskDefinition>) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (name, wanted) in task.shared_volumes() {
            let before = earlier.and_then(|task| task.shared_volumes().find(|(other, _)| *other == name));
            let is_as_before = match before {
                Some((_, before)) => differences(before, wanted).is_empty(),
                None => !states_something(wanted),
            };
            if is_as_before {
                continue;
            }
            let found = differences(self.0.entry(name.clone()).or_insert_with(|| wanted.clone()), wanted);
            if !found.is_empty() {
                let message = format!(
                    "Docker volume {name} is defined otherwise already ({}), and Docker would mount that one; give the \
                     volume a new name, or remove what uses it and run `docker volume rm {name}`",
                    listed(found)
                );
                problems.push(Problem::new("volumes", message));
            }
        }
        problems
    }
}

fn driver(volume: &DockerVolume) -> &str {
    volume.driver.as_deref().map_or("local", |driver| driver.trim_end_matches(":latest"))
}

/// A definition that names a volume and says no more takes it as it is.
fn states_something(volume: &DockerVolume) -> bool {
    driver(volume) != "local" || !volume.driver_opts.is_empty()
}

fn differences(real: &DockerVolume, wanted: &DockerVolume) -> Vec<String> {
    let (from, to) = (driver(real), driver(wanted));
    let mut found = Vec::from_iter((from != to).then(|| format!("its driver is {from} rather than {to}")));
    for key in real.driver_opts.keys().chain(wanted.driver_opts.keys()).collect::<BTreeSet<_>>() {
        found.push(match (real.driver_opts.get(key), wanted.driver_opts.get(key)) {
            (from, to) if from == to => continue,
            (Some(from), Some(to)) if SHOWN_OPTIONS.contains(&key.as_str()) => {
                format!("its driverOpts.{key} is {from} rather than {to}")
            }
            (Some(_), Some(_)) => format!("its driverOpts.{key} differs"),
            (Some(_), None) => format!("it has driverOpts.{key}"),
            (None, _) => format!("it has no driverOpts.{key}"),
        });
    }
    found
}
