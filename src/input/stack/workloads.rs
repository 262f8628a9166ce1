//! Reads the daemons, services and jobs of a stack file.

use std::sync::Arc;

use super::{csi, ingress, overrides, placement};
use crate::input::field::{Field, Object};
use crate::input::{detect, ecs};
use crate::spec::{
    Bindings, Daemon, DeploymentLimits, Expression, Interface, Job, Name, Parsed, Restart, Rollout, Schedule, Service,
    TaskDefinition,
};

/// The values of a daemon's `start`.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
enum Start {
    Boot,
    OnDemand,
}

pub fn daemon(name: &Name, daemon: &mut Object<'_, '_>) -> Option<Daemon> {
    daemon.reject_unsupported(&["volumes"]);
    let csi = csi::driver(name, &daemon.get("csi"));
    let on_demand = daemon.get("start").keyword() == Some(Start::OnDemand);
    Some(Daemon {
        after: daemon.get("after").one_or_more(Field::parse),
        required: daemon.get("required").boolean().unwrap_or(csi.is_none() && !on_demand),
        update: daemon.get("update").keyword().unwrap_or_default(),
        csi,
        on_demand,
        restart: restart(&daemon.get("restart")).unwrap_or_default(),
        ready: daemon.get("ready").keyword().unwrap_or_default(),
        rollout: rollout(&daemon.get("rollout")),
        ecs: None,
        placement: placement::labels_only(&daemon.get("placement")),
        task: task(name, daemon)?,
    })
}

pub fn service(name: &Name, service: &mut Object<'_, '_>) -> Option<Service> {
    let aliases = service.get("aliases").one_or_more(Field::trimmed_text);
    let ports_field = service.get("ports");
    let (task, mappings) = ports_field.with_named_mappings(|| task(name, service));
    let ports = ports_field.if_valid(|| Some(ingress::ports(&ports_field, task.as_ref().map(|_| &mappings[..]))));
    Some(Service {
        routes: service.get("routes").one_or_more(|route| ingress::route(route, ports.as_ref())),
        ports: ports.unwrap_or_default(),
        ecs: None,
        count: service.get("count").number(0..=u32::MAX).unwrap_or(1),
        needs: service.get("needs").one_or_more(need),
        volumes: bindings(&service.get("volumes")),
        bounds: DeploymentLimits {
            minimum_healthy_percent: service.get("minimumHealthyPercent").number(0..=100),
            maximum_percent: service.get("maximumPercent").number(100..=u32::MAX),
        },
        update: service.get("update").keyword(),
        placement: placement::of_service(service),
        rollout: rollout(&service.get("rollout")),
        task: Arc::new(TaskDefinition { aliases, ..Arc::unwrap_or_clone(task?) }),
    })
}

pub fn job(name: &Name, job: &mut Object<'_, '_>) -> Option<Job> {
    Some(Job {
        needs: job.get("needs").one_or_more(need),
        volumes: bindings(&job.get("volumes")),
        schedule: schedule(job).map(Arc::new),
        placement: placement::labels_only(&job.get("placement")),
        task: task(name, job)?,
    })
}

/// Reads a job's `schedule`, and the keys that go with it. The rules of a workload check the expression and the zone.
fn schedule(job: &mut Object<'_, '_>) -> Option<Schedule> {
    let expression = job.get("schedule");
    let (timezone, overlap, missed) = (job.get("timezone"), job.get("overlap"), job.get("missed"));
    if expression.node().is_null() {
        for setting in [timezone, overlap, missed].iter().filter(|setting| !setting.node().is_null()) {
            setting.error("this is for a job that has a schedule; add `schedule`, or remove this");
        }
        return None;
    }
    let schedule = Schedule {
        timezone: timezone.trimmed_text().map(Parsed::from),
        overlap: overlap.keyword().unwrap_or_default(),
        missed: missed.keyword().unwrap_or_default(),
        // A blank schedule is an error, since the job would otherwise run at once.
        expression: expression.required().trimmed_text()?.into(),
    };
    if schedule.timezone.is_some() && matches!(schedule.expression.value(), Ok(Expression::Interval(_))) {
        timezone.warn("an interval is the same in every zone, so this has no effect");
    }
    Some(schedule)
}

/// Reads one of `needs`, which is `NAME` or `STACK/NAME`.
fn need(field: &Field<'_>) -> Option<Name> {
    field.parse_with(Name::parse_qualified)
}

fn rollout(field: &Field<'_>) -> Rollout {
    let default = Rollout::default();
    let settings = field.object(|rollout| {
        Some(Rollout {
            settle: rollout.get("settle").duration().unwrap_or(default.settle),
            timeout: rollout.get("timeout").duration(),
            rollback: rollout.get("rollback").boolean().unwrap_or(default.rollback),
            ..default
        })
    });
    settings.unwrap_or(default)
}

/// Reads a workload's `volumes`, which maps the task's volume names to CSI volumes.
fn bindings(field: &Field<'_>) -> Bindings {
    let mut bindings = Bindings::new();
    for (key, entry) in field.entries() {
        match key.parse::<Name>() {
            Ok(in_task) => {
                if let Some(bound) = entry.required().parse() {
                    bindings.insert(in_task, bound);
                }
            }
            Err(invalid) => entry.error(invalid.to_string()),
        }
    }
    bindings
}

/// Reads `restart`, which is an object or just the policy.
fn restart(field: &Field<'_>) -> Option<Restart> {
    let default = Restart::default();
    if field.is_text() {
        return Some(Restart { policy: field.keyword()?, ..default });
    }
    field.object(|restart| {
        let delay = restart.get("delay").duration();
        let max_delay = restart.get("maxDelay").duration();
        // If only one of the two is set, the other's default is adjusted so that `delay` is at most `maxDelay`.
        let delay = delay.unwrap_or(default.delay.min(max_delay.unwrap_or(default.delay)));
        Some(Restart {
            policy: restart.get("policy").keyword().unwrap_or(default.policy),
            delay,
            max_delay: max_delay.unwrap_or(default.max_delay.max(delay)),
            max_attempts: restart.get("maxAttempts").number(0..=u32::MAX),
        })
    })
}

/// Reads the workload's `task`, and applies its `publish`, `interfaces` and `overrides` to that.
fn task(name: &Name, workload: &mut Object<'_, '_>) -> Option<Arc<TaskDefinition>> {
    let publish = workload.get("publish").one_or_more(Field::parse);
    let interfaces = workload.get("interfaces").one_or_more(interface);
    let mut task = task_definition(name, &workload.get("task").required());
    overrides::apply(&workload.get("overrides"), task.as_mut());
    Some(Arc::new(TaskDefinition { publish, interfaces, ..task? }))
}

/// Reads one of `interfaces`, which is an object or just `MAC[,ADDRESS/PREFIX]`.
fn interface(field: &Field<'_>) -> Option<Interface> {
    if field.is_text() {
        return field.parse();
    }
    field.object(|interface| {
        let address = interface.get("address").parse_with(Interface::parse_address);
        let timeout = interface.get("timeout").duration();
        Some(Interface { mac: interface.get("mac").required().parse()?, address, timeout })
    })
}

/// Reads `task`, which is the path of a task definition's file or the definition itself.
fn task_definition(name: &Name, field: &Field<'_>) -> Option<TaskDefinition> {
    if !field.is_text() {
        return ecs::read_task(field, name.clone(), None);
    }
    let path = field.resolve_path(&field.trimmed_text()?);
    if !detect::split_logical_id(&path).0.is_file() {
        return field.reject(format!("there is no file {path:?}; the path is relative to this file"));
    }
    field.merge_findings(ecs::task(&path))
}
