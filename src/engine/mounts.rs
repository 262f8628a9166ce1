//! Asks the host and Docker about the mounts of a request, before the engine sees it: the engine never waits for either.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;

use super::core::MountFacts;
use crate::ports::Ports;
use crate::spec::TaskDefinition;

/// A request is taken while Docker is away, and is then checked against the stored definitions alone.
const DOCKER_PATIENCE: Duration = Duration::from_secs(3);

pub async fn examine(ports: &Ports, tasks: &[&TaskDefinition]) -> MountFacts {
    let names: BTreeSet<_> = tasks.iter().flat_map(|task| task.shared_volumes()).map(|(name, _)| name).collect();
    let mut questions = Vec::new();
    for name in names {
        questions.push(async move {
            let volume = tokio::time::timeout(DOCKER_PATIENCE, ports.runtime.shared_volume(name)).await.ok()?.ok()?;
            Some((name.clone(), volume))
        });
    }
    MountFacts {
        volumes: join_all(questions).await.into_iter().flatten().collect(),
        ..examine_paths(ports, tasks).await
    }
}

pub async fn examine_paths(ports: &Ports, tasks: &[&TaskDefinition]) -> MountFacts {
    let paths: BTreeSet<_> = tasks.iter().flat_map(|task| task.host_paths()).collect();
    let mut questions = Vec::new();
    for path in paths {
        questions.push(async move { (path.clone(), ports.host.is_special(Path::new(path)).await) });
    }
    MountFacts { is_special: join_all(questions).await.into_iter().collect(), ..MountFacts::default() }
}
