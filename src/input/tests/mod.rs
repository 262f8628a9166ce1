//! Tests of the readers and of the rules, through whole files as users write them.

mod ingress;
mod properties;
mod published;
mod shapes;

use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::spec::{Cpu, Memory, RestartPolicy};

const EVERY_FIELD: &str = include_str!("../../../tests/fixtures/every-field.json");
const TASK: &str = r#"{
  "family": "web",
  "containerDefinitions": [
    {
      "name": "app",
      "image": "shop:1.4",
      "memory": 512,
      "portMappings": [{"containerPort": 80, "protocol": "tcp"}],
      "environment": [{"name": "VERSION", "value": "1.10"}]
    }
  ]
}"#;

/// Creates a temporary folder with these files.
fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(dir.path().join(name), content).unwrap();
    }
    dir
}

/// Saves `content` under `name`, and reads it as a task definition.
fn read_task(name: &str, content: &[u8]) -> Result<Read<TaskDefinition>, Problems> {
    task(&folder(&[(name, content)]).path().join(name))
}

/// Returns the error message for an invalid file, without the path of its folder. The folder also has `TASK` as
/// `web.json`.
fn problems(name: &str, content: &str) -> String {
    let dir = folder(&[(name, content.as_bytes()), ("web.json", TASK.as_bytes())]);
    let found = definition(&dir.path().join(name)).expect_err(content);
    found.to_string().replace(&format!("{}/", dir.path().display()), "")
}

/// Returns a task whose containers each have a name, an image and the given fields.
fn with_containers(containers: &[Value]) -> String {
    let container = |(index, fields): (usize, &Value)| {
        let mut container = json!({"name": format!("c{index}"), "image": "shop"});
        container.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        container
    };
    json!({"containerDefinitions": containers.iter().enumerate().map(container).collect::<Value>()}).to_string()
}

#[test]
fn a_file_as_people_save_it_reads_like_the_clean_one() {
    let clean = read_task("web.json", TASK.as_bytes()).unwrap().value;
    let utf16: Vec<u8> = format!("\u{FEFF}{TASK}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let yaml = "family: web\ncontainerDefinitions:\n- name: app\n  image: shop:1.4\n  memory: 512MiB\n  \
        portMappings: [{containerPort: 80}]\n  environment: [{name: VERSION, value: 1.10}]\n";
    let variants = [
        format!("\u{FEFF}{TASK}"),
        TASK.replace('\n', "\r\n"),
        TASK.replace("512", "\"512\"").replace("80", "\" 80\""),
        TASK.replace("\"tcp\"", "\"TCP\"").replace("containerDefinitions", "ContainerDefinitions"),
        TASK.replace("\"memory\"", "\"links\": null, \"secrets\": [], \"privileged\": false, \"cpu\": 0, \"memory\""),
        TASK.replace("\"1.10\"}]", "\"1.10\"},], // a comment"),
        yaml.to_owned(),
    ];
    for variant in variants.iter().map(String::as_bytes).chain([utf16.as_slice()]) {
        assert_eq!(read_task("web", variant).unwrap().value, clean, "{}", String::from_utf8_lossy(variant));
    }
}

#[test]
fn every_problem_is_reported_with_its_file_line_field_and_fix() {
    let broken = TASK.replace("\"memory\": 512", "\"memroy\": 512").replace("80", "80000");
    let expected = "\
        bad.json, line 8: containerDefinitions[0].portMappings[0].containerPort: \"80000\" does not fit here; \
        write a whole number from 0 to 65535\n\
        bad.json, line 7: containerDefinitions[0].memroy: unknown field; did you mean \"memory\"?";
    assert_eq!(problems("bad.json", &broken), expected);
    let expected = "bad.json, line 8: this is not valid JSON: a comma is missing; add one after the value on line 7";
    assert_eq!(problems("bad.json", &TASK.replace("512,", "512")), expected);
}

#[test]
fn a_task_that_could_never_run_is_refused() {
    let after = |name, condition| json!({"dependsOn": [{"containerName": name, "condition": condition}]});
    let port = json!({"portMappings": [{"containerPort": 80, "hostPort": 8080}]});
    let cases = [
        (vec![after("c1", "START"), after("c0", "START")], "cycle (c0 -> c1 -> c0)"),
        (vec![after("c0", "START")], "cycle (c0 -> c0)"),
        (vec![after("d1", "START"), json!({})], "there is no container named d1"),
        (vec![after("c1", "HEALTHY"), json!({})], "c1 has no healthCheck"),
        (vec![after("c1", "SUCCESS"), json!({})], "set \"essential\": false"),
        (vec![port.clone(), port], "host port 8080/tcp is also mapped by container c0"),
        (vec![json!({"essential": false})], "no container is essential"),
        (vec![json!({}), json!({"name": "c0"})], "the name c0 is used twice"),
        (vec![json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/d"}]})], "no volume named data"),
        (vec![json!({"memory": 64, "memoryReservation": 65})], "above the memory limit"),
        (vec![json!({"dockerLabels": {"longshore.host": "x"}})], "the agent's own"),
        (vec![json!({"healthCheck": {"command": ["CMD"]}})], "write [\"CMD\""),
        (vec![json!({"command": "sleep 1"})], "command: write a list"),
        (vec![json!({"image": null})], "image: this field is required"),
        (vec![json!({"ulimits": [{"name": "nofile"}]})], "softLimit: this field is required"),
        (vec![json!({"links": ["c1"]}), after("c0", "START")], "cycle (c0 -> c1 -> c0)"),
        (vec![json!({"links": ["db:store"]})], "links[0]: there is no container named db"),
        (vec![json!({"volumesFrom": [{"sourceContainer": "db"}]})], "there is no container named db"),
        (vec![json!({"linuxParameters": {"capabilities": {"add": ["NET_ADMN"]}}})], "did you mean \"NET_ADMIN\"?"),
        (vec![json!({"portMappings": [{"containerPortRange": "9-8"}]})], "with the lower port first"),
        (vec![json!({"logConfiguration": {"logDriver": "awsfirelens"}})], "needs another container as its router"),
        (vec![json!({"extraHosts": [{"hostname": "a\n1.1.1.1 b", "ipAddress": "::1"}]})], "is not a host name"),
        (vec![json!({"secretFiles": [{"name": "../a", "valueFrom": "a"}]})], "write it without a folder"),
        (vec![json!({"name": "longshore-pause"})], "the agent's own"),
        (vec![], "list between 1 and 100 containers"),
    ];
    for (containers, expected) in cases {
        let found = problems("bad.json", &with_containers(&containers));
        assert!(found.starts_with("bad.json, line 1: containerDefinitions") && found.contains(expected), "{found}");
    }
}

#[test]
fn a_field_that_only_aws_reads_is_noted() {
    let read =
        read_task("web.json", TASK.replace("\"family\"", "\"executionRoleArn\": \"arn\", \"family\"").as_bytes());
    assert!(matches!(&read.unwrap().notes[..], [note] if note.kind == NoteKind::AwsOnly
            && note.about.field == "executionRoleArn" && note.about.line == Some(2)));
}

#[test]
fn every_field_that_is_given_is_honoured_or_noted() {
    let read = read_task("t.json", EVERY_FIELD.as_bytes()).unwrap();
    let task: Value = serde_json::from_str(EVERY_FIELD).unwrap();
    let mut objects = vec![(String::new(), &task)];
    for (index, container) in task["containerDefinitions"].as_array().unwrap().iter().enumerate() {
        objects.push((format!("containerDefinitions[{index}]."), container));
    }
    for (prefix, object) in objects {
        for key in object.as_object().unwrap().keys() {
            let path = format!("{prefix}{key}");
            let is_noted = read.notes.iter().any(|note| note.kind != NoteKind::Warning && note.about.field == path);
            assert!(is_noted || read.honoured.contains(key), "{path}");
        }
    }
    assert!(!read.honoured.contains("taskRoleArn"));
}

#[test]
fn a_stacks_directory_gives_its_stacks_and_skips_everything_else() {
    let service = |name: &str| format!("services: {{{name}: {{task: {TASK}}}}}");
    let dir = folder(&[
        ("shop.yaml", service("a").as_bytes()),
        ("web.json", TASK.as_bytes()),
        (".old.yaml", b"{"),
        ("README", b"{"),
    ]);
    std::fs::create_dir(dir.path().join("empty")).unwrap();
    std::fs::create_dir(dir.path().join("blog")).unwrap();
    std::fs::write(dir.path().join("blog/longshore.yml"), service("b")).unwrap();
    let names: Vec<_> = stacks_in(dir.path()).unwrap().iter().map(|read| read.value.name.to_string()).collect();
    assert_eq!(names, ["blog", "shop"]);

    std::fs::write(dir.path().join("bad.yaml"), "services: 1").unwrap();
    assert!(stacks_in(dir.path()).unwrap_err().to_string().contains("bad.yaml, line 1: services"));
}

#[test]
fn a_stack_that_could_never_run_is_refused() {
    let port = "{task: {containerDefinitions: [{name: a, image: a, portMappings: [{containerPort: 1, hostPort: 1}]}]}";
    let cases = [
        (
            "daemons:\n  a: {task: web.json, after: b}\n  b: {task: web.json, after: a}",
            "line 2: daemons.a.after: the order",
        ),
        ("daemons:\n  a: {task: web.json}\nservices:\n  a: {task: web.json}", "line 4: services.a: a is defined twice"),
        ("daemons:\n  a: {task: absent.json}", "line 2: daemons.a.task: there is no file"),
        ("daemons:\n  a: {task: web.json, restart: sometimes}", "use one of always, on-failure, never"),
        (
            "daemons:\n  a: {task: web.json, publish: ['81:80', '127.0.0.1:81:82']}",
            "daemons.a.publish: host port 127.0.0.1:81/tcp is published twice",
        ),
        ("volumes:\n  v: {driver: a, size: 20}", "line 2: volumes.v.size: \"20\" is not a size"),
        ("volumes:\n  v: {driver: a, secrets: {key: ../x}}", "volumes.v.secrets.key: this does not name a secret"),
        ("services:\n  a: {task: web.json, volumes: {data: v}}", "services.a.volumes.data: the task has no volume"),
        (
            "daemons:\n  a: {task: web.json, csi: node}\n  b: {task: web.json, csi: {plugin: a}}",
            "already the node of plugin a",
        ),
        ("services:\n  a: {task: web.json, count: -1}", "services.a.count"),
        ("name: a\nservice:\n  a: {task: web.json}", "did you mean \"services\"?"),
        (
            &format!("services:\n  a: {port}}}\n  b: {port}}}"),
            "line 3: services.b.task: host port 1/tcp is also mapped by a",
        ),
        (&format!("services:\n  a: {port}, count: 2}}"), "replicas cannot share host port 1/tcp"),
    ];
    for (stack, expected) in cases {
        let found = problems("stack.yaml", stack);
        assert!(found.starts_with("stack.yaml, line ") && found.contains(expected), "{found}");
    }
}

#[test]
fn a_stack_has_the_defaults_that_the_manual_gives() {
    let yaml = b"daemons:\n  logs: {task: web.json}\nservices:\n  web: {task: web.json}\n";
    let dir = folder(&[("longshore.yaml", yaml), ("web.json", TASK.as_bytes())]);
    let stack = stack(dir.path()).unwrap().value;
    let daemon = &stack.daemons["logs"];
    let restart = daemon.restart;
    assert_eq!(Some(stack.name.as_str()), dir.path().file_name().unwrap().to_str().unwrap().strip_prefix('.'));
    assert_eq!((daemon.required, stack.services["web"].count), (true, 1));
    assert_eq!((restart.policy, restart.max_attempts), (RestartPolicy::Always, None));
    assert_eq!([restart.delay, restart.max_delay], [1, 60].map(Duration::from_secs));
}

#[test]
fn a_change_to_a_mounted_file_changes_the_definition() {
    let definition =
        TASK.replace("\"family\"", r#""volumes": [{"name": "c", "host": {"sourcePath": "c.conf"}}], "family""#);
    assert!(problems("t.json", &definition).contains("volumes[0].host.sourcePath: cannot use \"c.conf\""));
    let dir = folder(&[("t.json", definition.as_bytes()), ("c.conf", b"one")]);
    let before = task(&dir.path().join("t.json")).unwrap().value;
    std::fs::write(dir.path().join("c.conf"), "two").unwrap();
    assert_ne!(task(&dir.path().join("t.json")).unwrap().value, before);
}

#[test]
fn an_ipv6_address_in_a_setting_is_no_list() {
    let config = setting("--set", "ingress", "http", "[::1]:8080", Default::default()).unwrap();
    assert_eq!(config.ingress.http.to_string(), "[::1]:8080");
}

#[test]
fn the_config_rejects_unknown_keys_and_amounts_without_units() {
    let read = |toml: &str| config(&folder(&[("c.toml", toml.as_bytes())]).path().join("c.toml"), Config::default());
    let capacity = Config { cpu: Some(Cpu(2048)), memory: Some(Memory(256)), ..Config::default() };
    assert_eq!(read("\u{FEFF}[capacity]\r\nmemory = \"256MiB\"\r\ncpu = 2048\r\n").unwrap(), capacity);
    assert_eq!(read("").unwrap(), Config::default());
    for bare in ["[capacity]\nmemory = 4", "[cni]\ntimeout = 30", "[images]\nmin_free = \"2\""] {
        assert!(read(bare).unwrap_err().to_string().contains("has no unit"), "{bare}");
    }
    assert!(read("[capacity]\nmemroy = 1").unwrap_err().to_string().contains("did you mean \"memory\"?"));
}
