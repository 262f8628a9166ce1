//! Checks that a task gets what its release has fixed, and that a service ends up in one release.

use std::collections::BTreeMap;

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::model::Kind;
use crate::sim::journal::{ContainerInfo, DockerCall, Entry};

pub fn check(observed: &Observed, entry: &Entry) -> Verdict {
    match entry {
        Entry::Called(DockerCall::Create, Some(container)) => check_pins(observed, container),
        Entry::Settled(..) => check_one_release(observed),
        _ => Ok(()),
    }
}

fn check_pins(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let (task, pins) = (&container.assignment.task, &container.assignment.pins);
    if container.assignment.kind == Kind::Task || container.is_pause() {
        return Ok(());
    }
    let is_pinned = pins.images.contains_key(&container.definition().image)
        && task.read_only_files().all(|(path, sha256)| pins.files.get(path).is_some_and(|file| file.sha256 == *sha256));
    ensure!(observed, CreatesFromRelease, is_pinned, "{container} is created from an image or a file that is live");
    Ok(())
}

fn check_one_release(observed: &Observed) -> Verdict {
    let mut first_of_service = BTreeMap::new();
    for container in observed.running.values().filter(|container| container.assignment.kind == Kind::Service) {
        let assignment = &container.assignment;
        let release = (assignment.workload_ref.as_ref().map(|service| service.release), &assignment.pins);
        let first = first_of_service.entry(&assignment.name).or_insert(release);
        ensure!(observed, ServiceHasOneRelease, *first == release, "{container} is of another release than its peers");
    }
    Ok(())
}
