//! A damaged, missing or outdated store is never taken for an empty host, and no container is killed or started twice.

pub mod full;

use std::fs;

use crate::kit::*;

tests![
    a_damaged_store_is_kept_and_rebuilt_from_the_containers,
    a_state_directory_that_is_gone_is_rebuilt_from_the_containers,
    a_store_from_a_backup_starts_nothing_until_it_is_repaired,
    what_was_not_running_comes_back_stopped,
];

fn stack() -> Value {
    let private = json!({"environment": [{"name": "TOKEN", "value": "a=b"}], "logConfiguration": {"logDriver": "local", "options": {"max-size": "1m"}}});
    let logs = json!({"task": task([sh("main", IDLE).with(private.clone()), sh("side", IDLE).with(private)]), "restart": {"delay": 0}});
    json!({"daemons": {"logs": logs}, "services": {"web": idle().with(json!({"count": 2, "needs": ["logs"]}))}})
}

fn busy_host() -> Host {
    let host = Host::started();
    host.apply(&stack());
    host.run("finished", &task([sh("main", "exit 5")])).exits(5);
    host.run_detached("job", &task([sh("main", IDLE)]));
    host.ready("job");
    host
}

/// Repairs, and checks that the host is what it was, down to the definitions.
#[track_caller]
fn repair_and_carry_on(host: &mut Host) {
    let before = (host.running(), host.containers());
    assert!(host.ok(&["store", "repair"]).stdout.contains("adopted daemon logs"));
    assert!(host.ok(&["store", "repair"]).stdout.contains("nothing was changed"));
    host.start();
    host.call(&["store", "repair"]).exits(1).says("agent is already running");
    assert_eq!(host.apply(&stack()).stdout, "daemon logs unchanged\nservice web unchanged\n");
    assert_eq!(
        (host.stopped("finished")["exitCode"].take(), host.ready("job")["kind"].take()),
        (json!(5), json!("task"))
    );
    assert_eq!((host.running(), host.containers()), before);

    let old = runtime_id(&host.row("logs"));
    docker(&["kill", &old]);
    let new = runtime_id(&host.row_when("logs", |row| row["ready"] == true && runtime_id(row) != old));
    assert!(docker::inspect(&new)["Config"]["Env"].as_array().unwrap().contains(&json!("TOKEN=a=b")));
    assert_eq!((host.events.most_at_once("logs/main"), host.events.count("start", "finished")), (1, 1));
}

fn a_damaged_store_is_kept_and_rebuilt_from_the_containers() {
    let mut host = busy_host();
    host.kill();
    let (store, whole) = (host.path("state/store.redb"), fs::read(host.path("state/store.redb")).unwrap());
    fs::remove_file(&store).unwrap();
    host.call(&["agent"]).exits(78).says("it is missing").says("longshore store repair");
    let garbled = [&whole[..4096], &vec![0x55; whole.len() - 4096]].concat();
    for damaged in [&[][..], &whole[..whole.len() / 2], &garbled] {
        fs::write(&store, damaged).unwrap();
        let refused = host.call(&["agent"]).exits(78).says("it is damaged").says("longshore store repair");
        assert!(refused.stderr.lines().count() == 1 && fs::read(&store).unwrap() == damaged);
    }
    repair_and_carry_on(&mut host);
    let mut files = fs::read_dir(host.path("state")).unwrap().map(|file| file.unwrap().path());
    assert!(files.any(|file| file.to_string_lossy().contains("damaged") && fs::read(&file).unwrap() == garbled));
}

fn a_state_directory_that_is_gone_is_rebuilt_from_the_containers() {
    let mut host = busy_host();
    host.kill();
    fs::remove_dir_all(host.path("state")).unwrap();
    host.call(&["agent"]).exits(78).says("longshore store repair");
    repair_and_carry_on(&mut host);
}

fn a_store_from_a_backup_starts_nothing_until_it_is_repaired() {
    let mut host = busy_host();
    host.kill();
    fs::copy(host.path("state/store.redb"), host.path("backup")).unwrap();
    host.start();
    for restarts in 1..=2 {
        docker(&["kill", &runtime_id(&host.row("logs"))]);
        host.row_when("logs", |row| row["ready"] == true && row["restarts"] == restarts);
    }
    until("the first attempt is cleared away", || host.containers().len() == 8);
    host.kill();
    fs::copy(host.path("backup"), host.path("state/store.redb")).unwrap();
    host.start();
    host.row_when("logs", |row| row["waiting"]["code"] == "store");
    assert!(text(&host.status()["storeError"]).contains("longshore store repair"));
    host.kill();

    let running = host.running();
    host.ok(&["store", "repair"]);
    host.start();
    assert_eq!(host.apply(&stack()).stdout, "daemon logs unchanged\nservice web unchanged\n");
    assert_eq!((host.running(), host.events.most_at_once("logs/main")), (running, 1));
}

fn what_was_not_running_comes_back_stopped() {
    let mut host = Host::started();
    host.apply(&stack());
    host.ok(&["stop", "web"]);
    host.kill();
    host.write("state/store.redb", "");
    assert!(host.ok(&["store", "repair"]).stdout.contains("service web was not running, and stays stopped"));
    host.start();
    host.ready("logs");
    until("web is seen to be stopped", || host.status()["workloads"][1]["state"] == "stopped");
    host.apply(&stack());
    assert_eq!(host.running().len(), 4);
}
