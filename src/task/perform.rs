//! Makes a lifecycle's calls on the ports.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt, stream};

use super::lifecycle::{Answer, Effect};
use crate::model::{Assignment, RuntimeId, Transfer};
use crate::ports::Ports;
use crate::ports::host::{Host, MountState};
use crate::ports::runtime::{Container, RuntimeError};
use crate::ports::secrets::{ResolvedSecrets, SecretError};
use crate::spec::StoredFile;

/// What a call sends back to the actor.
pub enum Update {
    PullProgress(Transfer),
    Answer(Answer),
}

/// Makes one call. The stream ends with the answer, and an image pull yields its progress before that.
pub fn perform(ports: &Ports, effect: Effect) -> impl Stream<Item = Update> + use<> {
    let progress = match &effect {
        Effect::PullImage(container) => ports.runtime.pull_progress(&container.definition().image).left_stream(),
        _ => stream::empty().right_stream(),
    };
    let answer = call_and_count(ports.clone(), effect).boxed().shared();
    progress.map(Update::PullProgress).take_until(answer.clone()).chain(answer.map(Update::Answer).into_stream())
}

async fn call_and_count(ports: Ports, effect: Effect) -> Answer {
    let label = docker_metric_label(&effect);
    let result = call(&ports, effect).await;
    if let Some(label) = label {
        ports.metrics.docker_called(label, result.as_ref().err().map(<&str>::from));
    }
    result.unwrap_or_else(Answer::Failed)
}

/// The label under which the metrics count this call, or `None` if they do not count it.
fn docker_metric_label(effect: &Effect) -> Option<&'static str> {
    match effect {
        Effect::PullImage(_) => Some("image"),
        Effect::Create(_) => Some("create"),
        Effect::Start(..) => Some("start"),
        Effect::Inspect(_) => Some("inspect"),
        Effect::RunHealthCheck { .. } => Some("exec"),
        Effect::Stop { .. } => Some("stop"),
        Effect::Kill(_) => Some("kill"),
        Effect::Remove(_) => Some("remove"),
        _ => None,
    }
}

async fn call(ports: &Ports, effect: Effect) -> Result<Answer, RuntimeError> {
    let Ports { runtime, host, csi, sandbox, .. } = ports;
    let done = |()| Answer::Done;
    match effect {
        Effect::ResolveSecrets(container) => {
            Ok(Answer::Secrets(resolve_secrets(ports, &container).await.map(Arc::new)))
        }
        Effect::PullImage(container) => runtime.ensure_image(&container).await.map(Answer::Fetched),
        Effect::Create(container) => create(ports, container).await.map(Answer::Created),
        Effect::Start(container, id) => {
            check_volume_mounts(&**host, &container).await?;
            runtime.start(&id, &container.assignment).await.map(done)
        }
        Effect::Inspect(container) => runtime.inspect(&container).await.map(Answer::Inspected),
        Effect::ProbeDriver { run, identify } => match csi.probe(&run, identify).await {
            Ok(Some(has_controller)) => Ok(Answer::DriverReady { has_controller }),
            Ok(None) => Ok(Answer::NotYet),
            Err(error) => Err(RuntimeError::Unavailable(error.to_string())),
        },
        Effect::RunHealthCheck { id, argv, timeout } => {
            runtime.run_health_check(&id, argv, timeout).await.map(probe_answer)
        }
        Effect::ProbePorts(addresses) => Ok(probe_answer(all_accept(&**host, addresses).await)),
        Effect::Stop { id, grace } => runtime.stop(&id, grace).await.map(done),
        Effect::Kill(id) => runtime.kill(&id).await.map(done),
        Effect::Remove(container) => runtime.remove(&container).await.map(done),
        Effect::RemoveVolumes(assignment) => runtime.remove_volumes(&assignment).await.map(done),
        Effect::RemoveRunFiles(assignment) => {
            if assignment.driver.is_some() {
                host.remove_driver_socket_dir(&assignment.run);
            }
            runtime.release(&assignment.run);
            Ok(Answer::Done)
        }
        Effect::AwaitInterface { mac, timeout } => {
            match tokio::time::timeout(timeout, sandbox.wait_for_interface(mac)).await {
                Ok(Ok(())) => Ok(Answer::InterfaceAppeared(mac)),
                Ok(Err(error)) => Err(refused(error)),
                Err(_elapsed) => Ok(Answer::NotYet),
            }
        }
        Effect::AttachNetwork(assignment, holder) => {
            sandbox.attach(&assignment, &holder).await.map(Answer::NetworkAttached).map_err(refused)
        }
        Effect::ReleaseSandbox(run) => sandbox.release(&run).await.map(done).map_err(refused),
    }
}

/// Reads the container's secrets, and its environment files from their stored copies where it has those.
async fn resolve_secrets(ports: &Ports, container: &Container) -> Result<ResolvedSecrets, SecretError> {
    let Assignment { task, pins, .. } = &container.assignment;
    let mut stored = BTreeMap::new();
    for (path, sha256) in task.local_environment_files().filter(|(_, sha256)| pins.environment_files.contains(*sha256))
    {
        let unreadable =
            |error| SecretError::new(path, format!("its stored copy cannot be read ({error}); apply its stack again"));
        stored.insert(sha256, ports.files.get(&StoredFile::environment_name(sha256)).await.map_err(unreadable)?);
    }
    ResolvedSecrets::gather(&*ports.secrets, task, container.definition(), &stored).await
}

fn probe_answer(passed: bool) -> Answer {
    if passed { Answer::Done } else { Answer::NotYet }
}

fn refused(error: io::Error) -> RuntimeError {
    RuntimeError::Refused(error.to_string())
}

async fn all_accept(host: &dyn Host, addresses: Vec<SocketAddr>) -> bool {
    let accepted = futures::future::join_all(addresses.into_iter().map(|address| host.accepts(address))).await;
    !accepted.contains(&false)
}

/// Creates a container, after the folders and the cgroup that it needs on the host.
async fn create(ports: &Ports, mut container: Container) -> Result<RuntimeId, RuntimeError> {
    let assignment = &container.assignment;
    if let Some(driver) = &assignment.driver {
        ports.host.prepare_driver(&assignment.run, driver).map_err(refused)?;
    }
    // The pause container is not the user's, so it does not count against the task's limits.
    if assignment.allocated.cgroup && assignment.task.pause() != Some(container.index) {
        let cgroup_driver = ports.runtime.cgroup_driver().await?;
        container.cgroup = Some(ports.sandbox.create_cgroup(assignment, cgroup_driver).await.map_err(refused)?);
    }
    ports.runtime.create(&container).await
}

/// Checks the container's CSI mounts just before it starts. A mount can disappear at any time after it was published,
/// and the container would then write to the empty folder underneath.
async fn check_volume_mounts(host: &dyn Host, container: &Container) -> Result<(), RuntimeError> {
    for (_, binding, target) in container.csi_mounts(host.layout()) {
        match host.check_mount(&target).await {
            MountState::Healthy => {}
            MountState::Unresponsive => {
                return Err(RuntimeError::Unavailable(format!("volume {} does not answer", binding.volume)));
            }
            MountState::NotMounted | MountState::Broken => {
                return Err(RuntimeError::Refused(format!("volume {} is not mounted", binding.volume)));
            }
        }
    }
    Ok(())
}
