//! Reads the daemons, services and jobs of a stack file.

use std::sync::Arc;

use super::{csi, ingress, overrides, placement};
use crate::input::field::{Field, Object};
use crate::input::findings::NamedMapping;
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

pub fn daemon(name: &Name, keys: &mut Object<'_, '_>) -> Option<Daemon> {
    let task = task(name, keys);
    let daemon = daemon_settings(name, keys, Daemon::new(or_empty(name, &task)));
    task.map(|_| daemon)
}

pub fn service(name: &Name, keys: &mut Object<'_, '_>) -> Option<Service> {
    let aliases = keys.get("aliases").one_or_more(Field::trimmed_text);
    let (task, mappings) = keys.get("ports").with_named_mappings(|| task(name, keys));
    let task = task.map(|task| Arc::new(TaskDefinition { aliases, ..Arc::unwrap_or_clone(task) }));
    let count = keys.get("count").number(0..=u32::MAX).unwrap_or(1);
    let mappings = task.as_ref().map(|_| &mappings[..]);
    let service = service_settings(keys, mappings, Service::new(or_empty(name, &task), count));
    task.map(|_| service)
}

pub fn job(name: &Name, keys: &mut Object<'_, '_>) -> Option<Job> {
    let task = task(name, keys);
    let job = job_settings(keys, Job::new(or_empty(name, &task)));
    task.map(|_| job)
}

/// A workload whose task is invalid still has its other keys checked.
fn or_empty(name: &Name, task: &Option<Arc<TaskDefinition>>) -> Arc<TaskDefinition> {
    task.clone().unwrap_or_else(|| Arc::new(TaskDefinition::new(name.clone(), Vec::new())))
}

/// Reads the keys of a daemon that are not about its task, and puts them over `base`.
pub fn daemon_settings(name: &Name, daemon: &mut Object<'_, '_>, base: Daemon) -> Daemon {
    daemon.reject_unsupported(&["volumes"]);
    let csi = csi::driver(name, &daemon.get("csi"));
    let on_demand = daemon.get("start").keyword() == Some(Start::OnDemand);
    Daemon {
        after: [base.after, daemon.get("after").one_or_more(Field::parse)].concat(),
        required: daemon.get("required").boolean().unwrap_or(csi.is_none() && !on_demand),
        update: daemon.get("update").keyword().unwrap_or_default(),
        csi,
        on_demand,
        restart: restart(&daemon.get("restart")).unwrap_or(base.restart),
        ready: daemon.get("ready").keyword().unwrap_or_default(),
        rollout: rollout(&daemon.get("rollout"), base.rollout),
        placement: placement::labels_only(&daemon.get("placement")),
        ..base
    }
}

/// The same for a service. `mappings` is absent if its task could not be read.
pub fn service_settings(service: &mut Object<'_, '_>, mappings: Option<&[NamedMapping]>, base: Service) -> Service {
    let ports_field = service.get("ports");
    let ports = ports_field.if_valid(|| Some(ingress::ports(&ports_field, mappings)));
    Service {
        routes: service.get("routes").one_or_more(|route| ingress::route(route, ports.as_ref())),
        ports: ports.unwrap_or_default(),
        needs: [base.needs, service.get("needs").one_or_more(need)].concat(),
        volumes: bindings(&service.get("volumes"), base.volumes),
        bounds: DeploymentLimits {
            minimum_healthy_percent: service.get("minimumHealthyPercent").number(0..=100),
            maximum_percent: service.get("maximumPercent").number(100..=u32::MAX),
        },
        update: service.get("update").keyword().or(base.update),
        placement: placement::of_service(service),
        rollout: rollout(&service.get("rollout"), base.rollout),
        ..base
    }
}

/// The same for a job.
pub fn job_settings(job: &mut Object<'_, '_>, base: Job) -> Job {
    Job {
        needs: [base.needs, job.get("needs").one_or_more(need)].concat(),
        volumes: bindings(&job.get("volumes"), base.volumes),
        schedule: schedule(job).map(Arc::new),
        placement: placement::labels_only(&job.get("placement")),
        ..base
    }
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

fn rollout(field: &Field<'_>, default: Rollout) -> Rollout {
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
fn bindings(field: &Field<'_>, mut bindings: Bindings) -> Bindings {
    for (in_task, entry) in field.named_entries() {
        if let Some(bound) = entry.required().parse() {
            bindings.insert(in_task, bound);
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
