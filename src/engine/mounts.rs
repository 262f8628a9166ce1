//! Asks the host and Docker about the mounts of a request. This runs in the caller's task, before the engine sees the
//! request, because the engine never waits for either.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;

use super::state::RequestFacts;
use crate::ports::Ports;
use crate::spec::{Problem, Problems, Stack, TaskDefinition};

/// A request is accepted while Docker is unreachable, and its volumes are then checked against the stored definitions
/// alone.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(3);

/// Finds out about the tasks' shared Docker volumes and their host paths.
pub async fn examine(ports: &Ports, tasks: &[&TaskDefinition]) -> RequestFacts {
    let names: BTreeSet<_> = tasks.iter().flat_map(|task| task.shared_volumes()).map(|(name, _)| name).collect();
    let mut questions = Vec::new();
    for name in names {
        questions.push(async move {
            let volume = tokio::time::timeout(DOCKER_TIMEOUT, ports.runtime.shared_volume(name)).await.ok()?.ok()?;
            Some((name.clone(), volume))
        });
    }
    let volumes = join_all(questions).await.into_iter().flatten().collect();
    RequestFacts { volumes, ..examine_paths(ports, tasks).await }
}

/// Fails if Docker has something that the agent does not manage, and that is in the way of one of the stacks.
pub async fn check_for_conflicts(ports: &Ports, stacks: &[Stack]) -> Result<(), Problems> {
    let mut problems = Vec::new();
    for stack in stacks {
        let tasks: Vec<_> = stack.workloads().map(|(_, spec)| spec.task().clone()).collect();
        // The creation of a container checks again for what could harm its data.
        let found = ports.runtime.find_conflicts(&tasks).await.unwrap_or_default();
        problems.extend(found.into_iter().map(|message| Problem::new("", message).in_file(stack.file.as_deref())));
    }
    Problems::fail_if_any(problems)
}

/// Finds out which of the tasks' host paths are sockets or devices.
pub async fn examine_paths(ports: &Ports, tasks: &[&TaskDefinition]) -> RequestFacts {
    let paths: BTreeSet<_> = tasks.iter().flat_map(|task| task.host_paths()).collect();
    let mut questions = Vec::new();
    for path in paths {
        questions.push(async move { (path.clone(), ports.host.is_special(Path::new(path)).await) });
    }
    RequestFacts { is_special: join_all(questions).await.into_iter().collect(), ..RequestFacts::default() }
}
