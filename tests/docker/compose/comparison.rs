//! Starts one project with Compose and then with Longshore, and compares what Docker shows of the two.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Project, Site, follow_advice};
use crate::kit::*;

tests![docker_shows_the_same_of_both];

const PROJECT: &str = r#"
x-base: &base {image: IMAGE, command: sleep 999, init: true}
services:
  plain: {<<: *base}
  process:
    <<: *base
    entrypoint: [sh, -c]
    command: ["sleep 999 # $$HOME ${FROM_ENV}"]
    environment: [A=a b, FROM_ENV, UNSET]
    env_file: more.env
    labels: {a.b: "${MISSING:-c}"}
    user: "12:34"
    group_add: [56]
    working_dir: /tmp
    hostname: own
    domainname: example.test
    container_name: ${COMPOSE_PROJECT_NAME}-named
    stop_signal: SIGINT
    stop_grace_period: 0m2s
    stdin_open: true
    tty: true
    read_only: true
    cap_add: [CAP_NET_ADMIN]
    cap_drop: [CAP_MKNOD]
    security_opt: ["no-new-privileges:true"]
    sysctls: [net.core.somaxconn=99]
    ulimits: {nproc: 999, nofile: {soft: 98, hard: 99}}
    devices: ["/dev/null:/dev/other:r"]
    logging: {driver: local, options: {max-size: 1m}}
    healthcheck: {test: "true", interval: 1.5s, timeout: 2s, retries: 4, start_period: 1m}
  limits:
    <<: *base
    entrypoint: []
    cpu_shares: 73
    cpuset: "0"
    shm_size: 10000k
    oom_score_adj: 5
    network_mode: none
    deploy: {resources: {limits: {cpus: "0.5", memory: 64M, pids: 99}, reservations: {memory: 16m}}}
  mounts:
    <<: *base
    volumes:
      - named.data:/named
      - {type: volume, source: named.data, target: /again, read_only: true, volume: {nocopy: true}}
      - /anonymous
      - ./made:/made:ro
      - {type: bind, source: ., target: /long}
    tmpfs: [/run/a, "/run/b:size=1m"]
    secrets: [file, {source: file, target: renamed}]
    configs: [{source: file, target: /etc/config}]
    network_mode: bridge
  networks:
    <<: *base
    ports: ["127.0.0.1::80", "127.0.0.1::81-82/udp", {target: 83, host_ip: 127.0.0.1}, "127.0.0.1:41000-41999:84"]
    expose: [90, 91/udp]
    extra_hosts: ["a:10.0.0.1", "b=host-gateway"]
    dns: 127.0.0.9
    dns_search: example.test
    dns_opt: [use-vc]
    networks:
      default: {aliases: [other]}
      back: {ipv4_address: 10.213.7.9, priority: 5}
  host: {<<: *base, network_mode: host, pid: host, ipc: host}
networks:
  back: {internal: true, labels: [a=b], ipam: {config: [{subnet: 10.213.7.0/24, gateway: 10.213.7.3}]}}
volumes: {named.data: {labels: {a: b}}}
secrets: {file: {file: more.env}}
configs: {file: {file: more.env}}
"#;
const SERVICES: [&str; 6] = ["plain", "process", "limits", "mounts", "networks", "host"];

/// Where the two differ on purpose, as `docs/compose.md` says. Mounts are compared by their outcome.
fn is_chosen(path: &str) -> bool {
    let labels = ["com.docker.compose.", "com.amazonaws.ecs.", "longshore."];
    let settings = [
        "HostConfig.RestartPolicy",
        "Config.Attach",
        "Config.Image",
        "Config.Volumes",
        "HostConfig.Binds",
        "HostConfig.Mounts",
    ];
    settings.iter().any(|start| path.starts_with(start))
        || labels.iter().any(|start| path.starts_with(&format!("Config.Labels.{start}")))
}

/// Docker treats what is absent, empty, zero or false alike.
fn flatten(path: String, value: &Value, leaves: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) if fields.is_empty() && path.contains("ExposedPorts.") => {
            drop(leaves.insert(path, "{}".into()))
        }
        Value::Object(fields) => fields.iter().for_each(|(key, it)| flatten(format!("{path}.{key}"), it, leaves)),
        Value::Array(items) if !items.is_empty() && !path.ends_with("Cmd") => {
            let sorted: BTreeSet<_> = items.iter().map(|item| item.to_string().replace("CAP_", "")).collect();
            leaves.insert(path, format!("{sorted:?}"));
        }
        _ if [json!(null), json!(false), json!(0), json!(""), json!([])].contains(value) || is_chosen(&path) => {}
        _ => drop(leaves.insert(path, value.to_string())),
    }
    leaves.retain(|path, _| !is_chosen(path));
}

fn seen(project: &Project) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for service in SERVICES {
        let (id, mut leaves) = (&project.running(service)[0], BTreeMap::new());
        let mut container = docker::inspect(id);
        // Compose leaves these to Docker's defaults, and Longshore states them.
        if service != "process" {
            container["Config"]["StopTimeout"].take();
            container["HostConfig"]["LogConfig"]["Config"].take();
        }
        flatten("Config".into(), &container["Config"], &mut leaves);
        flatten("HostConfig".into(), &container["HostConfig"], &mut leaves);
        for mount in container["Mounts"].as_array().unwrap() {
            leaves.insert(mount["Destination"].to_string(), json!([mount["Source"], mount["RW"]]).to_string());
        }
        for (name, endpoint) in container["NetworkSettings"]["Networks"].as_object().unwrap() {
            let aliases = endpoint["Aliases"].as_array().into_iter().flatten().map(text);
            let aliases: BTreeSet<_> = aliases.filter(|alias| !alias.starts_with(&id[..12])).collect();
            let network = docker::inspect(name);
            let is_stated = network["Internal"] == true;
            let settings =
                is_stated.then(|| json!([network["IPAM"]["Config"], network["Labels"]["a"], endpoint["IPAddress"]]));
            leaves.insert(format!("network {name}"), format!("{aliases:?} {settings:?}"));
        }
        leaves.insert("name".into(), if service == "process" { container["Name"].to_string() } else { String::new() });
        all.extend(leaves.iter().map(|(path, value)| format!("{service} {path} = {value}").replace(&id[..12], "ID")));
    }
    all
}

fn docker_shows_the_same_of_both() {
    let Site { host, project } = &Site::new(PROJECT);
    host.write("app/.env", "FROM_ENV='x $y'\n");
    host.write("app/more.env", "A=lost\nB=\"${FROM_ENV}\\tz\"\nUNSET=lost\n");
    project.compose(&["up", "--detach"]);
    let of_compose = seen(project);

    follow_advice(&host.call(&["apply", "app"]).exits(2).stderr);
    // Longshore is to make these itself.
    ["default", "back"]
        .iter()
        .for_each(|key| drop(docker::docker(&["network", "rm", &format!("{}_{key}", project.name)])));
    host.ok(&["apply", "app"]);
    let of_longshore = seen(project);
    assert!(of_compose.len() > 100, "{of_compose:#?}");
    let only = |one: &BTreeSet<_>, other| one.difference(other).cloned().collect::<Vec<_>>();
    let differences = [only(&of_compose, &of_longshore), only(&of_longshore, &of_compose)];
    assert!(differences.iter().all(Vec::is_empty), "only Compose's, and only Longshore's: {differences:#?}");
}
