//! Reads the top level of a project, and decides what depends on all its services together.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::load::Loader;
use super::resources::{DEFAULT_NETWORK, Resources, Storage};
use super::service::{self, Context};
use super::{validate, values};
use crate::input::document::Node;
use crate::input::field::{Field, Object};
use crate::input::stack;
use crate::spec::{Build, Name, Stack, TaskDefinition};

pub struct Project {
    pub name: Name,
    profiles: BTreeSet<String>,
    pub loader: RefCell<Loader>,
}

impl Project {
    pub fn new(name: Name, profiles: BTreeSet<String>, loader: RefCell<Loader>) -> Project {
        Project { name, profiles, loader }
    }

    pub fn read(&self, root: &Field<'_>) -> Option<(Stack, Vec<Build>)> {
        let (stack, builds) = root.if_valid(|| root.object(|keys| Some(self.contents(keys))))?;
        validate::check(root, &stack);
        Some((stack, builds))
    }

    fn contents(&self, root: &mut Object<'_, '_>) -> (Stack, Vec<Build>) {
        // The loader has dealt with the first two, and Compose itself reads nothing from the version.
        root.ignore(&["name", "include", "version"]);
        values::refuse(root, &["models"], "run the model as a service");
        let own = root.get("x-longshore").object(|keys| Some(stack::contents(keys, self.name.clone())));
        let mut stack = own.unwrap_or_else(|| Stack::empty(self.name.clone()));
        let has_own_workloads = stack.workloads().next().is_some();

        let mut resources = Resources::read(root, &self.name, &self.loader.borrow());
        for name in stack.volumes.keys() {
            resources.volumes.entries.insert(name.to_string(), Some(Storage::Csi(name.clone(), None)));
        }
        for storage in resources.volumes.entries.values().flatten() {
            if let Storage::Csi(name, Some(volume)) = storage {
                stack.volumes.insert(name.clone(), (**volume).clone());
            }
        }

        let section = root.get("services");
        let (enabled, disabled): (Vec<_>, Vec<_>) =
            section.entries().into_iter().partition(|(_, it)| self.is_enabled(it));
        if enabled.is_empty() && !has_own_workloads && section.node().text().is_none() && !section.is_list() {
            let fix = if disabled.is_empty() { "add one" } else { "name a profile with --profile or COMPOSE_PROFILES" };
            section.error(format!("there is no service to run; {fix}"));
        }
        let mut context = Context {
            project: &self.name,
            loader: &self.loader,
            resources: &resources,
            enabled: enabled.iter().map(|(key, _)| *key).collect(),
            disabled: disabled.iter().map(|(key, _)| *key).collect(),
            awaited: enabled.iter().flat_map(|(_, service)| awaited_by(service.node())).collect(),
            builds: Vec::new(),
        };
        let mut names: BTreeSet<_> = stack.workloads().map(|(name, _)| name.clone()).collect();
        for (key, field) in enabled.iter().take_while(|_| !self.loader.borrow().is_too_large()) {
            let Some((name, workload)) = service::read(key, field, &mut context) else { continue };
            if !names.insert(name.clone()) {
                field
                    .error(format!("another service, or an entry of x-longshore, is also known as {name}; rename one"));
            }
            stack.insert(name, workload);
        }
        skip_services_without_replicas(&mut stack);
        share_default_network(&mut stack, &resources, has_own_workloads);
        // Many services often share one build through an anchor.
        let builds = context.builds.into_iter().map(|(_, build)| build).collect();
        (stack, values::last_of_each(builds, |build: &Build| json!(build).to_string()))
    }

    fn is_enabled(&self, service: &Field<'_>) -> bool {
        let profiles = service.field("profiles").list(Field::trimmed_text);
        profiles.is_empty() || self.profiles.contains("*") || profiles.iter().any(|it| self.profiles.contains(it))
    }
}

/// The services that this one waits for to complete.
fn awaited_by(service: &Node) -> impl Iterator<Item = &str> {
    let needs = service.entry("depends_on").into_iter().flat_map(Node::entries);
    let is_awaited = |need: &Node| need.entry("condition").and_then(Node::text) == Some(service::COMPLETED);
    needs.filter(move |(_, need)| is_awaited(need)).map(|(name, _)| name.as_str())
}

/// Compose waits for no service that has 0 replicas.
fn skip_services_without_replicas(stack: &mut Stack) {
    let idle = stack.services.iter().filter(|(_, service)| service.count == 0);
    let idle: BTreeSet<_> = idle.map(|(name, _)| name.clone()).collect();
    let services = stack.services.values_mut().map(|service| (&service.needs, &mut service.need_options));
    for (needs, options) in services.chain(stack.jobs.values_mut().map(|job| (&job.needs, &mut job.need_options))) {
        for need in needs.iter().filter(|need| idle.contains(*need)) {
            options.entry(need.clone()).or_default().is_optional = true;
        }
    }
}

/// Has the services of the default network join the agent's network too, if the project has anything there: a service
/// with ports of the ingress, or a workload from `x-longshore`. They all reach each other anyway, so this takes no
/// isolation from the project.
fn share_default_network(stack: &mut Stack, resources: &Resources, has_own_workloads: bool) {
    let Some(Some(default)) = resources.networks.entries.get(DEFAULT_NETWORK) else { return };
    let is_internal = default.request.as_ref().is_some_and(|request| request.get("Internal") == Some(&true.into()));
    let is_on_it = |task: &TaskDefinition| {
        task.docker_options().is_some_and(|options| options.networks.iter().any(|own| own.name == default.name))
    };
    let with_ports = stack.services.iter().filter(|(_, service)| !service.ports.is_empty() && is_on_it(&service.task));
    let names: BTreeSet<_> = with_ports.map(|(name, _)| name.to_string()).collect();
    if is_internal || (names.is_empty() && !has_own_workloads) {
        return;
    }
    for (_, task) in stack.tasks_mut().filter(|(_, task)| is_on_it(task)) {
        let container = &mut Arc::make_mut(task).containers[0];
        if let Some(options) = container.docker.as_mut().filter(|_| container.network.dns_servers.is_empty()) {
            options.ingress_names = Some(names.clone());
        }
    }
}
