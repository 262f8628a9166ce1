//! The graph of needs, with the chains along which something is held up.

use std::collections::BTreeSet;

use super::why;
use crate::base::clock::Now;
use crate::engine::policy::drivers;
use crate::engine::state::{State, WorkloadRecord};
use crate::model::{Kind, Needs, RequestError};
use crate::ports::secrets::ChangedSecrets;
use crate::spec::{Name, Role};

pub fn needs(state: &State, now: Now) -> Result<Needs, RequestError> {
    let required: Vec<_> = state.workloads_of_kind(Kind::Daemon).filter(|daemon| daemon.is_required()).collect();
    let mut graph = Needs::default();
    for workload in state.workloads().values().filter(|workload| !workload.is_system()) {
        let mut needs = named_needs(state, workload);
        let names_a_daemon =
            workload.spec().needs().iter().any(|name| state.workload(name).is_some_and(|it| it.kind() == Kind::Daemon));
        if workload.kind() != Kind::Daemon && !names_a_daemon {
            needs.extend(required.iter().filter(|daemon| !daemon.is_system()).map(|daemon| daemon.name.clone()));
        }
        graph.needs.insert(workload.name.clone(), needs);
    }
    let chains = why::why(state, now, None, &ChangedSecrets::default())?.into_iter().map(|it| it.workloads);
    graph.chains = chains.filter(|chain| !chain.is_empty()).collect();
    Ok(graph)
}

/// What the workload names under `needs`, and the drivers of the volumes that it names.
fn named_needs(state: &State, workload: &WorkloadRecord) -> BTreeSet<Name> {
    let volumes = workload.spec().volumes().values().filter_map(|name| state.volumes().get(name));
    let drivers = volumes.filter_map(|volume| drivers::daemon_for(state, volume.plugin(), Role::Node));
    workload.spec().needs().iter().chain(drivers.map(|driver| &driver.name)).cloned().collect()
}
