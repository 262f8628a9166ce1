//! Compares the shared Docker volumes of a request with those that exist.
//!
//! Docker mounts an existing volume whatever driver and options a container asks for, so without this check a task
//! would silently get the old disk.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::text::listed;
use crate::engine::state::{RequestFacts, State};
use crate::spec::{DockerVolume, Name, Problem, TaskDefinition};

/// The options of Docker's own driver that say where the data is. Any other option can hold a password.
const SHOWN_OPTIONS: [&str; 2] = ["device", "type"];

/// The shared volumes as they are, or as the tasks that were checked so far will make them.
pub struct SharedVolumes(BTreeMap<Name, DockerVolume>);

impl SharedVolumes {
    /// Where Docker has not answered, a volume is taken to be as the stored definitions describe it.
    pub fn of(state: &State, facts: &RequestFacts) -> SharedVolumes {
        let stored = state.workloads().values().flat_map(|workload| workload.spec().task().shared_volumes());
        let stored = stored.filter(|(name, volume)| !facts.volumes.contains_key(*name) && has_settings(volume));
        let real = facts.volumes.iter().filter_map(|(name, volume)| Some((name, volume.as_ref()?)));
        SharedVolumes(stored.chain(real).map(|(name, volume)| (name.clone(), volume.clone())).collect())
    }

    /// Objects to each volume that the task would not get as it describes it. A volume that the workload's `earlier`
    /// task described in the same way is let through.
    pub fn check(&mut self, task: &TaskDefinition, earlier: Option<&TaskDefinition>) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (name, wanted) in task.shared_volumes() {
            let before = earlier.and_then(|task| task.shared_volumes().find(|(other, _)| *other == name));
            let is_as_before = match before {
                Some((_, before)) => differences(before, wanted).is_empty(),
                None => !has_settings(wanted),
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

/// Whether the definition says more than the volume's name. One that does not takes the volume as it is.
fn has_settings(volume: &DockerVolume) -> bool {
    driver(volume) != "local" || !volume.driver_opts.is_empty()
}

fn differences(real: &DockerVolume, wanted: &DockerVolume) -> Vec<String> {
    let mut found = Vec::new();
    if driver(real) != driver(wanted) {
        found.push(format!("its driver is {} rather than {}", driver(real), driver(wanted)));
    }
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
