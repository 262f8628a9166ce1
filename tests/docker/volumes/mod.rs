//! CSI drivers and volumes, over real gRPC and with real mounts. That takes root.

mod faulty;

use std::fs;
use std::process::Command;

use prost::Message;
use tonic::Code;

use self::faulty::{Faulty, Reply};
use crate::kit::process::Finished;
use crate::kit::*;

tests![
    the_examples_data_survives_a_killed_driver_a_killed_agent_a_drain_and_a_reboot,
    fifty_askers_and_a_restart_of_the_agent_start_one_driver,
    a_driver_that_never_listens_or_hangs_is_killed_and_replaced,
    an_upgrade_may_overlap_or_wait_for_the_users,
    a_node_and_a_controller_make_one_plugin,
    a_single_writer_has_the_volume_alone_and_a_reader_cannot_write,
    a_volume_is_expanded_copied_and_deleted_only_on_request,
    a_refusal_shows_the_drivers_words_and_leaves_nothing_half_done,
    a_mount_that_is_gone_starts_no_container,
    an_attachment_waits_for_its_disk,
    a_lost_store_takes_up_the_mounts_that_are_there,
    a_create_that_fails_can_be_corrected_and_leaks_no_volume,
    a_detach_that_is_not_found_is_repeated_until_the_volume_is_forgotten,
    a_node_expands_a_volume_by_itself_and_a_long_name_is_cut,
];

fn local(host: &Host, version: u32) -> Value {
    let command = json!({"command": ["csi-local", "--dir", "/shared"], "dockerLabels": {"version": version}});
    json!({"task": host.sharing([json!({"name": "driver", "image": "longshore/builtin"}).with(command)]), "csi": "both", "restart": {"delay": 0}})
}

fn using(script: &str, read_only: bool) -> Value {
    let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data", "readOnly": read_only}]});
    task([sh("main", script).with(mount)]).with(json!({"volumes": [{"name": "data", "configuredAtLaunch": true}]}))
}

fn stack(driver: Value, volume: Value) -> Value {
    json!({"daemons": {"disks": driver}, "volumes": {"pg": json!({"driver": "disks", "size": "1GiB"}).with(volume)}})
}

fn db() -> Value {
    json!({"services": {"db": {"task": using(&format!("echo start >>/data/log; {IDLE}"), false), "volumes": {"data": "pg"}}}})
}

fn run_on(host: &Host, volume: &str, script: &str) -> Finished {
    host.spawn_run("job", &using(script, false), &["--volume", &format!("data={volume}")]).finish()
}

fn volume(host: &Host, name: &str) -> Value {
    host.ok(&["volume", "describe", name, "--json"]).json()
}

fn sockets(host: &Host) -> usize {
    fs::read_dir(host.path("state/csi")).unwrap().count()
}

fn the_examples_data_survives_a_killed_driver_a_killed_agent_a_drain_and_a_reboot() {
    // This folder's path is longer than the path of a socket may be.
    let mut host = Host::in_folder(&"long-".repeat(20));
    host.copy_example("volumes", "/var/lib/longshore-example-volumes");
    host.start();
    host.ok(&["apply", "."]);
    let says = |host: &Host, start: u32| {
        until(&format!("start {start}"), || {
            host.call(&["logs", "counter"]).stdout.contains(&format!("this is start {start},"))
        })
    };
    says(&host, 1);
    let (counter, driver) = (runtime_id(&host.row("counter")), runtime_id(&host.row("disks")));
    let rights = &docker::inspect(&driver)["HostConfig"];
    assert_eq!((&rights["CapAdd"], &rights["Privileged"]), (&json!(["SYS_ADMIN"]), &json!(false)));

    docker(&["kill", &driver]);
    let driver = runtime_id(&host.row_when("disks", |row| row["ready"] == true && row["restarts"] == 1));
    until("the old socket is gone", || sockets(&host) == 1);
    host.start();
    assert_eq!([runtime_id(&host.ready("counter")), runtime_id(&host.ready("disks"))], [counter.clone(), driver]);
    docker(&["kill", &counter]);
    says(&host, 2);

    host.ok(&["drain"]);
    assert!(host.events.times(2, "die", "counter")[1] < host.events.times(2, "kill", "disks")[1]);
    until("nothing is mounted", || host.mounts().is_empty() && sockets(&host) == 0);
    host.ok(&["resume"]);
    says(&host, 3);
    host.power_off();
    host.start();
    says(&host, 4);
    let events = host.ok(&["events"]).stdout;
    assert!(events.contains("the host rebooted") && !events.contains("mount is gone"), "{events}");
    assert_eq!((host.events.most_at_once("disks"), host.mounts().len()), (1, 3));
}

fn fifty_askers_and_a_restart_of_the_agent_start_one_driver() {
    let (mut host, proxy) = Host::behind_proxy();
    let volumes: Value = (0..50).map(|n| (format!("v{n}"), json!({"driver": "disks"}))).collect();
    host.apply(&json!({"daemons": {"disks": local(&host, 1).with(json!({"start": "on-demand"}))}, "volumes": volumes}));
    assert_eq!(host.call(&["csi", "present", "disks"]).exits(1).stdout, "absent (never-started)\n");

    proxy.on("POST /containers/create", proxy::Reply::Withhold);
    let attach = |host: &Host, range: std::ops::Range<u32>, flags: &[&str]| {
        let askers: Vec<_> =
            range.map(|n| host.spawn(&[&["volume", "attach", &format!("v{n}")], flags].concat())).collect();
        askers.into_iter().for_each(|asker| drop(asker.finish().exits(0)));
    };
    attach(&host, 0..25, &["--detach"]);
    host.events.times(1, "create", "disks");
    assert_eq!(host.ok(&["csi", "present", "disks"]).stdout, "present (starting)\n");
    host.kill();
    proxy.heal();
    host.start();
    host.ok(&["csi", "present", "disks"]);
    attach(&host, 25..50, &[]);
    until("all are staged", || host.mounts().len() == 51);
    assert_eq!(
        (host.events.count("create", "disks"), host.ok(&["csi", "ensure", "disks"]).stdout.as_str()),
        (1, "present (ready)\n")
    );

    host.call(&["stop", "disks"]).exits(1).says("volume v0");
    host.ok(&["drain"]);
    assert_eq!(host.call(&["csi", "present", "disks"]).exits(1).stdout, "absent (stopped)\n");
}

fn a_driver_that_never_listens_or_hangs_is_killed_and_replaced() {
    let host = Host::started();
    let deaf = sh("main", &format!(": >/csi/csi.sock; {IGNORES_SIGTERM}"))
        .with(json!({"startTimeout": 1, "stopTimeout": 600}));
    host.apply_detached(&json!({"daemons": {"deaf": runs(deaf).with(json!({"csi": "node", "restart": {"delay": 0, "maxAttempts": 1}})), "disks": local(&host, 1)}}));
    let deaf = host.stopped("deaf");
    assert_eq!((text(&deaf["stopReason"]["code"]), &deaf["restarts"]), ("start-timeout", &json!(1)));
    host.call(&["csi", "present", "deaf"]).exits(1);

    docker(&["kill", "--signal", "STOP", &runtime_id(&host.ready("disks"))]);
    host.row_when("disks", |row| row["ready"] == true && row["restarts"] == 1);
    assert!(host.log().contains("no longer answers its probe"));
}

fn an_upgrade_may_overlap_or_wait_for_the_users() {
    let host = Host::started();
    let overlapping = |version| stack(local(&host, version).with(json!({"update": "overlap"})), json!({})).with(db());
    host.apply(&overlapping(1));
    host.apply(&overlapping(2));
    assert!(host.events.times(2, "start", "disks")[1] < host.events.times(1, "kill", "disks")[0]);
    assert_eq!(
        (host.ok(&["csi", "present", "disks"]).stdout.as_str(), host.events.count("kill", "db")),
        ("present (ready)\n", 0)
    );

    let holding = stack(local(&host, 3).with(json!({"csi": {"holdUpgrade": true}})), json!({})).with(db());
    host.apply_detached(&holding);
    host.row_when("disks", |row| text(&row["waiting"]["message"]).contains("when it is done with volume pg"));
    host.ok(&["stop", "db"]);
    host.events.times(3, "start", "disks");
    assert_eq!(run_on(&host, "pg", "cat /data/log").exits(0).stdout, "start\n");
}

fn a_node_and_a_controller_make_one_plugin() {
    let host = Host::started();
    let side = |role: &str| local(&host, 1).with(json!({"csi": {"role": role, "plugin": "disks"}}));
    host.apply(
        &stack(json!(null), json!({}))
            .with(db())
            .with(json!({"daemons": {"node": side("node"), "control": side("controller")}})),
    );
    host.events.assert_order(&["start node", "create control", "create db"]);
    assert!(docker::inspect(&runtime_id(&host.row("control")))["HostConfig"]["CapAdd"].is_null());
    host.ok(&["remove", "test"]);
    until("nothing is mounted", || host.mounts().is_empty());
    assert_eq!(volume(&host, "pg")["state"], "created");
}

fn a_single_writer_has_the_volume_alone_and_a_reader_cannot_write() {
    let host = Host::started();
    host.apply(&stack(local(&host, 1), json!({"mountFlags": ["noexec"]})).with(db()));
    let flags = |line: &str| {
        line.contains(host.path("state").to_str().unwrap()) && line.contains("/target") && line.contains("noexec")
    };
    assert!(fs::read_to_string("/proc/mounts").unwrap().lines().any(flags));
    let script = "cat /data/log; ! (: >/data/more)";
    let reader = host.spawn_run("reader", &using(script, true), &["--volume", "data=pg"]);
    until("it says why it waits", || reader.stderr().contains("is held by db"));
    host.call(&["volume", "remove", "pg"]).exits(1).says("in use by service db");
    host.ok(&["stop", "db"]);
    assert_eq!(reader.finish().exits(0).says("Read-only file system").stdout, "start\n");
    host.run("unbound", &using("", false)).exits(125).says("--volume data=VOLUME");
}

fn a_volume_is_expanded_copied_and_deleted_only_on_request() {
    let host = Host::started();
    let mut stack = stack(local(&host, 1), json!({})).with(db());
    host.apply(&stack);
    assert!(volume(&host, "pg")["usage"]["used"].as_u64() > Some(0));
    assert_eq!(host.ok(&["volume", "expand", "pg", "2GiB", "--json"]).json()["size"], 2_u64 << 30);
    host.call(&["volume", "expand", "pg", "1GiB"]).exits(2).says("cannot shrink");
    host.ok(&["volume", "snapshot", "pg", "monday"]);

    stack["volumes"]["copy"] = json!({"driver": "disks", "fromSnapshot": "pg/monday"});
    assert!(host.apply(&stack).stdout.contains("volume pg unchanged"));
    assert_eq!(run_on(&host, "copy", "cat /data/log").exits(0).stdout, "start\n");
    stack["volumes"]["pg"]["access"] = json!("multi-node-multi-writer");
    host.try_apply(&stack, &[]).exits(2).says("volumes.pg.access: this cannot change");

    let folders = || fs::read_dir(host.shared("volumes")).unwrap().count();
    host.try_apply(&json!({"daemons": stack["daemons"]}), &["--prune"]).exits(0);
    host.call(&["volume", "remove", "pg"]).exits(1).says("monday");
    assert_eq!(folders(), 2);
    host.ok(&["volume", "snapshot", "pg", "monday", "--remove"]);
    for name in ["pg", "copy"] {
        host.ok(&["volume", "remove", name]);
    }
    assert_eq!((folders(), host.ok(&["volume", "ls", "--json"]).json()), (0, json!([])));
}

fn a_refusal_shows_the_drivers_words_and_leaves_nothing_half_done() {
    let mut host = Host::new();
    host.write("config.toml", "[secrets]\ndir = \"shared\"\n");
    host.write("shared/key", "canary\n");
    host.start();
    let refused =
        host.try_apply(&stack(local(&host, 1), json!({"parameters": {"canary": "1"}, "secrets": {"key": "key"}})), &[]);
    refused.exits(1).says("csi-local takes no parameters, and got \"(hidden)\"").says("the driver last printed");
    host.try_apply(&stack(local(&host, 1), json!({"secrets": {"key": "absent"}})), &[])
        .exits(1)
        .says("cannot read the secret");

    host.try_apply(&stack(local(&host, 1), json!({"mountFlags": ["fast"]})).with(db()), &[])
        .exits(1)
        .says("knows only the mount flags");
    host.row_when("db", |row| text(&row["waiting"]["message"]).contains("the driver last printed"));
    assert!(text(&volume(&host, "pg")["error"]).contains("cannot stage"));
    assert_eq!((host.events.count("create", "db"), host.mounts().len()), (0, 1));
    host.apply(&stack(local(&host, 1), json!({})).with(db()));
}

fn a_mount_that_is_gone_starts_no_container() {
    let (host, proxy) = Host::behind_proxy();
    host.apply(&stack(local(&host, 1), json!({})));
    proxy.on("POST /containers/create", proxy::Reply::Hold);
    let run = host.spawn_run("job", &using(": >/data/lost", false), &["--volume", "data=pg"]);
    until("it is about to be created", || proxy.count("POST /containers/create") == 2);
    assert!(
        Command::new("umount")
            .arg(host.mounts().into_iter().find(|path| path.ends_with("target")).unwrap())
            .status()
            .unwrap()
            .success()
    );
    proxy.heal();
    run.finish().exits(125).says("volume pg is not mounted");
    assert_eq!(host.events.count("start", "job"), 0);
}

/// `/dev/zero` stands in for the disk: it is a device that every container has, the driver's too.
fn an_attachment_waits_for_its_disk() {
    let host = Host::started();
    host.apply(&json!({"daemons": {"disks": local(&host, 1).with(json!({"start": "on-demand"}))}}));
    let disk = host.path("disk");
    let attach = |deadline| {
        host.spawn(&[
            "volume",
            "attach",
            "raw",
            "--driver",
            "disks",
            "--block",
            "--device",
            disk.to_str().unwrap(),
            "--deadline",
            deadline,
        ])
    };
    attach("1s").finish().exits(1).says("has not appeared within 1s");
    let attaching = attach("1m");
    until("it says what it waits for", || attaching.stderr().contains("find its device"));
    std::os::unix::fs::symlink("/dev/zero", &disk).unwrap();
    assert!(attaching.finish().exits(0).stdout.contains("staged"));

    let mut job = using("ls -l /dev/disk /dev/named; echo x >/dev/disk", false);
    job["containerDefinitions"][0]["mountPoints"][0]["containerPath"] = json!("/dev/disk");
    job["containerDefinitions"][0]["linuxParameters"] =
        json!({"devices": [{"hostPath": "/dev/full", "containerPath": "/dev/named"}]});
    let listed = host.spawn_run("job", &job, &["--volume", "data=raw"]).finish().exits(0).stdout;
    assert!(listed.contains(" 1, 5 ") && listed.contains(" 1, 7 "), "{listed}");
    host.ok(&["volume", "remove", "raw"]);
    assert_eq!(host.mounts().len(), 1);
}

fn a_lost_store_takes_up_the_mounts_that_are_there() {
    let mut host = Host::started();
    let stack = stack(local(&host, 1), json!({})).with(db());
    host.apply(&stack);
    let running = host.running();
    host.kill();
    host.write("state/store.redb", "");
    host.ok(&["store", "repair"]);
    host.start();
    host.apply(&stack);
    assert_eq!((host.running(), text(&volume(&host, "pg")["state"])), (running, "published"));
    host.ok(&["drain"]);
    until("nothing is mounted", || host.mounts().is_empty());
}

fn a_create_that_fails_can_be_corrected_and_leaks_no_volume() {
    let host = Host::started();
    let driver = Faulty::start(&host);
    let apply = |size: &str| host.try_apply(&stack(driver.daemon.clone(), json!({"size": size})), &[]);
    let folders = || fs::read_dir(host.shared("volumes")).unwrap().count();
    driver.on("CreateVolume", [Reply::Fail(Code::ResourceExhausted)]);
    apply("500GiB").exits(1);
    apply("5GiB").exits(0);
    assert_eq!(volume(&host, "pg")["size"], 5_u64 << 30);
    host.ok(&["volume", "remove", "pg"]);

    let (unanswered, locked_out) = (Reply::WorkAndFail(Code::DeadlineExceeded), Reply::Fail(Code::Unauthenticated));
    driver.on("CreateVolume", [unanswered, locked_out]);
    apply("1GiB").exits(1);
    assert_eq!((folders(), text(&volume(&host, "pg")["state"])), (1, "creating"));
    host.ok(&["volume", "remove", "pg"]);
    assert_eq!(folders(), 0);

    driver.on("CreateVolume", [unanswered, locked_out, locked_out]);
    apply("1GiB").exits(1);
    host.call(&["volume", "remove", "pg"]).exits(1).says("`longshore volume forget pg`");
    assert_eq!((host.ok(&["volume", "forget", "pg"]).stdout.as_str(), folders()), ("pg forgotten\n", 1));

    // The driver still has a volume of 1 GiB under this name.
    apply("2GiB").exits(1).says("put its settings back");
    apply("1GiB").exits(0);
}

fn a_detach_that_is_not_found_is_repeated_until_the_volume_is_forgotten() {
    let host = Host::started();
    let driver = Faulty::start(&host);
    driver.always("ControllerGetCapabilities", Reply::Capabilities(&[faulty::CREATES, faulty::ATTACHES]));
    driver.always("ControllerPublishVolume", Reply::Done);
    driver.always("ControllerUnpublishVolume", Reply::Fail(Code::NotFound));
    host.apply(&stack(driver.daemon.clone(), json!({})));
    host.ok(&["volume", "attach", "pg"]);
    host.ok(&["volume", "detach", "pg", "--detach"]);
    until("it is repeated", || driver.requests("ControllerUnpublishVolume").len() > 2);
    assert!(text(&volume(&host, "pg")["error"]).contains("`longshore volume forget pg`"));
    host.ok(&["volume", "forget", "pg"]);
    assert_eq!((host.mounts().len(), driver.requests("DeleteVolume").len()), (1, 0));

    // A volume that the driver does not know cannot be attached, so it can be removed and its id corrected.
    driver.on("ControllerPublishVolume", [Reply::Fail(Code::NotFound)]);
    host.call(&["volume", "attach", "old", "--driver", "disks", "--id", "mistyped"]).exits(1).says("cannot attach");
    host.ok(&["volume", "remove", "old"]);
}

fn a_node_expands_a_volume_by_itself_and_a_long_name_is_cut() {
    let (host, long) = (Host::started(), "v".repeat(200));
    let driver = Faulty::start(&host);
    driver.always("ControllerGetCapabilities", Reply::Capabilities(&[faulty::CREATES, faulty::SNAPSHOTS]));
    driver.always("NodeGetCapabilities", Reply::Capabilities(&[faulty::STAGES, faulty::EXPANDS_ON_NODE]));
    driver.always("NodeExpandVolume", Reply::Done);
    host.apply(&json!({"daemons": {"disks": driver.daemon}, "volumes": {&long: {"driver": "disks", "size": "1GiB"}}}));
    host.ok(&["volume", "expand", &long, "2GiB"]).says("grows to 2 GiB at its next use");
    host.ok(&["volume", "attach", &long]);
    assert_eq!((&volume(&host, &long)["size"], driver.requests("NodeExpandVolume").len()), (&json!(2_u64 << 30), 1));

    host.ok(&["volume", "snapshot", &long, "monday"]);
    let (created, cut) = (driver.requests("CreateVolume").remove(0), driver.requests("CreateSnapshot").remove(0));
    let (created, cut) =
        (faulty::CreateVolume::decode(created).unwrap().name, faulty::CreateSnapshot::decode(cut).unwrap().name);
    assert!(created.len() == 128 && cut.len() == 128 && created != cut, "{created} {cut}");
}
