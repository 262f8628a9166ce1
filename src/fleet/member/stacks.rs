//! Turns a host's orders into the stacks that its engine is to run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::fleet::{Order, Orders, RELEASE_LABEL};
use crate::model::{Apply, ApplySource, HostId};
use crate::spec::{Name, Placement, Stack, TaskDefinition, Update, Workload, WritableMounts};

/// Whether the host's engine gets the workload. A manager also has orders that it only stores.
pub fn is_for_engine(order: &Order) -> bool {
    order.count > 0 || !order.revision.spec.ports().is_empty()
}

/// The request that makes the host run its orders. `stacks` has every stack that is the fleet's on this host, so that
/// what the orders no longer have is pruned. The workloads in `keeps` stay as they are.
pub fn request(host: &HostId, orders: &Orders, stacks: &BTreeSet<Name>, keeps: &BTreeSet<Name>) -> Apply {
    let empty = |name: &Name| Stack { file: Some(name.to_string()), ..Stack::empty(name.clone()) };
    let mut by_name: BTreeMap<_, _> = stacks.iter().map(|name| (name, empty(name))).collect();
    let mut inputs = BTreeMap::new();
    for (name, order) in orders.workloads.iter().filter(|(name, order)| is_for_engine(order) && !keeps.contains(*name))
    {
        let stack = by_name.entry(&order.stack).or_insert_with(|| empty(&order.stack));
        stack.insert(name.clone(), local_spec(order, orders));
        if order.count > 0 {
            stack.volumes.extend(order.revision.volumes.clone());
            inputs.insert(name.clone(), (order.revision.pins(Some(host)), order.revision.files.clone()));
        }
    }
    let source = ApplySource::Fleet { inputs, keeps: keeps.clone() };
    Apply { stacks: by_name.into_values().collect(), prune: true, source, ..Apply::default() }
}

fn local_spec(order: &Order, orders: &Orders) -> Workload {
    let mut spec = order.revision.spec.clone();
    spec.set_count(order.count);
    *spec.placement_mut() = Placement::default();
    if let Some(container) = Arc::make_mut(spec.task_mut()).containers.first_mut() {
        container.docker_labels.insert(RELEASE_LABEL.to_owned(), order.revision.release.to_string());
    }
    // The leader waits for services and jobs, which may be on other hosts.
    let is_daemon_here =
        |need: &Name| orders.workloads.get(need).is_some_and(|it| it.count > 0 && it.revision.spec.daemon().is_some());
    spec.needs_mut().retain(|need| order.count > 0 && is_daemon_here(need));
    let writes = WritableMounts::of(spec.task(), spec.volumes(), &BTreeSet::new()).first().is_some();
    match &mut spec {
        // The leader rolls every host back together.
        Workload::Daemon(daemon) => daemon.rollout.rollback = false,
        Workload::Service(service) => {
            service.rollout.rollback = false;
            // One of several replicas is not the sole writer that one task on a single host is.
            service.update = service.update.or((writes && order.total > 1).then_some(Update::Overlap));
            if order.count == 0 {
                service.volumes.clear();
                service.task = Arc::new(without_needs(&service.task));
            }
        }
        Workload::Job(_) => {}
    }
    spec
}

/// A host that only serves a service's ports has none of the volumes, the files or the role that its tasks need.
fn without_needs(task: &TaskDefinition) -> TaskDefinition {
    let mut task = TaskDefinition { volumes: Vec::new(), role: None, ..task.clone() };
    for container in &mut task.containers {
        container.mount_points.clear();
        container.secrets.environment_files.clear();
    }
    task
}
