//! Generates the configuration of a task's log router, with the paths and tags that FireLens uses in ECS.

use crate::ports::runtime::Container;
use crate::spec::{
    Cluster, ContainerDefinition, Firelens, LogConfiguration, NetworkMode, Router, RouterFile, TaskDefinition,
};

/// The directory in the router's container that holds [`SOCKET`].
pub const SOCKET_DIR: &str = "/var/run";
/// The Unix socket to which Docker sends the output of the task's containers.
pub const SOCKET: &str = "fluent.sock";
/// The TCP port to which an application can send logs directly.
pub const PORT: u16 = 24_224;
/// Fluent Bit's health checks send to this port.
const HEALTH_PORT: &str = "8877";
const HEALTH_TAG: &str = "firelens-healthcheck";
/// The size of Fluent Bit's buffer if the router states no memory.
const DEFAULT_BUFFER_MB: u32 = 25;

/// A file that is mounted into the router's container.
pub struct File {
    /// The file's name in the run's directory on the host.
    pub name: &'static str,
    /// The file's path in the container.
    pub target: &'static str,
    pub content: Vec<u8>,
}

/// Returns the start of the tag on a container's log records.
pub fn tag_prefix(container: &ContainerDefinition) -> String {
    format!("{}-firelens", container.name)
}

/// Returns the router's generated configuration, followed by the user's own file if that was fetched.
pub fn files(router: &Container, firelens: &Firelens, cluster: &Cluster) -> Vec<File> {
    let (main_path, fetched_path) = match firelens.router {
        Router::Fluentbit => ("/fluent-bit/etc/fluent-bit.conf", "/fluent-bit/etc/external.conf"),
        Router::Fluentd => ("/fluentd/etc/fluent.conf", "/fluentd/etc/external.conf"),
    };
    let include = firelens.include.as_ref().map(|file| match file {
        RouterFile::Inside(path) => path.as_str(),
        _ => fetched_path,
    });
    let config = RouterConfig::new(router, firelens, include, cluster);
    let text = match firelens.router {
        Router::Fluentbit => config.to_fluent_bit(),
        Router::Fluentd => config.to_fluentd(),
    };
    let mut files = vec![File { name: "router.conf", target: main_path, content: text.into_bytes() }];
    if let Some(content) = &router.resolved.router_file {
        files.push(File { name: "external.conf", target: fetched_path, content: content.clone() });
    }
    files
}

/// What the router must do, independent of either router's syntax.
struct RouterConfig<'a> {
    /// The address of the TCP input, if there is one.
    listen: Option<&'static str>,
    /// How much Fluent Bit buffers for a destination that is down, before it stops reading the socket.
    buffer_mb: u32,
    /// The fields that are added to every record.
    metadata: Vec<(&'static str, String)>,
    /// The path of the user's own configuration file.
    include: Option<&'a str>,
    routes: Vec<Route<'a>>,
}

/// What the router does with the logs of one container.
struct Route<'a> {
    tag: String,
    include_pattern: Option<&'a str>,
    exclude_pattern: Option<&'a str>,
    /// The output plugin. Without one, the user's own file decides where the records go.
    plugin: Option<&'a str>,
    options: Vec<(&'a str, String)>,
}

impl<'a> Route<'a> {
    /// Returns `None` for a container that does not log through the router.
    fn new(task: &'a TaskDefinition, container: &'a ContainerDefinition, router: Router) -> Option<Route<'a>> {
        let logs = container.routed_logs()?;
        let mut plugin = None;
        let mut options = Vec::new();
        for (key, value) in logs.output_options() {
            if key.eq_ignore_ascii_case(router.plugin_key()) {
                plugin.get_or_insert(value.as_str());
            } else {
                options.push((key.as_str(), value.clone()));
            }
        }
        // A secret's value is not written to the file. The router reads it from its own environment.
        for (owner, key, variable, _) in task.router_secrets() {
            if owner.name == container.name {
                let reference = match router {
                    Router::Fluentbit => format!("${{{variable}}}"),
                    Router::Fluentd => format!("\"#{{ENV['{variable}']}}\""),
                };
                options.push((key.as_str(), reference));
            }
        }
        Some(Route {
            tag: tag_prefix(container),
            include_pattern: logs.options.get(LogConfiguration::INCLUDE).map(String::as_str),
            exclude_pattern: logs.options.get(LogConfiguration::EXCLUDE).map(String::as_str),
            plugin,
            options,
        })
    }
}

impl<'a> RouterConfig<'a> {
    fn new(
        router: &'a Container,
        firelens: &Firelens,
        include: Option<&'a str>,
        cluster: &Cluster,
    ) -> RouterConfig<'a> {
        let task = &router.assignment.task;
        let definition = router.definition();
        let memory = [definition.memory_reservation, definition.memory].into_iter().flatten();
        let metadata = if firelens.adds_metadata {
            vec![
                ("ecs_cluster", cluster.name.to_string()),
                ("ecs_task_arn", cluster.task(&router.assignment.run)),
                ("ecs_task_definition", format!("{}:{}", task.family, router.assignment.revision())),
            ]
        } else {
            Vec::new()
        };
        RouterConfig {
            listen: match task.network_mode {
                NetworkMode::Bridge => Some("0.0.0.0"),
                NetworkMode::Awsvpc => Some("127.0.0.1"),
                NetworkMode::Host | NetworkMode::None => None,
            },
            buffer_mb: memory.map(|memory| memory.0 / 2).find(|half| *half > 0).unwrap_or(DEFAULT_BUFFER_MB),
            metadata,
            include,
            routes: task
                .containers
                .iter()
                .filter_map(|container| Route::new(task, container, firelens.router))
                .collect(),
        }
    }

    fn to_fluent_bit(&self) -> String {
        let section = |kind: &str, body: String| format!("[{kind}]\n{body}\n");
        let socket = format!("{SOCKET_DIR}/{SOCKET}");
        let limit = format!("{}MB", self.buffer_mb);
        let mut text = section(
            "INPUT",
            lines(&[("Name", "forward"), ("unix_path", socket.as_str()), ("Mem_Buf_Limit", limit.as_str())]),
        );
        if let Some(address) = self.listen {
            text += &section("INPUT", lines(&[("Name", "forward"), ("Listen", address), ("Port", &PORT.to_string())]));
            let health = [("Name", "tcp"), ("Tag", HEALTH_TAG), ("Listen", "127.0.0.1"), ("Port", HEALTH_PORT)];
            text += &section("INPUT", lines(&health));
        }
        for route in &self.routes {
            let tags = format!("{}*", route.tag);
            for (rule, pattern) in [("Regex", route.include_pattern), ("Exclude", route.exclude_pattern)] {
                let Some(pattern) = pattern else { continue };
                text +=
                    &section("FILTER", lines(&[("Name", "grep"), ("Match", &tags), (rule, &format!("log {pattern}"))]));
            }
        }
        if !self.metadata.is_empty() {
            let records: Vec<_> =
                self.metadata.iter().map(|(key, value)| ("Record", format!("{key} {value}"))).collect();
            text += &section("FILTER", lines(&[("Name", "record_modifier"), ("Match", "*")]) + &lines(&records));
        }
        if let Some(path) = self.include {
            text += &format!("@INCLUDE {path}\n\n");
        }
        text += &section("OUTPUT", lines(&[("Name", "null"), ("Match", HEALTH_TAG)]));
        for route in &self.routes {
            if let Some(plugin) = route.plugin {
                let tags = format!("{}*", route.tag);
                text += &section("OUTPUT", lines(&[("Name", plugin), ("Match", &tags)]) + &lines(&route.options));
            }
        }
        text
    }

    fn to_fluentd(&self) -> String {
        let block = |kind: &str, body: String| format!("<{kind}>\n{body}</{kind}>\n");
        let tagged_block = |kind: &str, tag: &str, body: String| format!("<{kind} {tag}**>\n{body}</{kind}>\n");
        let mut text = block("source", lines(&[("@type", "unix"), ("path", &format!("{SOCKET_DIR}/{SOCKET}"))]));
        if let Some(address) = self.listen {
            text += &block("source", lines(&[("@type", "forward"), ("bind", address), ("port", &PORT.to_string())]));
        }
        for route in &self.routes {
            for (rule, pattern) in [("regexp", route.include_pattern), ("exclude", route.exclude_pattern)] {
                let Some(pattern) = pattern else { continue };
                let rule = block(rule, lines(&[("key", "log"), ("pattern", pattern)]));
                text += &tagged_block("filter", &route.tag, lines(&[("@type", "grep")]) + &rule);
            }
        }
        if !self.metadata.is_empty() {
            let record = block("record", lines(&self.metadata));
            text += &tagged_block("filter", "", lines(&[("@type", "record_transformer")]) + &record);
        }
        if let Some(path) = self.include {
            text += &format!("@include {path}\n");
        }
        for route in &self.routes {
            if let Some(plugin) = route.plugin {
                text += &tagged_block("match", &route.tag, lines(&[("@type", plugin)]) + &lines(&route.options));
            }
        }
        text
    }
}

/// Writes one indented `key value` line for each pair. A blank value is skipped, because Fluent Bit rejects a key
/// without a value.
fn lines<V: AsRef<str>>(pairs: &[(&str, V)]) -> String {
    let mut text = String::new();
    for (key, value) in pairs {
        let value = value.as_ref();
        if !value.trim().is_empty() {
            text += &format!("    {key} {value}\n");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use expect_test::expect_file;
    use serde_json::{Value, json};

    use super::*;
    use crate::adapters::docker::testing::container;
    use crate::ports::secrets::ResolvedSecrets;

    fn files_of(router: &Container) -> Vec<File> {
        files(router, router.definition().firelens.as_ref().unwrap(), &Cluster::default())
    }

    fn config_of(router: &Container) -> String {
        String::from_utf8(files_of(router).remove(0).content).unwrap()
    }

    /// A router for two containers: one with an output, filters and a secret, and one that names no output.
    fn busy_router(kind: &str, plugin_key: &str) -> Container {
        let include = json!({"config-file-type": "file", "config-file-value": "/extra.conf"});
        let logs = json!({
            "logDriver": "awsfirelens",
            "options": {
                plugin_key: "http",
                "host": "logs.test",
                "blank": " ",
                "include-pattern": "^E",
                "exclude-pattern": "ping",
            },
            "secretOptions": [{"name": "password", "valueFrom": "password"}],
        });
        let containers = [
            json!({"firelensConfiguration": {"type": kind, "options": include}}),
            json!({"logConfiguration": logs}),
            json!({"logConfiguration": {"logDriver": "awsfirelens"}}),
        ];
        container(json!({}), &containers)
    }

    #[test]
    fn each_router_gets_its_golden_configuration() {
        expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/docker/fluent-bit.conf")]
            .assert_eq(&config_of(&busy_router("fluentbit", "Name")));
        expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/docker/fluentd.conf")]
            .assert_eq(&config_of(&busy_router("fluentd", "@type")));
    }

    #[test]
    fn the_router_listens_on_tcp_only_inside_a_network_of_the_tasks_own() {
        for (mode, address) in
            [("bridge", Some("0.0.0.0")), ("awsvpc", Some("127.0.0.1")), ("host", None), ("none", None)]
        {
            for (kind, key) in [("fluentbit", "Listen "), ("fluentd", "bind ")] {
                let router = json!({"firelensConfiguration": {"type": kind}});
                let config = config_of(&container(json!({"networkMode": mode}), &[router]));
                assert_eq!(config.lines().find_map(|line| line.trim().strip_prefix(key)), address, "{mode} {kind}");
            }
        }
    }

    #[test]
    fn fluent_bit_buffers_up_to_half_of_its_memory() {
        let cases = [(Value::Null, Value::Null, 25), (json!(200), Value::Null, 100), (json!(200), json!(80), 40)];
        for (memory, reservation, limit) in cases {
            let router = json!({
                "firelensConfiguration": {"type": "fluentbit"},
                "memory": memory,
                "memoryReservation": reservation,
            });
            let config = config_of(&container(json!({}), &[router]));
            assert!(config.contains(&format!("Mem_Buf_Limit {limit}MB\n")), "{config}");
        }
    }

    #[test]
    fn a_fetched_file_is_mounted_and_included_and_metadata_can_be_turned_off() {
        let options = json!({
            "config-file-type": "s3",
            "config-file-value": "arn:aws:s3:::shop/extra.conf",
            "enable-ecs-log-metadata": "false",
        });
        for (kind, path) in [("fluentbit", "/fluent-bit/etc/external.conf"), ("fluentd", "/fluentd/etc/external.conf")]
        {
            let mut router =
                container(json!({}), &[json!({"firelensConfiguration": {"type": kind, "options": options}})]);
            router.resolved = Arc::new(ResolvedSecrets { router_file: Some(b"extra".to_vec()), ..Default::default() });
            let fetched = files_of(&router).remove(1);
            assert_eq!((fetched.target, &fetched.content[..]), (path, &b"extra"[..]));
            let config = config_of(&router).to_lowercase();
            assert!(config.contains(&format!("@include {path}\n")) && !config.contains("ecs_cluster"), "{config}");
        }
    }
}
