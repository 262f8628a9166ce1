//! Renders a container's log driver, and replaces the drivers and options that only ECS has.

use std::collections::BTreeMap;

use bollard::models::HostConfigLogConfig;

use super::RenderContext;
use crate::adapters::docker::defaults::Defaults;
use crate::adapters::docker::firelens;
use crate::ports::runtime::Container;
use crate::spec::{LogConfiguration, Name, NetworkMode, Router};

type Options = BTreeMap<String, String>;

/// This is the only driver that keeps logs on the host and does not rotate them by default.
const JSON_FILE: &str = "json-file";
const ROTATION: [(&str, &str); 2] = [("max-size", "10m"), ("max-file", "5")];
/// By default, Docker retries a dead Fluentd collector for ever, and cannot stop or inspect the container meanwhile.
/// Each wait is 1.5 times the last, so these retries add up to about 17 s, which is time for the collector to restart.
const FLUENTD_RETRIES: [(&str, &str); 2] = [("fluentd-retry-wait", "100ms"), ("fluentd-max-retries", "12")];

/// How a container's output reaches its task's log router.
#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// The router is listening, so Docker sends each line as it comes, and loses none.
    Direct,
    /// The router is not listening yet. Docker queues the lines, and drops the queue when the container exits.
    Queued,
}

/// Returns the container's log driver, or `None` if Docker's default is to apply.
pub fn log_config(container: &Container, context: &RenderContext<'_>) -> Option<HostConfigLogConfig> {
    if container.assignment.task.pause() == Some(container.index) {
        return Some(driver("none", Options::new()));
    }
    let Some(logs) = &container.definition().log_configuration else {
        let rotation = missing_rotation(&context.defaults.log_driver, &Options::new(), context.defaults);
        return if rotation.is_empty() { None } else { Some(driver(JSON_FILE, rotation)) };
    };
    let stated: Options = logs.options.clone().into_iter().chain(container.resolved.log_options.clone()).collect();
    if container.definition().docker.is_some() {
        let name = if logs.log_driver.is_empty() { &context.defaults.log_driver } else { &logs.log_driver };
        let rotation = missing_rotation(name, &stated, context.defaults);
        return Some(driver(name, stated.into_iter().chain(rotation).collect()));
    }
    let (name, mut all) = match logs.log_driver.as_str() {
        LogConfiguration::AWSLOGS if context.passes_awslogs => {
            (LogConfiguration::AWSLOGS, awslogs_options(container, stated))
        }
        LogConfiguration::AWSLOGS => return Some(driver(JSON_FILE, options(ROTATION))),
        LogConfiguration::FIRELENS => ("fluentd", firelens_options(container, logs, context)),
        name => (name, stated),
    };
    // As in ECS, a slow collector does not block the application unless the user asks for that.
    if all.entry("mode".to_owned()).or_insert_with(|| "non-blocking".to_owned()) == "non-blocking" {
        all.entry("max-buffer-size".to_owned()).or_insert_with(|| "10m".to_owned());
    }
    if name == "fluentd" && !FLUENTD_RETRIES.iter().any(|(key, _)| all.contains_key(*key)) {
        all.extend(options(FLUENTD_RETRIES));
    }
    all.extend(missing_rotation(name, &all, context.defaults));
    Some(driver(name, all))
}

/// Returns the log router that the container needs a link to. In bridge mode the router has its own address, and a
/// container that starts after it finds that address by name.
pub fn linked_router(container: &Container) -> Option<&Name> {
    let task = &container.assignment.task;
    if task.network_mode != NetworkMode::Bridge {
        return None;
    }
    task.awaited_router(container.index).map(|router| &router.name)
}

/// Returns the environment variables that FireLens sets. Most tell an application where to send logs directly.
pub fn variables(container: &Container) -> Options {
    let definition = container.definition();
    let router_at = |host| options([("FLUENT_HOST", host), ("FLUENT_PORT", &firelens::PORT.to_string())]);
    if let Some(router) = linked_router(container) {
        router_at(router.as_str())
    } else if container.assignment.task.network_mode == NetworkMode::Awsvpc && definition.routed_logs().is_some() {
        router_at("127.0.0.1")
    } else if definition.firelens.as_ref().is_some_and(|firelens| firelens.router == Router::Fluentd) {
        // Fluentd's image would otherwise switch to a user of its own.
        options([("FLUENT_UID", "0")])
    } else {
        Options::new()
    }
}

fn driver(name: &str, options: Options) -> HostConfigLogConfig {
    HostConfigLogConfig { typ: Some(name.to_owned()), config: Some(options.into_iter().collect()) }
}

fn options<const N: usize>(pairs: [(&str, &str); N]) -> Options {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// Returns the options to add so that a log cannot fill the disk. There are none if the definition or Docker's
/// configuration already limits the log's size.
fn missing_rotation(driver: &str, stated: &Options, defaults: &Defaults) -> Options {
    let is_set = |key: &str| {
        stated.contains_key(key) || (defaults.log_driver == driver && defaults.log_options.contains_key(key))
    };
    if driver != JSON_FILE || is_set("max-size") {
        return Options::new();
    }
    options(ROTATION).into_iter().filter(|(key, _)| !is_set(key)).collect()
}

/// Replaces `awslogs-stream-prefix` with the stream's full name. The prefix is an option of ECS, which Docker rejects.
fn awslogs_options(container: &Container, mut options: Options) -> Options {
    if let Some(prefix) = options.remove("awslogs-stream-prefix") {
        let stream = format!("{prefix}/{}/{}", container.definition().name, container.assignment.run.task);
        options.insert("awslogs-stream".to_owned(), stream);
    }
    options
}

/// Returns the options with which Docker's `fluentd` driver sends to the task's log router. The definition's other
/// options go into the router's configuration.
fn firelens_options(container: &Container, logs: &LogConfiguration, context: &RenderContext<'_>) -> Options {
    let run = &container.assignment.run;
    let mut all = options([
        ("fluentd-address", &format!("unix://{}", context.run_files.router_socket(run).display())),
        ("tag", &format!("{}-{}", firelens::tag_prefix(container.definition()), run.task)),
        ("fluentd-sub-second-precision", "true"),
        ("fluentd-async", &(context.routing == Routing::Queued).to_string()),
    ]);
    if let Some(limit) = logs.options.get(LogConfiguration::BUFFER_LIMIT) {
        all.insert("fluentd-buffer-limit".to_owned(), limit.clone());
    }
    all
}
