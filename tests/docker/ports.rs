//! Which addresses of the host a task's ports are on.

use crate::kit::*;

tests![a_picked_port_is_on_loopback_and_a_stated_one_everywhere, publish_gives_a_bridge_task_its_addresses];

fn mapping(mapping: Value) -> Value {
    runs(sh("main", IDLE).with(json!({"portMappings": [mapping]}))).with(json!({"rollout": {"settle": 0}}))
}

/// The host addresses on which Docker publishes the task's port 80.
fn addresses(host: &Host, name: &str) -> Vec<String> {
    let bindings = docker::inspect(&runtime_id(&host.ready(name)))["NetworkSettings"]["Ports"]["80/tcp"].take();
    bindings.as_array().unwrap().iter().map(|binding| text(&binding["HostIp"]).to_owned()).collect()
}

fn a_picked_port_is_on_loopback_and_a_stated_one_everywhere() {
    let (mut host, port) = (Host::started(), http::free_port());
    let picked = mapping(json!({"containerPort": 80}));
    host.apply(&json!({"services": {"redis": picked, "web": mapping(json!({"containerPort": 80, "hostPort": port}))}}));
    host.run_detached("once", &picked["task"]);
    assert_eq!([addresses(&host, "redis"), addresses(&host, "once")], [["127.0.0.1"]; 2]);
    assert_eq!(addresses(&host, "web")[0], "0.0.0.0");
    let shown = host.ok(&["ps", "redis", "web"]).stdout;
    assert!(shown.contains(" 127.0.0.1:") && shown.contains(&format!(" 0.0.0.0:{port}->80/tcp")), "{shown}");

    host = host.configured("[ports]\naddress = \"127.0.0.9\"");
    host.ok(&["restart", "redis"]);
    assert_eq!(addresses(&host, "redis"), ["127.0.0.9"]);
}

fn publish_gives_a_bridge_task_its_addresses() {
    let (host, port) = (Host::started(), http::free_port());
    let on =
        |address: &str| mapping(json!({"containerPort": 80})).with(json!({"publish": format!("{address}{port}:80")}));
    host.apply(&json!({"services": {"one": on("127.0.0.2:"), "two": on("127.0.0.3:")}}));
    assert_eq!([addresses(&host, "one"), addresses(&host, "two")], [["127.0.0.2"], ["127.0.0.3"]]);
    host.try_apply(&json!({"services": {"three": on("")}}), &[]).exits(2).says("is also mapped by one");
}
