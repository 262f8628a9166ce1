//! Makes a service, a job or a daemon of a Compose service, by `restart`, `deploy` and `x-longshore`.

use std::sync::Arc;
use std::time::Duration;

use super::{Draft, health, limits};
use crate::input::compose::values;
use crate::input::field::{Field, Object};
use crate::input::stack::workloads;
use crate::spec::{Daemon, Job, Name, Need, Restart, RestartPolicy, Rollout, Service, Update, Workload};

/// Compose stops nothing for being unhealthy, so many checks give up before a slow first start is over.
const START_GRACE: Duration = Duration::from_secs(120);
const FOR_SWARM: &str = "it is for Swarm";

#[derive(Default)]
struct Deploy {
    replicas: Option<u32>,
    restart: Option<Restart>,
    starts_first: bool,
}

/// `is_awaited` says that another service waits for this one to complete.
pub fn read(name: &Name, is_awaited: bool, keys: &mut Object<'_, '_>, mut draft: Draft) -> Option<Workload> {
    let deploy = keys.get("deploy").object(|keys| Some(read_deploy(keys, &mut draft))).unwrap_or_default();
    let restart = deploy.restart.or(keys.get("restart").parse_with(restart));
    let scale = keys.get("scale");
    let count = match (scale.number(0..=u32::MAX), deploy.replicas) {
        (Some(one), Some(other)) if one != other => scale.reject("deploy.replicas gives another number; keep one"),
        (one, other) => one.or(other),
    };

    let own = keys.get("x-longshore");
    own.object_or_empty(|keys| {
        let is_daemon = keys.get("daemon").is_true();
        let is_job = keys.get("job").is_true() || is_awaited || own.has("schedule");
        if is_daemon && is_job {
            own.error("a daemon has no schedule, and nothing can wait for it to complete; remove `daemon`");
        }
        if (is_daemon || is_job) && count.is_some_and(|count| count != 1) {
            own.error("a job or a daemon has one task; remove the service's replicas");
        }
        Some(if is_daemon {
            Workload::Daemon(workloads::daemon_settings(name, keys, daemon(&own, draft, restart)))
        } else if is_job {
            let job = workloads::job_settings(keys, job(draft, restart));
            Workload::Job(Job { restart: job.restart.filter(|_| job.schedule.is_none()), ..job })
        } else {
            // Without the ingress, a new task gets requests from its start, whether or not it is ready for them.
            let update = (!deploy.starts_first && !own.has("ports")).then_some(Update::Replace);
            let ports = std::mem::take(&mut draft.named_ports);
            let service = Service { update, ..service(draft, count.unwrap_or(1), restart) };
            Workload::Service(workloads::service_settings(keys, Some(&ports), service))
        })
    })
}

fn rollout() -> Rollout {
    Rollout { start_grace: Some(START_GRACE), ..Rollout::default() }
}

fn service(draft: Draft, count: u32, restart: Option<Restart>) -> Service {
    let (mut need_options, volumes) = (draft.needs.clone(), draft.csi_volumes.clone());
    let needs = need_options.keys().cloned().collect();
    need_options.retain(|_, need| *need != Need::default());
    let restart = restart.or(Some(Restart::with(RestartPolicy::Never)));
    Service {
        needs,
        need_options,
        volumes,
        restart,
        rollout: rollout(),
        ..Service::new(Arc::new(draft.finish()), count)
    }
}

fn job(mut draft: Draft, restart: Option<Restart>) -> Job {
    // A migration often has the image of a server, whose check it would fail.
    if let Some(check) = draft.container.health_check.as_mut().filter(|check| check.command.is_empty()) {
        *check = health::disabled();
    }
    let retries = restart.filter(|restart| restart.policy != RestartPolicy::Never);
    let Service { task, needs, need_options, volumes, .. } = service(draft, 1, None);
    let restart = retries.map(|restart| Restart { policy: RestartPolicy::OnFailure, ..restart });
    Job { needs, need_options, volumes, restart, ..Job::new(task) }
}

fn daemon(field: &Field<'_>, draft: Draft, restart: Option<Restart>) -> Daemon {
    if !draft.csi_volumes.is_empty() {
        field.error("a daemon cannot mount a CSI volume; give it a Docker volume or a host path");
    }
    let after = draft.needs.keys().cloned().collect();
    Daemon { after, restart: restart.unwrap_or_default(), rollout: rollout(), ..Daemon::new(Arc::new(draft.finish())) }
}

fn restart(text: &str) -> Result<Restart, String> {
    let invalid = || format!("{text:?} is not known; use no, always, unless-stopped, on-failure or on-failure:N");
    match text.split_once(':') {
        Some(("on-failure", most)) => {
            let max_attempts = Some(most.parse().map_err(|_| invalid())?).filter(|most| *most > 0);
            Ok(Restart { max_attempts, ..Restart::with(RestartPolicy::OnFailure) })
        }
        _ if text == "no" || text == "false" => Ok(Restart::with(RestartPolicy::Never)),
        _ if text == "always" || text == "unless-stopped" => Ok(Restart::default()),
        _ if text == "on-failure" => Ok(Restart::with(RestartPolicy::OnFailure)),
        _ => Err(invalid()),
    }
}

fn read_deploy(keys: &mut Object<'_, '_>, draft: &mut Draft) -> Deploy {
    values::accept_without_effect(keys, &["endpoint_mode", "labels", "placement", "rollback_config"], FOR_SWARM);
    if values::one_of(&keys.get("mode"), &["replicated", "global"]) == Some("global") {
        keys.get("mode").note_mapped("the service has one task; for one on each host, make it a daemon");
    }
    keys.get("resources").object(|resources| {
        limits::read_resources(resources, draft);
        Some(())
    });
    let order = keys.get("update_config").object(|update| {
        let unused = ["parallelism", "delay", "failure_action", "monitor", "max_failure_ratio"];
        values::accept_without_effect(update, &unused, FOR_SWARM);
        values::one_of(&update.get("order"), &["stop-first", "start-first"])
    });
    Deploy {
        replicas: keys.get("replicas").number(0..=u32::MAX),
        restart: keys.get("restart_policy").object(|keys| Some(restart_policy(keys))),
        starts_first: order == Some("start-first"),
    }
}

fn restart_policy(keys: &mut Object<'_, '_>) -> Restart {
    values::accept_without_effect(keys, &["window"], FOR_SWARM);
    let default = Restart::default();
    let policy = match values::one_of(
        &keys.get("condition"),
        &["any", "on-failure", "none", "always", "unless-stopped", "no"],
    ) {
        Some("none" | "no") => RestartPolicy::Never,
        Some("on-failure") => RestartPolicy::OnFailure,
        _ => RestartPolicy::Always,
    };
    let delay = keys.get("delay").duration().unwrap_or(default.delay);
    let max_attempts = keys.get("max_attempts").number(0..=u32::MAX).filter(|most| *most > 0);
    Restart { policy, delay, max_delay: default.max_delay.max(delay), max_attempts }
}
