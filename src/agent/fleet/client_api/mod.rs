//! The routes under `/api/v1/fleet`. Most have the same JSON as the route of that name for one host, which is why
//! `--fleet` changes so little in a command.

mod commands;
mod membership;
mod queries;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::de::DeserializeOwned;

use super::gather::Gather;
use super::running;
use crate::model::api_v1::ApiError;
use crate::model::fleet::Command;
use crate::server::access::Caller;
use crate::server::v1::{JsonResult, Table};

type Context = State<Arc<running::Context>>;

pub fn table() -> Table<Arc<running::Context>> {
    Table::new()
        .get("/fleet/manager", membership::is_manager, "Says whether this host is a manager of a fleet.")
        .post("/fleet/init", membership::init, "Makes this host the first manager of a new fleet.")
        .post("/fleet/join", membership::join, "Joins a fleet.")
        .post("/fleet/leave", membership::leave, "Leaves the fleet.")
        .post("/fleet/token", membership::token, "Makes a token with which one host can join.")
        .post("/fleet/recover", membership::recover, "Makes this host the only manager, after the others are lost.")
        .post("/fleet/adopt", membership::adopt, "Takes up what the hosts run, and names those hosts.")
        .get("/fleet/backup", membership::backup, "Gives the fleet's state and keys. A read-only token is refused.")
        .post("/fleet/backup", membership::restore, "Restores a backup, and counts its releases and secrets.")
        .get("/fleet/hosts", queries::hosts, "Lists the rows of `host ls --json`.")
        .get("/fleet/secrets", queries::secrets, "Lists the names of the fleet's secrets.")
        .get("/fleet/history", queries::history, "Lists the releases of a stack.")
        .get("/fleet/status", queries::status, "Shows the fleet as one large host.")
        .get("/fleet/tasks", queries::tasks, "Lists the tasks of every host.")
        .get("/fleet/watch", queries::watch, "Streams the fleet with its tasks, at once and after each change.")
        .get("/fleet/updates", queries::updates, "Streams the fleet with its tasks, and then only what changes.")
        .get("/fleet/resolve", queries::resolve, "Finds the workloads and tasks that a target stands for.")
        .get("/fleet/why", queries::why, "Says why something waits, restarts or has stopped.")
        .get("/fleet/needs", queries::needs, "Shows what each workload needs, and what holds it up.")
        .get("/fleet/usage", queries::usage, "Measures the CPU and memory of the tasks that run.")
        .get("/fleet/traffic", queries::traffic, "Counts each service's requests and errors, with a row for each host.")
        .get("/fleet/logs", queries::logs, "Streams the output of containers on every host.")
        .get("/fleet/events", queries::events, "Streams the events of the leader and of every host.")
        .post("/fleet/hosts/{name}", commands::act_on_host, "Labels, drains, resumes, fences or removes a host.")
        .post("/fleet/secrets", commands::set_secret, "Sets or removes a secret, and names the workloads that use it.")
        .post("/fleet/apply", commands::apply, "Makes the fleet run what some stacks describe.")
        .post("/fleet/rollback", commands::roll_back, "Rolls out an earlier release of a stack.")
        .post("/fleet/scale", commands::scale, "Sets how many tasks services have.")
        .post("/fleet/stop", commands::remove, "Removes some workloads. It needs `remove`.")
        .post(
            "/fleet/images",
            commands::spread_image,
            "Copies this host's image to the hosts that lack it, and names them.",
        )
        .post("/fleet/exec", commands::exec, "Runs a command in a container. It needs `Upgrade: longshore-exec`.")
}

async fn ask_leader<T: DeserializeOwned>(context: &Context, command: Command, by: Option<String>) -> JsonResult<T> {
    context.manager().await?.command(command, by).await.map(Json)
}

/// Sends a command in the caller's name, and records it among this host's events. A dry run has no `action`.
async fn change<T: DeserializeOwned>(
    context: &Context,
    caller: &Caller,
    action: Option<String>,
    command: Command,
) -> JsonResult<T> {
    let answer = ask_leader(context, command, caller.name.clone()).await?;
    if let Some(action) = action {
        caller.record(&context.engine, format!("{action} in the fleet")).await?;
    }
    Ok(answer)
}

async fn gather(context: &Context) -> Result<Gather, ApiError> {
    Gather::new(context.manager().await?).await
}
