//! Builds the containers that this adapter's unit tests render and inspect.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::labels::Owner;
use crate::input::task_from;
use crate::model::{AllocatedResources, Assignment, DesiredState, Kind, Readiness, RunId};
use crate::ports::runtime::Container;
use crate::spec::Cluster;

pub const STATE_DIR: &str = "/nonexistent/longshore";

pub fn owner() -> Owner {
    Owner::new("5171a7ed0000".into(), Path::new(STATE_DIR), &Cluster::default())
}

/// Copies the fields of `extra` over those of `base`.
pub fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

/// The first container of the service `shop`, which runs this task definition.
pub fn first_container_of(definition: &Value) -> Container {
    let task = task_from(definition).unwrap_or_else(|problems| panic!("{definition}: {problems}")).value;
    let assignment = Assignment {
        run: RunId { task: "c14ef10a35e0".into(), attempt: 1 },
        kind: Kind::Service,
        name: "shop".parse().unwrap(),
        task: Arc::new(task),
        readiness: Readiness::Running,
        workload_ref: None,
        driver: None,
        volumes: BTreeMap::new(),
        allocated: AllocatedResources::default(),
        attach: Vec::new(),
        port_address: None,
        pins: Default::default(),
        host_names: Default::default(),
        desired: DesiredState::Run,
    };
    Container { assignment, index: 0, id: None, resolved: Arc::default(), cgroup: None }
}

/// The first container of a task with these fields. Its containers are named `c0`, `c1` and so on.
pub fn container(task: Value, containers: &[Value]) -> Container {
    let containers: Vec<_> = containers
        .iter()
        .enumerate()
        .map(|(index, fields)| merged(json!({"name": format!("c{index}"), "image": "shop:1"}), fields.clone()))
        .collect();
    first_container_of(&merged(json!({"family": "shop", "containerDefinitions": containers}), task))
}

/// Another container of the same run.
pub fn member(container: &Container, index: usize) -> Container {
    Container { index, ..container.clone() }
}

pub fn string_map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
