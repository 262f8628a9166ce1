//! Data on the host has one writer: rollouts, renames, counts and one-offs, and the options of shared volumes.

use std::os::unix::net::UnixListener;

use crate::kit::*;

tests![
    a_lone_writer_stops_first_in_a_rollout_a_rollback_and_a_restart,
    a_renamed_writer_waits_for_the_old_one,
    a_second_writer_is_refused_until_the_service_opts_out,
    a_socket_or_a_device_is_not_data,
    a_shared_volume_cannot_be_pointed_at_another_disk,
];

fn service(name: &str, task: Value, more: Value) -> Value {
    json!({"services": {name: json!({"task": task, "rollout": {"settle": "1s"}}).with(more)}})
}

fn version(host: &Host, version: &str) -> Value {
    host.sharing([sh("main", SLOW_TO_STOP).with(json!({"environment": [{"name": "VERSION", "value": version}]}))])
}

fn a_lone_writer_stops_first_in_a_rollout_a_rollback_and_a_restart() {
    let (host, bounds) = (Host::started(), json!({"minimumHealthyPercent": 100, "maximumPercent": 200}));
    let (db, why) = (
        |task| service("db", task, bounds.clone()),
        format!("only one can write to host path {}", host.shared("").display()),
    );
    host.apply(&db(version(&host, "1")));
    assert!(host.try_apply(&db(version(&host, "2")), &["--dry-run"]).exits(0).stdout.contains(&why));
    host.apply(&db(version(&host, "2"))).says(&why);
    host.try_apply(&db(host.sharing([sh("main", "exit 1")])), &[]).exits(1).says("was rolled back, except for /");
    host.ok(&["restart", "db"]);
    host.events.times(6, "start", "db");
    assert_eq!(host.events.most_at_once("db"), 1);
}

fn a_renamed_writer_waits_for_the_old_one() {
    let mut host = Host::started();
    host.apply(&service("db", version(&host, "1"), json!({})));
    let renamed = service("store", version(&host, "1"), json!({}));
    host.apply_detached(&renamed);
    host.start();
    until("it says what it waits for", || host.ok(&["why", "store"]).stdout.contains("`longshore remove service/db`"));
    host.try_apply(&renamed, &["--prune"]).exits(0);
    host.try_apply(&service("third", version(&host, "1"), json!({})), &["--prune"]).exits(0).says("stops first");
    host.events.assert_order(&["die db", "create store", "die store", "create third"]);
}

fn a_second_writer_is_refused_until_the_service_opts_out() {
    let mut host = Host::started();
    let task = version(&host, "1");
    host.apply(&service("db", task.clone(), json!({})));
    host.try_apply(&service("db", task.clone(), json!({"count": 2})), &[])
        .exits(2)
        .says("services.db.count")
        .says("update: overlap");
    host.run("db", &task).exits(125).says("service db runs this very command on host path");
    host.spawn_run("db", &task, &["--", "ls", "/shared"]).finish().exits(0);
    host.kill();
    host.spawn_run("db", &task, &["--standalone"]).finish().exits(125).says("service db runs this very command");
    host.start();
    host.apply(&service("db", task.clone(), json!({"count": 0})));
    host.try_apply(&service("db", task.clone(), json!({"count": 2})), &[]).exits(2);
    assert_eq!(host.events.count("start", "db"), 2);

    host.apply(&service("db", task.clone(), json!({"update": "overlap"})));
    host.apply(&service("db", version(&host, "2"), json!({"update": "overlap"})));
    assert!(host.events.times(4, "start", "db")[3] < host.events.times(2, "kill", "db")[1]);
    host.run_detached("db", &task);
    host.apply(&service("db", version(&host, "2"), json!({"update": "overlap", "count": 2})));
}

fn a_socket_or_a_device_is_not_data() {
    let mut host = Host::started();
    let _socket = UnixListener::bind(host.path("app.sock")).unwrap();
    let mounts = [("socket", "/app.sock"), ("device", "/null")]
        .map(|(name, path)| json!({"sourceVolume": name, "containerPath": path}));
    let volumes = json!([{"name": "socket", "host": {"sourcePath": host.path("app.sock")}}, {"name": "device", "host": {"sourcePath": "/dev/null"}}]);
    host.apply(&service(
        "web",
        task([sh("main", IDLE).with(json!({"mountPoints": mounts}))]).with(json!({"volumes": volumes})),
        json!({}),
    ));
    host.start();
    host.ready("web");
    host.ok(&["restart", "web"]);
    assert_eq!(host.events.most_at_once("web"), 2);
}

fn a_shared_volume_cannot_be_pointed_at_another_disk() {
    let (host, name) = (Host::started(), format!("longshore-test-{:016x}", fastrand::u64(..)));
    let on = |disk: &str| {
        host.write(&format!("{disk}/which"), disk);
        let options = json!({"type": "none", "o": "bind", "device": host.path(disk)});
        let volume = json!({"name": name, "dockerVolumeConfiguration": {"scope": "shared", "autoprovision": true, "driverOpts": options}});
        let mount = json!({"mountPoints": [{"sourceVolume": name, "containerPath": "/data"}]});
        task([sh("main", IDLE).with(mount)]).with(json!({"volumes": [volume]}))
    };
    host.apply(&service("db", on("old"), json!({})));
    let (running, moved) = (host.running(), service("db", on("new"), json!({})));
    host.try_apply(&moved, &[])
        .exits(2)
        .says(&format!("Docker volume {name}"))
        .says("driverOpts.device is")
        .says("docker volume rm");
    host.spawn_run("look", &on("new"), &["--", "ls"]).finish().exits(125).says("driverOpts.device is");
    assert_eq!(host.running(), running);

    host.ok(&["remove", "db"]);
    docker(&["volume", "rm", &name]);
    host.apply(&moved);
    assert_eq!(host.ok(&["exec", "db", "cat", "/data/which"]).stdout, "new");
}
