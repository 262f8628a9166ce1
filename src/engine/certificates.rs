//! Checks the certificates that an `apply` names, so that a misspelt secret fails the request and not the site. This
//! runs in the caller's task, because the engine never waits for a source of secrets.

use super::state::State;
use crate::model::{Apply, ApplySource};
use crate::ports::Ports;
use crate::ports::secrets::Pair;
use crate::spec::{Problem, Problems, Route, Tls};

/// A route of a request, with the place of its `tls`.
pub struct NewRoute {
    route: Route,
    field: String,
    file: Option<String>,
}

/// The routes whose hosts do not have this `tls` yet. A host that has it keeps its certificate, so an outage of the
/// secrets' source must not keep it from being deployed. Neither must it keep a host from booting or rolling back.
pub fn new_routes(state: &State, request: &Apply) -> Vec<NewRoute> {
    let mut found = Vec::new();
    if matches!(request.source, ApplySource::Startup | ApplySource::Rollback(_) | ApplySource::Fleet { .. }) {
        return found;
    }
    let in_force: Vec<_> = state.workloads().values().flat_map(|workload| workload.spec().routes()).collect();
    for stack in &request.stacks {
        for (name, service) in &stack.services {
            for (index, route) in service.routes.iter().enumerate() {
                if !in_force.iter().any(|old| old.host == route.host && old.tls == route.tls) {
                    let field = format!("services.{name}.routes[{index}].tls");
                    found.push(NewRoute { route: route.clone(), field, file: stack.file.clone() });
                }
            }
        }
    }
    found
}

pub async fn check(ports: &Ports, routes: Vec<NewRoute>) -> Result<(), Problems> {
    let mut problems = Vec::new();
    for NewRoute { route, field, file } in routes {
        if let Some(Tls::Secrets { certificate, key }) = &route.tls
            && let Err(message) =
                Pair::read(&*ports.secrets, [certificate, key], &route.host, ports.clock.now().wall).await
        {
            problems.push(Problem::new(field, message).in_file(file.as_deref()));
        }
    }
    Problems::fail_if_any(problems)
}
