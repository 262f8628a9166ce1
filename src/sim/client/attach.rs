//! The client of an attached `run`, which attaches to each container that awaits it and then tells the agent.

use std::time::Duration;

use tokio::time::sleep;

use crate::engine::EngineHandle;
use crate::model::{Attached, Snapshot};
use crate::sim::journal::{Entry, Transition};
use crate::sim::program::{Client, Program};
use crate::sim::world::World;

/// The agent does not acknowledge an attachment, so the client repeats it for as long as the container awaits it.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub async fn attach_when_awaited(world: World) {
    loop {
        let agent = world.until(|state| state.agent.clone()).await;
        let mut snapshots = agent.snapshots();
        let is_awaited = |it: &Snapshot| it.tasks.iter().flat_map(|task| &task.containers).any(|it| it.awaits_client);
        // The wait fails when the agent dies.
        if snapshots.wait_for(|snapshot| is_awaited(snapshot)).await.is_ok() {
            attach(&world, &agent);
        }
        sleep(RETRY_INTERVAL).await;
    }
}

fn attach(world: &World, agent: &EngineHandle) {
    for task in &agent.snapshot().tasks {
        for container in task.containers.iter().filter(|container| container.awaits_client) {
            let info = |id| Some(world.state().docker.containers.get(id)?.info.clone());
            let Some(info) = container.runtime_id.as_ref().and_then(info) else { continue };
            if Program::of(info.definition()).client == Some(Client::Attaches) {
                world.note(Entry::Happened(info, Transition::Attached));
                let (task, restarts) = (task.id.clone(), container.restarts);
                agent.attached(Attached { task, container: container.name.clone(), restarts });
            }
        }
    }
}
