//! The stacks directory, and the layers of the configuration.

use std::fs;

use crate::kit::*;

tests![the_directory_is_applied_at_start_and_by_reload, flags_outrank_the_environment_which_outranks_the_file];

fn the_directory_is_applied_at_start_and_by_reload() {
    let host = Host::new();
    host.write("stacks/base.json", json!({"daemons": {"logs": {"task": "logs.json"}}}));
    host.write("stacks/logs.json", task([sh("main", IDLE)]));
    host.write("stacks/.base.json.swp", "{");
    let mut host = host.configured("[stacks]\ndir = \"stacks\"\n");
    host.ready("logs");

    host.write("stacks/shop/longshore.json", json!({"services": {"web": idle(), "idle": idle()}}));
    host.write("stacks/bad.yaml", "servises: {}");
    host.call(&["reload"]).exits(2).says("bad.yaml, line 1: servises: unknown field");
    host.start();
    assert!(
        host.log().contains("the stacks directory is not applied")
            && host.rows("web").is_empty()
            && host.row("logs")["ready"] == true
    );
    fs::remove_file(host.path("stacks/bad.yaml")).unwrap();
    assert_eq!(host.ok(&["reload"]).stdout, "daemon logs unchanged\nservice idle created\nservice web created\n");
    assert_eq!(host.running().len(), 3);

    host.ok(&["stop", "idle"]);
    host.apply(&json!({"services": {"other": idle()}}));
    let before = host.running();
    host.start();
    assert_eq!(host.status()["workloads"][1]["state"], "stopped");
    fs::remove_dir_all(host.path("stacks/shop")).unwrap();
    assert!(host.ok(&["reload"]).stdout.contains("service web is no longer in its stack; --prune removes it"));
    assert_eq!(host.running(), before);
    assert_eq!(
        host.ok(&["reload", "--prune"]).stdout,
        "daemon logs unchanged\nservice idle pruned\nservice web pruned\n"
    );
    assert_eq!((host.running().len(), &host.row("other")["ready"]), (2, &json!(true)));
}

fn flags_outrank_the_environment_which_outranks_the_file() {
    let mut host = Host::new();
    host.write("other.toml", "[capacity]\ncpu = 100\nmemory = \"100MiB\"\n[gpus]\ndevices = [\"a\"]\n");
    let layers = [
        ("LONGSHORE_CONFIG", "other.toml"),
        ("LONGSHORE_CAPACITY_MEMORY", "200MiB"),
        ("LONGSHORE_GPUS_DEVICES", r#"["a", "b"]"#),
    ];
    host.environment.extend(layers.map(|(name, value)| (name, value.to_owned())));
    let _agent = host.spawn(&["agent", "--set", "capacity.memory=300MiB"]);
    until("it answers", || host.call(&["status"]).code == Some(0));
    assert_eq!(host.status()["capacity"], json!({"cpu": 100, "memory": 300, "gpus": 2}));

    host.call(&["doctor", "--set", "capacity.memory=300"]).exits(2).says("--set: capacity.memory: 300 has no unit");
    host.environment.insert("LONGSHORE_IMAGES_PUL", "never".to_owned());
    host.call(&["agent"]).exits(2).says("LONGSHORE_IMAGES_PUL: images.pul: unknown field; did you mean \"pull\"?");
}
