//! The configuration of a task's log router, at the paths and with the tags that FireLens uses.

use std::fmt::Write;

use crate::ports::runtime::Container;
use crate::spec::{Cluster, ContainerDefinition, Firelens, LogConfiguration, NetworkMode, Router, RouterFile};

pub const SOCKET_DIR: &str = "/var/run";
pub const SOCKET: &str = "fluent.sock";
pub const PORT: u16 = 24_224;
/// Health checks of Fluent Bit send to this port.
const HEALTH_PORT: &str = "8877";
const HEALTH_TAG: &str = "firelens-healthcheck";
/// For a router that states no memory.
const BUFFER_MB: u32 = 25;

pub struct File {
    /// On the host.
    pub name: &'static str,
    pub target: &'static str,
    pub content: Vec<u8>,
}

/// What the tag of a container's lines starts with.
pub fn tag(container: &ContainerDefinition) -> String {
    format!("{}-firelens", container.name)
}

pub fn files(router: &Container, firelens: &Firelens, cluster: &Cluster) -> Vec<File> {
    let (main, fetched) = match firelens.router {
        Router::Fluentbit => ("/fluent-bit/etc/fluent-bit.conf", "/fluent-bit/etc/external.conf"),
        Router::Fluentd => ("/fluentd/etc/fluent.conf", "/fluentd/etc/external.conf"),
    };
    let include =
        firelens.include.as_ref().map(|file| if let RouterFile::Inside(path) = file { path } else { fetched });
    let plan = Plan::of(router, firelens, include, cluster);
    let content = if firelens.router == Router::Fluentbit { plan.fluent_bit() } else { plan.fluentd() }.into_bytes();
    let fetched =
        router.resolved.router_file.clone().map(|content| File { name: "external.conf", target: fetched, content });
    [File { name: "router.conf", target: main, content }].into_iter().chain(fetched).collect()
}

type Pairs = Vec<(String, String)>;

/// What the router is to do, in neither's syntax.
struct Plan<'a> {
    /// The address of its TCP input, if it has one.
    listen: Option<&'static str>,
    /// How much Fluent Bit holds for a destination that is down, before it stops reading the socket.
    buffer_mb: u32,
    metadata: Pairs,
    include: Option<&'a str>,
    routes: Vec<Route<'a>>,
}

struct Route<'a> {
    tag: String,
    keep: Option<&'a String>,
    drop: Option<&'a String>,
    /// Without one, the included file decides where the lines go.
    plugin: Option<&'a String>,
    options: Pairs,
}

impl<'a> Plan<'a> {
    fn of(router: &'a Container, firelens: &Firelens, include: Option<&'a str>, cluster: &Cluster) -> Plan<'a> {
        let (assignment, definition) = (&router.assignment, router.definition());
        let (task, secrets) = (&assignment.task, assignment.task.router_secrets());
        let memory = [definition.memory_reservation, definition.memory].into_iter().flatten();
        let route = |container: &'a ContainerDefinition| {
            let logs = container.routed_logs()?;
            let (plugin, plain): (Vec<_>, Vec<_>) =
                logs.output_options().partition(|(key, _)| key.eq_ignore_ascii_case(firelens.router.plugin_key()));
            let secret =
                secrets.iter().filter(|(owner, ..)| owner.name == container.name).map(|(_, key, variable, _)| {
                    match firelens.router {
                        Router::Fluentbit => ((*key).clone(), format!("${{{variable}}}")),
                        Router::Fluentd => ((*key).clone(), format!("\"#{{ENV['{variable}']}}\"")),
                    }
                });
            Some(Route {
                tag: tag(container),
                keep: logs.options.get(LogConfiguration::INCLUDE),
                drop: logs.options.get(LogConfiguration::EXCLUDE),
                plugin: plugin.first().map(|(_, plugin)| *plugin),
                options: plain.into_iter().map(|(key, value)| (key.clone(), value.clone())).chain(secret).collect(),
            })
        };
        let metadata = [
            ("ecs_cluster", cluster.name.as_str()),
            ("ecs_task_arn", &cluster.task(&assignment.run)),
            ("ecs_task_definition", &format!("{}:{}", task.family, task.revision)),
        ];
        Plan {
            listen: match task.network_mode {
                NetworkMode::Bridge => Some("0.0.0.0"),
                NetworkMode::Awsvpc => Some("127.0.0.1"),
                NetworkMode::Host | NetworkMode::None => None,
            },
            buffer_mb: memory.map(|memory| memory.0 / 2).find(|half| *half > 0).unwrap_or(BUFFER_MB),
            metadata: pairs(metadata).into_iter().filter(|_| firelens.adds_metadata).collect(),
            routes: task.containers.iter().filter_map(route).collect(),
            include,
        }
    }

    fn fluent_bit(&self) -> String {
        let section =
            |kind: &str, head: Pairs, rest: &[(String, String)]| format!("[{kind}]\n{}{}\n", lines(&head), lines(rest));
        let (socket, limit) = (format!("{SOCKET_DIR}/{SOCKET}"), format!("{}MB", self.buffer_mb));
        let mut text =
            section("INPUT", pairs([("Name", "forward"), ("unix_path", &socket), ("Mem_Buf_Limit", &limit)]), &[]);
        if let Some(address) = self.listen {
            text +=
                &section("INPUT", pairs([("Name", "forward"), ("Listen", address), ("Port", &PORT.to_string())]), &[]);
            text += &section(
                "INPUT",
                pairs([("Name", "tcp"), ("Tag", HEALTH_TAG), ("Listen", "127.0.0.1"), ("Port", HEALTH_PORT)]),
                &[],
            );
        }
        for Route { tag, keep, drop, .. } in &self.routes {
            for (rule, pattern) in
                [("Regex", keep), ("Exclude", drop)].into_iter().filter_map(|(rule, it)| Some((rule, (*it)?)))
            {
                text += &section(
                    "FILTER",
                    pairs([("Name", "grep"), ("Match", &format!("{tag}*")), (rule, &format!("log {pattern}"))]),
                    &[],
                );
            }
        }
        if !self.metadata.is_empty() {
            let records: Pairs =
                self.metadata.iter().map(|(key, value)| ("Record".to_owned(), format!("{key} {value}"))).collect();
            text += &section("FILTER", pairs([("Name", "record_modifier"), ("Match", "*")]), &records);
        }
        text.extend(self.include.map(|path| format!("@INCLUDE {path}\n\n")));
        text += &section("OUTPUT", pairs([("Name", "null"), ("Match", HEALTH_TAG)]), &[]);
        for Route { tag, plugin, options, .. } in &self.routes {
            text.extend(
                plugin
                    .map(|plugin| section("OUTPUT", pairs([("Name", plugin), ("Match", &format!("{tag}*"))]), options)),
            );
        }
        text
    }

    fn fluentd(&self) -> String {
        let block = |kind: &str, pattern: &str, body: String| {
            format!("<{}>\n{body}</{kind}>\n", format!("{kind} {pattern}").trim_end())
        };
        let plugin = |name: &str, options: &[(String, String)]| lines(&pairs([("@type", name)])) + &lines(options);
        let mut text = block("source", "", plugin("unix", &pairs([("path", &format!("{SOCKET_DIR}/{SOCKET}"))])));
        if let Some(address) = self.listen {
            text += &block("source", "", plugin("forward", &pairs([("bind", address), ("port", &PORT.to_string())])));
        }
        for Route { tag, keep, drop, .. } in &self.routes {
            for (rule, pattern) in
                [("regexp", keep), ("exclude", drop)].into_iter().filter_map(|(rule, it)| Some((rule, (*it)?)))
            {
                let rule = block(rule, "", lines(&pairs([("key", "log"), ("pattern", pattern)])));
                text += &block("filter", &format!("{tag}**"), plugin("grep", &[]) + &rule);
            }
        }
        if !self.metadata.is_empty() {
            text +=
                &block("filter", "**", plugin("record_transformer", &[]) + &block("record", "", lines(&self.metadata)));
        }
        text.extend(self.include.map(|path| format!("@include {path}\n")));
        for route in &self.routes {
            text.extend(
                route.plugin.map(|name| block("match", &format!("{}**", route.tag), plugin(name, &route.options))),
            );
        }
        text
    }
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Pairs {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// Fluent Bit refuses a key without a value.
fn lines(pairs: &[(String, String)]) -> String {
    pairs.iter().filter(|(_, value)| !value.trim().is_empty()).fold(String::new(), |mut text, (key, value)| {
        let _ = writeln!(text, "    {key} {value}");
        text
    })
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
            "options": {plugin_key: "http", "host": "logs.test", "blank": " ", "include-pattern": "^E", "exclude-pattern": "ping"},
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
            let router = json!({"firelensConfiguration": {"type": "fluentbit"}, "memory": memory, "memoryReservation": reservation});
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
