//! A whole application: needs between services, and jobs.

use crate::kit::docker::labelled;
use crate::kit::*;

tests![
    the_example_comes_up_in_order_is_released_without_a_gap_and_drains_in_reverse,
    a_job_runs_once_for_each_definition_and_its_failure_keeps_the_old_version,
    a_first_job_that_fails_holds_its_service_until_it_is_tried_again,
];

fn the_example_comes_up_in_order_is_released_without_a_gap_and_drains_in_reverse() {
    let (host, port) = (Host::started(), http::free_port());
    host.copy_example("shop", "/var/tmp/longshore-shop");
    ["shared/logs/.keep", "shared/data/.keep"].iter().for_each(|file| host.write(file, ""));
    host.write("longshore.yaml", host.read("longshore.yaml").replace("8480", &port.to_string()));
    let page = || http::get(port, "/").1;
    host.ok(&["apply", "."]);
    host.events.assert_order(&["start logs", "start db", "start migrate", "die migrate", "start web"]);
    assert!(page().contains("schema 1"));
    let images = labelled(&["images"], &format!("longshore.host={}", text(&host.status()["hostId"])));
    assert_eq!(images.len(), 1, "two tags of the built-in image are one import");

    host.write("longshore.yaml", host.read("longshore.yaml").replace("SCHEMA: 1", "SCHEMA: 2"));
    let mut release = host.spawn(&["apply", ".", "--image", "web=longshore/builtin:2"]);
    while !release.has_exited() {
        let page = page();
        assert!(page.contains("Hello"), "a request has failed: {page:?}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    release.finish().exits(0);
    assert!(page().contains("schema 2"));

    let plan = host.ok(&["drain", "--plan", "--json"]).json();
    let steps: Vec<_> =
        plan["steps"].as_array().unwrap().iter().map(|it| [text(&it["name"]), text(&it["begins"])]).collect();
    assert_eq!(steps, [["web", "0s"], ["db", "40s"], ["logs", "50s"]]);
    assert!(host.ok(&["drain", "--plan"]).stdout.contains("At worst it takes 1m") && host.running().len() == 5);
    host.ok(&["drain"]).says("stops after");
    let (last, first) = (
        |count, what, who| host.events.times(count, what, who).pop(),
        |what, who| host.events.times(1, what, who).pop(),
    );
    assert!(last(6, "die", "web") < first("kill", "db") && first("die", "db") < first("kill", "logs"));
}

fn release(migration: &str, web: &str) -> Value {
    let web = runs(sh("main", web)).with(json!({"needs": ["migrate"], "rollout": {"settle": 0}}));
    json!({"services": {"web": web}, "jobs": {"migrate": runs(sh("main", migration))}})
}

fn a_job_runs_once_for_each_definition_and_its_failure_keeps_the_old_version() {
    let mut host = Host::started();
    host.apply(&release("true", IDLE));
    host.power_off();
    host.start();
    assert!(host.apply(&release("true", IDLE)).stdout.contains("job migrate unchanged"));
    let old = host.running();

    let failed = host.try_apply(&release("echo column exists; exit 2", SLOW_TO_STOP), &[]).exits(1);
    failed.says("job migrate failed").says("migrate | column exists").says("service web was rolled back");
    assert_eq!(host.running(), old);
    // The old version needs the job too, and has to come back all the same.
    docker(&["kill", &old[0]]);
    let again = host.row_when("web", |row| row["ready"] == true && runtime_id(row) != old[0]);
    assert_eq!(docker::inspect(&runtime_id(&again))["Config"]["Cmd"][2], IDLE);
    assert_eq!(host.events.count("start", "migrate"), 2);

    host.apply(&release("sleep 1", SLOW_TO_STOP));
    assert!(host.events.times(3, "die", "migrate").pop() < host.events.times(4, "start", "web").pop());
}

fn a_first_job_that_fails_holds_its_service_until_it_is_tried_again() {
    let host = Host::started();
    let mut stack = release("", IDLE);
    stack["jobs"]["migrate"]["task"] = host.sharing([sh("main", "cat /shared/go")]);
    host.try_apply(&stack, &[]).exits(1).says("job migrate failed");
    let why = host.ok(&["why", "web"]).stdout;
    assert!(why.starts_with("web waits for job migrate, which exited 1 and is not restarted"), "{why}");
    host.call(&["wait", "migrate"]).exits(1);
    host.write("shared/go", "");
    host.ok(&["restart", "migrate"]);
    host.ok(&["wait", "test"]);
    assert_eq!(host.events.count("start", "migrate"), 2);
}
