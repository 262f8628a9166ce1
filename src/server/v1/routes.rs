//! The table of the routes that are about one host's engine.

use axum::Router;

use super::table::{Table, unknown_route};
use super::{Api, commands, exec, monitor, queries, watch};

/// Those routes, with the ones for monitoring.
pub fn routes(api: Api) -> Router {
    monitor::routes(api.engine.clone(), api.certificates.clone())
        .method_not_allowed_fallback(unknown_route)
        .merge(table().into_router(api))
        .fallback(unknown_route)
}

pub fn table() -> Table<Api> {
    Table::new()
        .get("/caller", queries::caller, "Says who the caller is, and what it may do.")
        .get("/status", queries::status, "Shows the host, as `status --json` does.")
        .get("/tasks", queries::tasks, "Lists the rows of `ps --json`.")
        .get("/watch", watch::watch, "Streams the host with its tasks, at once and after each change.")
        .get("/updates", watch::updates, "Streams the host with its tasks, and then only what changes.")
        .get("/logs", queries::logs, "Streams the lines of `logs --json`.")
        .get("/events", queries::events, "Streams the lines of `events --json`.")
        .get("/why", queries::why, "Says why something waits, restarts or has stopped.")
        .get("/needs", queries::needs, "Shows what each workload needs, and the chains that `why` follows.")
        .get("/describe", queries::describe, "Shows all that is known of a target.")
        .get("/resolve", queries::resolve, "Finds the workloads and tasks that a target stands for.")
        .get("/routes", queries::routes, "Lists the services' ports, routes and certificates.")
        .get("/history", queries::history, "Lists the releases of a stack.")
        .get("/usage", queries::usage, "Measures the CPU and memory of the tasks that run.")
        .get("/traffic", queries::traffic, "Counts the requests and errors of each service that has ports.")
        .get("/trace", queries::trace, "Streams the recent messages between the agent's actors.")
        .get("/job", queries::job, "Shows a job's definition, without the values of its variables and options.")
        .get("/drain", queries::drain_plan, "Shows the order in which a drain would stop things.")
        .get("/drivers/{name}", queries::driver, "Says whether a CSI driver is present.")
        .get("/volumes", queries::volumes, "Lists the CSI volumes.")
        .post("/apply", commands::apply, "Makes the host run what some stacks describe.")
        .post("/rollback", commands::roll_back, "Rolls out an earlier release of a stack.")
        .post("/scale", commands::scale, "Sets how many tasks services have.")
        .post("/restart", commands::restart, "Replaces the tasks of some targets.")
        .post("/stop", commands::stop, "Stops or removes some targets.")
        .post("/tasks", commands::run, "Runs a task once.")
        .post("/job", commands::run_job, "Runs a job now.")
        .post("/attached", commands::attached, "Lets a container start that waits for its client.")
        .post("/exec", exec::exec, "Runs a command in a container. It needs `Upgrade: longshore-exec`.")
        .post("/drain", commands::drain, "Stops every task and then every daemon.")
        .post("/resume", commands::resume, "Ends an operator's drain.")
        .post("/shutdown", commands::shutdown, "Drains a host that is going down.")
        .delete("/shutdown", commands::cancel_shutdown, "Ends the drain of a shutdown.")
        .post("/drivers/{name}", commands::ensure_driver, "Starts a CSI driver that has `start: on-demand`.")
        .post("/volumes/{name}", commands::act_on_volume, "Acts on a CSI volume, and shows it unless it has gone.")
}
