//! The fields of a stack file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ecs;
use super::field::{Field, Object};
use crate::spec::{Daemon, Name, Restart, Service, Stack, Surroundings, TaskDefinition};

pub fn is_stack(root: &Field<'_>) -> bool {
    ["daemons", "services", "jobs"].iter().any(|key| root.has(key))
        || (root.has("name") && !root.has("containerDefinitions"))
}

/// Reads a stack and holds it to the rules that do not depend on the host.
pub fn stack(root: &Field<'_>) -> Option<Stack> {
    let stack = root.if_sound(|| {
        root.object(|stack| {
            stack.not_yet(&["jobs", "volumes"]);
            Some(Stack {
                file: Some(root.file().to_string_lossy().into_owned()),
                daemons: named(&stack.get("daemons"), daemon),
                services: named(&stack.get("services"), service),
                name: name(&stack.get("name"))?,
            })
        })
    })?;
    let problems = Stack::check(std::slice::from_ref(&stack), &Surroundings::Unknown);
    root.report(problems.into_iter().map(|problem| crate::spec::Problem { file: None, ..problem }));
    Some(stack)
}

fn name(field: &Field<'_>) -> Option<Name> {
    if field.is_text() {
        return field.parse();
    }
    field.text();
    let folder = field.beside(".").canonicalize().ok();
    let name = folder.and_then(|folder| Name::nearest(&folder.file_name()?.to_string_lossy()));
    name.or_else(|| field.refuse("the folder's name cannot serve as the stack's; add a name"))
}

fn named<T>(field: &Field<'_>, read: fn(&Name, &mut Object<'_, '_>) -> Option<T>) -> BTreeMap<Name, T> {
    let entry = |(key, entry): (&str, Field<'_>)| match key.parse::<Name>() {
        Ok(name) if entry.is_text() || !entry.says_something() => {
            entry.refuse(format!("say what it runs, as in {name}: {{task: {name}.json}}"))
        }
        Ok(name) => entry.object(|object| read(&name, object)).map(|value| (name, value)),
        Err(invalid) => entry.refuse(invalid.to_string()),
    };
    field.entries().into_iter().filter_map(entry).collect()
}

fn daemon(name: &Name, daemon: &mut Object<'_, '_>) -> Option<Daemon> {
    daemon.not_yet(&["csi", "update", "volumes", "overrides", "publish"]);
    let start = daemon.get("start");
    if start.word().is_some_and(|start| !start.eq_ignore_ascii_case("boot")) {
        start.refuse::<()>("only boot is supported yet; remove this field");
    }
    Some(Daemon {
        after: names(&daemon.get("after")),
        required: daemon.get("required").flag().unwrap_or(true),
        restart: restart(&daemon.get("restart")).unwrap_or_default(),
        ready: daemon.get("ready").choice().unwrap_or_default(),
        task: task(name, &daemon.get("task").required())?,
    })
}

fn service(name: &Name, service: &mut Object<'_, '_>) -> Option<Service> {
    service.not_yet(&["publish", "overrides", "volumes", "minimumHealthyPercent", "maximumPercent"]);
    Some(Service {
        count: service.get("count").number(u32::MAX).unwrap_or(1),
        needs: names(&service.get("needs")),
        task: task(name, &service.get("task").required())?,
    })
}

/// A list of names, or just one.
fn names(field: &Field<'_>) -> Vec<Name> {
    if field.is_text() { field.parse().into_iter().collect() } else { field.list(Field::parse) }
}

/// The whole setting, or just the policy.
fn restart(field: &Field<'_>) -> Option<Restart> {
    let default = Restart::default();
    if field.is_text() {
        return Some(Restart { policy: field.choice()?, ..default });
    }
    field.object(|restart| {
        let (delay, max_delay) = (restart.get("delay").duration(), restart.get("maxDelay").duration());
        // A default gives way to whichever of the two is stated.
        let delay = delay.unwrap_or(default.delay.min(max_delay.unwrap_or(default.delay)));
        Some(Restart {
            policy: restart.get("policy").choice().unwrap_or(default.policy),
            delay,
            max_delay: max_delay.unwrap_or(default.max_delay.max(delay)),
            max_attempts: restart.get("maxAttempts").number(u32::MAX),
        })
    })
}

/// A task definition in a file of its own, or written in place.
fn task(name: &Name, field: &Field<'_>) -> Option<Arc<TaskDefinition>> {
    if !field.is_text() {
        return ecs::task(field, Some(name.clone())).map(Arc::new);
    }
    let path = field.beside(&field.text()?);
    if !path.is_file() {
        return field.refuse(format!("there is no file {path:?}; the path is relative to this file"));
    }
    field.include(super::task(&path)).map(Arc::new)
}
