//! The fields of a stack file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::field::{Field, Object};
use super::{overrides, shape, shown, volume};
use crate::spec::{
    Bindings, Daemon, DeploymentLimits, Interface, Job, Name, Restart, Rollout, Service, Source, Stack, TaskDefinition,
    ValidationContext,
};

pub fn is_stack(root: &Field<'_>) -> bool {
    ["daemons", "services", "jobs"].iter().any(|key| root.has(key))
        || ((root.has("name") || root.has("volumes")) && !shape::is_task(root))
}

/// Reads a stack and holds it to the rules that do not depend on the host. `unnamed` stands in if it has no name,
/// and else its folder's does.
pub fn stack(root: &Field<'_>, unnamed: Option<Name>) -> Option<Stack> {
    let mut stack = root.if_sound(|| {
        root.object(|stack| {
            // Tells an editor where the schema is.
            stack.pass_over(&["$schema"]);
            stack.pass_over_extensions();
            Some(Stack {
                file: Some(shown(&root.file())),
                source: None,
                daemons: named(&stack.get("daemons"), daemon),
                services: named(&stack.get("services"), service),
                jobs: named(&stack.get("jobs"), job),
                volumes: named(&stack.get("volumes"), volume::volume),
                name: name(&stack.get("name"), unnamed)?,
            })
        })
    })?;
    stack.source = source(root, &stack).map(Box::new);
    let problems = Stack::check(std::slice::from_ref(&stack), &ValidationContext::Unknown);
    root.report(problems.into_iter().map(|problem| crate::spec::Problem { file: None, ..problem }));
    Some(stack)
}

fn source(root: &Field<'_>, stack: &Stack) -> Option<Source> {
    Some(Source {
        folder: root.beside(".").canonicalize().ok()?.to_string_lossy().into_owned(),
        file_name: root.file().file_name()?.to_string_lossy().into_owned(),
        is_named: root.has("name"),
        digest: stack.digest(),
        notes: Default::default(),
    })
}

fn name(field: &Field<'_>, unnamed: Option<Name>) -> Option<Name> {
    if field.says_something() || field.word().is_some() {
        return field.clone().required().parse();
    }
    let folder = field.beside(".").canonicalize().ok();
    let name = unnamed.or_else(|| Name::nearest(&folder?.file_name()?.to_string_lossy()));
    name.or_else(|| field.refuse("the folder's name cannot serve as the stack's; add a name"))
}

fn named<T>(field: &Field<'_>, read: fn(&Name, &mut Object<'_, '_>) -> Option<T>) -> BTreeMap<Name, T> {
    let entry = |(key, entry): (&str, Field<'_>)| match key.parse::<Name>() {
        Ok(name) if entry.is_text() || !entry.says_something() => {
            entry.refuse(format!("write its fields, as in {name}: {{task: {name}.json}} or {{driver: disks}}"))
        }
        Ok(name) => entry.object(|object| read(&name, object)).map(|value| (name, value)),
        Err(invalid) => entry.refuse(invalid.to_string()),
    };
    field.entries().into_iter().filter_map(entry).collect()
}

#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
enum Start {
    Boot,
    OnDemand,
}

fn daemon(name: &Name, daemon: &mut Object<'_, '_>) -> Option<Daemon> {
    daemon.not_yet(&["volumes"]);
    let csi = volume::driver(name, &daemon.get("csi"));
    let on_demand = daemon.get("start").choice() == Some(Start::OnDemand);
    Some(Daemon {
        after: daemon.get("after").one_or_more(Field::parse),
        required: daemon.get("required").flag().unwrap_or(csi.is_none() && !on_demand),
        update: daemon.get("update").choice().unwrap_or_default(),
        csi,
        on_demand,
        restart: restart(&daemon.get("restart")).unwrap_or_default(),
        ready: daemon.get("ready").choice().unwrap_or_default(),
        rollout: rollout(&daemon.get("rollout")),
        task: task(name, daemon)?,
    })
}

fn service(name: &Name, service: &mut Object<'_, '_>) -> Option<Service> {
    Some(Service {
        count: service.get("count").number(0..=u32::MAX).unwrap_or(1),
        needs: service.get("needs").one_or_more(Field::parse),
        volumes: bindings(&service.get("volumes")),
        bounds: DeploymentLimits {
            minimum_healthy_percent: service.get("minimumHealthyPercent").number(0..=100),
            maximum_percent: service.get("maximumPercent").number(100..=u32::MAX),
        },
        update: service.get("update").choice(),
        rollout: rollout(&service.get("rollout")),
        task: task(name, service)?,
    })
}

fn job(name: &Name, job: &mut Object<'_, '_>) -> Option<Job> {
    Some(Job {
        needs: job.get("needs").one_or_more(Field::parse),
        volumes: bindings(&job.get("volumes")),
        task: task(name, job)?,
    })
}

fn rollout(field: &Field<'_>) -> Rollout {
    let default = Rollout::default();
    let read = field.object(|rollout| {
        Some(Rollout {
            settle: rollout.get("settle").duration().unwrap_or(default.settle),
            timeout: rollout.get("timeout").duration(),
            rollback: rollout.get("rollback").flag().unwrap_or(default.rollback),
        })
    });
    read.unwrap_or(default)
}

fn bindings(field: &Field<'_>) -> Bindings {
    let binding = |(own, volume): (&str, Field<'_>)| match own.parse::<Name>() {
        Ok(own) => Some((own, volume.required().parse()?)),
        Err(invalid) => volume.refuse(invalid.to_string()),
    };
    field.entries().into_iter().filter_map(binding).collect()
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
            max_attempts: restart.get("maxAttempts").number(0..=u32::MAX),
        })
    })
}

fn task(name: &Name, workload: &mut Object<'_, '_>) -> Option<Arc<TaskDefinition>> {
    let publish = workload.get("publish").one_or_more(Field::parse);
    let interfaces = workload.get("interfaces").one_or_more(interface);
    let mut task = definition(name, &workload.get("task").required());
    overrides::apply(&workload.get("overrides"), task.as_mut());
    Some(Arc::new(TaskDefinition { publish, interfaces, ..task? }))
}

/// The whole setting, or just the address.
fn interface(field: &Field<'_>) -> Option<Interface> {
    if field.is_text() {
        return field.parse();
    }
    field.object(|interface| {
        let (address, timeout) =
            (interface.get("address").read(Interface::address), interface.get("timeout").duration());
        Some(Interface { mac: interface.get("mac").required().parse()?, address, timeout })
    })
}

/// A task definition in a file of its own, or written in place.
fn definition(name: &Name, field: &Field<'_>) -> Option<TaskDefinition> {
    if !field.is_text() {
        return shape::task(field, name.clone(), None);
    }
    let path = field.beside(&field.word()?);
    if !super::split(&path).0.is_file() {
        return field.refuse(format!("there is no file {path:?}; the path is relative to this file"));
    }
    field.include(super::task(&path))
}
