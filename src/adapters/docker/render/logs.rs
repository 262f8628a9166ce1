//! A container's log driver, and what stands in for those that only ECS has.

use std::collections::BTreeMap;

use bollard::models::HostConfigLogConfig;

use super::Setting;
use crate::adapters::docker::defaults::Defaults;
use crate::adapters::docker::firelens;
use crate::ports::runtime::Container;
use crate::spec::{LogConfiguration, Name, NetworkMode, Router};

type Options = BTreeMap<String, String>;

/// The one driver that keeps logs on the host and does not rotate them by itself.
const JSON_FILE: &str = "json-file";
const ROTATION: [(&str, &str); 2] = [("max-size", "10m"), ("max-file", "5")];

/// How output gets to the task's log router.
#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// It listens, so no line need be lost.
    Direct,
    /// It does not listen yet. Docker queues the lines, and drops the queue when the container exits.
    Queued,
}

fn options<const N: usize>(pairs: [(&str, &str); N]) -> Options {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

pub fn config(container: &Container, setting: &Setting<'_>) -> Option<HostConfigLogConfig> {
    let driver = |name: &str, options: Options| HostConfigLogConfig {
        typ: Some(name.to_owned()),
        config: Some(options.into_iter().collect()),
    };
    if container.assignment.task.pause() == Some(container.index) {
        return Some(driver("none", Options::new()));
    }
    let Some(logs) = &container.definition().log_configuration else {
        let rotation = rotation(&setting.defaults.log_driver, &Options::new(), setting.defaults);
        return (!rotation.is_empty()).then(|| driver(JSON_FILE, rotation));
    };
    let stated = logs.options.clone().into_iter().chain(container.resolved.log_options.clone()).collect();
    let (name, mut all) = match logs.log_driver.as_str() {
        LogConfiguration::AWSLOGS if setting.passes_awslogs => (LogConfiguration::AWSLOGS, awslogs(container, stated)),
        LogConfiguration::AWSLOGS => {
            return Some(driver(JSON_FILE, options(ROTATION)));
        }
        LogConfiguration::FIRELENS => ("fluentd", routed(container, logs, setting)),
        name => (name, stated),
    };
    let mut or_default = |key: &str, value: &str| all.entry(key.to_owned()).or_insert_with(|| value.to_owned()).clone();
    // As in ECS, a slow collector does not hold up the application unless the user asks for that.
    if or_default("mode", "non-blocking") == "non-blocking" {
        or_default("max-buffer-size", "10m");
    }
    // By default Docker retries a dead collector for ever, and cannot stop or inspect the container meanwhile. Each
    // wait is half again as long as the last, so these add up to about 17 s: time for the collector to be restarted.
    let retries = options([("fluentd-retry-wait", "100ms"), ("fluentd-max-retries", "12")]);
    if name == "fluentd" && retries.keys().all(|key| !all.contains_key(key)) {
        all.extend(retries);
    }
    all.extend(rotation(name, &all, setting.defaults));
    Some(driver(name, all))
}

/// The options to add so that a log cannot fill the disk. There are none if the definition or Docker caps it.
fn rotation(driver: &str, stated: &Options, defaults: &Defaults) -> Options {
    let is_set =
        |key: &str| stated.contains_key(key) || defaults.log_driver == driver && defaults.log_options.contains_key(key);
    let is_unbounded = driver == JSON_FILE && !is_set("max-size");
    options(ROTATION).into_iter().filter(|(key, _)| is_unbounded && !is_set(key)).collect()
}

/// The prefix is an option of ECS, which Docker would refuse.
fn awslogs(container: &Container, mut options: Options) -> Options {
    if let Some(prefix) = options.remove("awslogs-stream-prefix") {
        options.insert(
            "awslogs-stream".to_owned(),
            format!("{prefix}/{}/{}", container.definition().name, container.assignment.run.task),
        );
    }
    options
}

fn routed(container: &Container, logs: &LogConfiguration, setting: &Setting<'_>) -> Options {
    let run = &container.assignment.run;
    let mut routed = options([
        ("fluentd-address", &format!("unix://{}", setting.scratch.socket(run).display())),
        ("tag", &format!("{}-{}", firelens::tag(container.definition()), run.task)),
        ("fluentd-sub-second-precision", "true"),
        ("fluentd-async", &(setting.routing == Routing::Queued).to_string()),
    ]);
    routed.extend(
        logs.options
            .get(LogConfiguration::BUFFER_LIMIT)
            .map(|limit| ("fluentd-buffer-limit".to_owned(), limit.clone())),
    );
    routed
}

/// In bridge mode the router has an address of its own, and a container that starts after it finds that by name.
pub fn linked_router(container: &Container) -> Option<&Name> {
    let task = &container.assignment.task;
    task.awaited_router(container.index).filter(|_| task.network_mode == NetworkMode::Bridge).map(|router| &router.name)
}

/// Where an application can send logs by itself.
pub fn variables(container: &Container) -> Options {
    let (definition, port) = (container.definition(), firelens::PORT.to_string());
    let shares_localhost =
        container.assignment.task.network_mode == NetworkMode::Awsvpc && definition.routed_logs().is_some();
    match linked_router(container).map(Name::as_str).or(shares_localhost.then_some("127.0.0.1")) {
        Some(host) => options([("FLUENT_HOST", host), ("FLUENT_PORT", &port)]),
        // Fluentd's image would otherwise change to a user of its own.
        None if definition.firelens.as_ref().is_some_and(|it| it.router == Router::Fluentd) => {
            options([("FLUENT_UID", "0")])
        }
        None => Options::new(),
    }
}
