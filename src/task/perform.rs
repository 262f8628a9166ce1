//! Makes a lifecycle's calls on the ports.

use std::io;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt, TryFutureExt, stream};

use super::Message;
use super::lifecycle::{Answer, Call, Effect};
use crate::model::{RunId, RuntimeId};
use crate::ports::Ports;
use crate::ports::host::{Host, Mount};
use crate::ports::runtime::{Container, RuntimeError};
use crate::ports::secrets::ResolvedSecrets;
use crate::telemetry::metrics;

/// The answer, and before it the progress of a pull.
pub fn make(ports: &Ports, run: RunId, call: Call, effect: Effect) -> impl Stream<Item = Message> + use<> {
    let image = if let Effect::Fetch(container) = &effect { Some(&container.definition().image) } else { None };
    let progress = stream::iter(image.map(|image| ports.runtime.pull_progress(image))).flatten();
    let (answer, pulling) = (perform(ports.clone(), effect).boxed().shared(), run.clone());
    let progress = progress.map(move |transfer| Message::Pulling(pulling.clone(), call.container, transfer));
    progress
        .take_until(answer.clone())
        .chain(answer.map(move |answer| Message::Answered(run, call, answer)).into_stream())
}

async fn perform(ports: Ports, effect: Effect) -> Answer {
    let Ports { runtime, host, csi, secrets, sandbox, .. } = &ports;
    let done = |()| Answer::Done;
    let passed = |passed| if passed { Answer::Done } else { Answer::NotYet };
    let on_docker = docker_call(&effect);
    let answer = match effect {
        Effect::Resolve(container) => {
            let resolved =
                ResolvedSecrets::gather(&**secrets, &container.assignment.task, container.definition()).await;
            Ok(Answer::Resolved(resolved.map(Arc::new)))
        }
        Effect::Fetch(container) => runtime.ensure_image(&container).await.map(done),
        Effect::Create(container) => create(&ports, container).await.map(Answer::Created),
        Effect::Start(container, id) => has_its_volumes(&**host, &container)
            .and_then(|()| runtime.start(&id, &container.assignment))
            .await
            .map(done),
        Effect::Probe(run, identify) => match csi.probe(&run, identify).await {
            Ok(ready) => Ok(ready.map_or(Answer::NotYet, |has_controller| Answer::Probed { has_controller })),
            Err(error) => Err(RuntimeError::Unavailable(error.to_string())),
        },
        Effect::Unplug(Container { assignment, .. }) => {
            if assignment.driver.is_some() {
                host.clear_driver(&assignment.run);
            }
            runtime.release(&assignment.run);
            Ok(Answer::Done)
        }
        Effect::Inspect(container) => runtime.inspect(&container).await.map(Answer::Inspected),
        Effect::Check { id, argv, timeout } => runtime.succeeds(&id, argv, timeout).await.map(passed),
        Effect::Connect(addresses) => {
            let accepted = futures::future::join_all(addresses.into_iter().map(|address| host.accepts(address))).await;
            Ok(passed(!accepted.contains(&false)))
        }
        Effect::Stop(id, grace) => runtime.stop(&id, grace).await.map(done),
        Effect::Kill(id) => runtime.kill(&id).await.map(done),
        Effect::Remove(container) => runtime.remove(&container).await.map(done),
        Effect::Sweep(container) => runtime.remove_volumes(&container.assignment).await.map(done),
        Effect::Await(mac, patience) => match tokio::time::timeout(patience, sandbox.await_interface(mac)).await {
            Ok(seen) => seen.map(|()| Answer::Appeared(mac)).map_err(refused),
            Err(_) => Ok(Answer::NotYet),
        },
        Effect::Attach(assignment, holder) => {
            sandbox.attach(&assignment, &holder).await.map(Answer::Attached).map_err(refused)
        }
        Effect::Release(run) => sandbox.release(&run).await.map(done).map_err(refused),
    };
    on_docker.inspect(|call| metrics::docker_called(call, answer.as_ref().err().map(<&str>::from)));
    answer.unwrap_or_else(Answer::Failed)
}

fn docker_call(effect: &Effect) -> Option<&'static str> {
    Some(match effect {
        Effect::Fetch(_) => "image",
        Effect::Create(_) => "create",
        Effect::Start(..) => "start",
        Effect::Inspect(_) => "inspect",
        Effect::Check { .. } => "exec",
        Effect::Stop(..) => "stop",
        Effect::Kill(_) => "kill",
        Effect::Remove(_) => "remove",
        _ => return None,
    })
}

fn refused(error: io::Error) -> RuntimeError {
    RuntimeError::Refused(error.to_string())
}

async fn create(
    Ports { runtime, host, sandbox, .. }: &Ports,
    mut container: Container,
) -> Result<RuntimeId, RuntimeError> {
    let assignment = &container.assignment;
    assignment.driver.iter().try_for_each(|driver| host.prepare_driver(&assignment.run, driver)).map_err(refused)?;
    // The pause container is not the user's, and so is not counted against the task.
    if assignment.allocated.cgroup && assignment.task.pause() != Some(container.index) {
        container.cgroup = Some(sandbox.confine(assignment, runtime.cgroup_driver().await?).await.map_err(refused)?);
    }
    runtime.create(&container).await
}

/// The last look before a start. A mount can go at any time after it was published, and the container would then write
/// to a bare folder.
async fn has_its_volumes(host: &dyn Host, container: &Container) -> Result<(), RuntimeError> {
    for (_, binding, target) in container.csi_mounts(host.layout()) {
        match host.examine(&target).await {
            Mount::Answers => {}
            Mount::Silent => {
                return Err(RuntimeError::Unavailable(format!("volume {} does not answer", binding.volume)));
            }
            Mount::Absent | Mount::Dead => {
                return Err(RuntimeError::Refused(format!("volume {} is not mounted", binding.volume)));
            }
        }
    }
    Ok(())
}
