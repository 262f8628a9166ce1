//! A Docker that is down, hung, slow or wrong. The agent declares no container dead, and starts none twice.

use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use crate::kit::proxy::{Proxy, Reply};
use crate::kit::*;

tests![
    a_stop_gets_all_of_a_grace_of_minutes,
    while_docker_is_away_nothing_is_concluded_and_the_status_says_so,
    a_hung_docker_shows_in_the_status,
    an_agent_that_starts_before_docker_waits_for_it,
    a_create_or_start_whose_answer_is_lost_is_adopted,
    a_removal_whose_event_is_lost_is_found_by_the_next_list,
    streams_that_close_at_once_are_retried_calmly,
    a_frozen_container_holds_up_no_other_and_a_drain_names_it,
    a_health_verdict_that_docker_no_longer_renews_opens_no_gate,
    a_newer_dockers_unknown_words_are_tolerated,
    an_old_attempt_dated_in_the_future_changes_nothing,
    a_kill_before_the_network_is_removed_leaves_none,
    a_network_that_is_pruned_before_a_start_is_made_again,
];

fn with_a_stack() -> (Host, Proxy) {
    let (host, proxy) = Host::behind_proxy();
    host.apply(&json!({"daemons": {"logs": idle()}, "services": {"web": idle()}}));
    (host, proxy)
}

fn created(host: &Host) -> [usize; 2] {
    ["logs", "web"].map(|name| host.events.count("create", name))
}

/// Docker itself waits out the timeout, so the agent must pass all of it in one call and send no signal of its own.
fn a_stop_gets_all_of_a_grace_of_minutes() {
    let (host, proxy) = Host::behind_proxy();
    host.run_detached("slow", &task([sh("main", IGNORES_SIGTERM).with(json!({"stopTimeout": 600}))]));
    let id = runtime_id(&host.ready("slow"));
    host.ok(&["stop", "slow", "--detach"]);
    host.events.times(1, "kill", "slow");
    host.run("other", &task([sh("main", "")])).exits(0);
    assert_eq!(host.running(), [id.as_str()]);

    docker(&["kill", &id]);
    assert_eq!(host.stopped("slow")["containers"][0]["exitCode"], 137);
    assert_eq!(["/stop", "/stop?t=600", "/kill"].map(|call| proxy.count(call)), [1, 1, 0]);
}

fn while_docker_is_away_nothing_is_concluded_and_the_status_says_so() {
    let (host, proxy) = with_a_stack();
    let (logs, web) = (runtime_id(&host.row("logs")), runtime_id(&host.row("web")));
    proxy.on("", Reply::Cut);
    let unseen = host.row_when("logs", |row| row["state"] == "unknown");
    assert!(unseen["waiting"]["code"] == "docker" && host.ok(&["status"]).stdout.contains("cannot be reached"));
    docker(&["kill", &logs]);
    let before = proxy.count("");
    let lists = proxy.count("GET /containers/json");
    until("the agent has tried three more times", || proxy.count("GET /containers/json") >= lists + 3);
    assert!(proxy.count("") - before < 30, "{} calls", proxy.count("") - before);
    assert_eq!((created(&host), text(&host.row("logs")["state"])), ([1, 1], "unknown"));

    proxy.heal();
    host.row_when("logs", |row| row["ready"] == true && row["restarts"] == 1);
    assert_eq!((runtime_id(&host.ready("web")), created(&host)), (web, [2, 1]));
    let log = host.log();
    assert!(log.matches("cannot reach Docker").count() == 1 && log.contains("Docker is back, after"), "{log}");
}

fn a_hung_docker_shows_in_the_status() {
    let (host, proxy) = with_a_stack();
    proxy.on("", Reply::Hold);
    until("the status shows it", || host.status()["dockerError"].is_string());
    // The task becomes unknown when the call that lists the containers times out.
    host.row_when("web", |row| row["state"] == "unknown");
    proxy.heal();
    host.ready("web");
    assert_eq!((host.status()["dockerError"].take(), created(&host)), (Value::Null, [1, 1]));
}

fn an_agent_that_starts_before_docker_waits_for_it() {
    let (mut host, _proxy) = with_a_stack();
    host.kill();
    std::fs::rename(host.path("docker.sock"), host.path("aside.sock")).unwrap();
    host.start();
    assert_eq!(
        (text(&host.row("web")["state"]), text(&host.status()["dockerError"])),
        ("unknown", "there is no such socket")
    );
    std::fs::rename(host.path("aside.sock"), host.path("docker.sock")).unwrap();
    host.ready("web");
    assert_eq!(created(&host), [1, 1]);
}

fn a_create_or_start_whose_answer_is_lost_is_adopted() {
    let (mut host, proxy) = Host::behind_proxy();
    proxy.on("POST /containers/create", Reply::Withhold);
    host.run_detached("job", &task([sh("main", "exit 4")]));
    host.events.times(1, "create", "job");
    proxy.heal();
    proxy.on("/start", Reply::Withhold);
    host.start();
    host.events.times(1, "die", "job");
    host.kill();
    proxy.heal();
    host.start();
    assert_eq!(host.stopped("job")["exitCode"], 4);
    assert_eq!((host.containers().len(), host.events.count("start", "job")), (1, 1));
}

fn a_removal_whose_event_is_lost_is_found_by_the_next_list() {
    let (host, proxy) = Host::behind_proxy();
    proxy.on("GET /events", Reply::Hold);
    host.apply(&json!({"daemons": {"logs": idle()}}));
    host.run_detached("job", &task([sh("main", IDLE).with(json!({"memory": 64}))]));
    docker(&["rm", "--force", &runtime_id(&host.ready("job")), &runtime_id(&host.row("logs"))]);
    assert_eq!(host.stopped("job")["stopReason"]["code"], "vanished");
    assert_eq!(host.status()["reserved"]["memory"], 0);
    host.row_when("logs", |row| row["ready"] == true && row["restarts"] == 1);
}

fn streams_that_close_at_once_are_retried_calmly() {
    let (host, proxy) = with_a_stack();
    let lines = host.log().lines().count();
    let calls = proxy.count("GET /events");
    let began = Instant::now();
    proxy.on("GET /events", Reply::Cut);
    proxy.on("GET /events", Reply::Raw("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".to_owned()));
    until("the agent has subscribed five more times", || proxy.count("GET /events") >= calls + 5);
    // The back-off doubles from 100 ms, so five attempts take over 3 s. A busy machine only makes that longer.
    assert!(began.elapsed() >= Duration::from_secs(2), "the agent has not backed off");
    assert_eq!(host.log().lines().count(), lines + 1, "{}", host.log());
    docker(&["kill", &runtime_id(&host.row("logs"))]);
    host.row_when("logs", |row| row["ready"] == true && row["restarts"] == 1);
}

fn a_frozen_container_holds_up_no_other_and_a_drain_names_it() {
    let (host, proxy) = Host::behind_proxy();
    let optional = idle().with(json!({"required": false}));
    host.apply(&json!({"daemons": {"logs": idle(), "stats": optional}, "services": {"frozen": idle(), "web": idle()}}));
    let frozen = runtime_id(&host.row("frozen"));
    proxy.on(&frozen, Reply::Hold);
    host.ok(&["stop", "frozen", "--detach"]);
    host.run("other", &task([sh("main", "")])).exits(0);

    host.call(&["drain", "--deadline", "2s"]).exits(4).says("could not stop").says("frozen (");
    let mut left = [frozen, runtime_id(&host.row("logs"))];
    left.sort();
    assert_eq!(host.running(), left);
    proxy.heal();
    until("the drain ends by itself", || host.status()["drain"]["state"] == "drained");
    host.events.assert_order(&["die frozen", "kill logs"]);
}

fn a_health_verdict_that_docker_no_longer_renews_opens_no_gate() {
    let (host, proxy) = Host::behind_proxy();
    let check = json!({"healthCheck": {"command": ["CMD-SHELL", "[ ! -e /shared/sick ]"], "interval": 1, "timeout": 1, "retries": 1000}});
    host.apply(&json!({"daemons": {"logs": {"task": host.sharing([sh("main", IDLE).with(check)])}}}));
    host.events.times(1, "health_status: healthy", "logs");
    // Docker restarts, and from then on gives its first answer for ever.
    proxy.on("", Reply::Cut);
    host.row_when("logs", |row| row["state"] == "unknown");
    let (id, first) = (runtime_id(&host.row("logs")), OnceLock::new());
    proxy.rewrite(&format!("GET /containers/{id}/json"), move |answer| first.get_or_init(|| answer).clone());
    proxy.pass_all_but_the_latest();
    host.ready("logs");
    host.write("shared/sick", "");

    assert_eq!(host.row_when("logs", |row| row["ready"] == false)["health"], "unknown");
    host.run_detached("job", &task([sh("main", "")]));
    host.row_when("job", |row| row["waiting"]["code"] == "daemon");
    std::fs::remove_file(host.shared("sick")).unwrap();
    assert_eq!((host.stopped("job")["exitCode"].take(), runtime_id(&host.row("logs"))), (json!(0), id));
}

fn a_newer_dockers_unknown_words_are_tolerated() {
    let (mut host, proxy) = with_a_stack();
    proxy.rewrite("/json", |answer| answer.replace(r#":"running""#, r#":"levitating","Altitude":3"#));
    proxy.on(" /v1.", Reply::Raw("HTTP/1.1 400 Too old\r\nContent-Length: 0\r\n\r\n".to_owned()));
    host.start();
    host.ready("web");
    host.run("job", &task([sh("main", "sleep 0.5; exit 3")])).exits(3);
    assert_eq!((host.status()["dockerError"].take(), created(&host)), (Value::Null, [1, 1]));
}

fn an_old_attempt_dated_in_the_future_changes_nothing() {
    let (mut host, proxy) = with_a_stack();
    let old = runtime_id(&host.row("logs"));
    docker(&["kill", &old]);
    let present = runtime_id(&host.row_when("logs", |row| row["ready"] == true && row["restarts"] == 1));
    let year = humantime::format_rfc3339(SystemTime::now()).to_string()[..5].to_owned();
    proxy.rewrite(&format!("GET /containers/{old}/json"), move |answer| answer.replace(&year, "2999-"));
    proxy.rewrite("GET /containers/json", move |list| {
        let mut list: Vec<Value> = serde_json::from_str(&list).unwrap();
        list.iter_mut()
            .filter(|entry| entry["Id"] == old)
            .for_each(|entry| entry["Created"] = json!(32_000_000_000_u64));
        json!(list).to_string()
    });
    host.start();
    host.run("job", &task([sh("main", "")])).exits(0);
    assert_eq!((runtime_id(&host.ready("logs")), created(&host)), (present, [2, 1]));
}

fn a_kill_before_the_network_is_removed_leaves_none() {
    let (mut host, proxy) = with_a_stack();
    proxy.on("DELETE /networks", Reply::Hold);
    host.ok(&["drain", "--detach"]);
    proxy.await_call("DELETE /networks");
    host.kill();
    proxy.on("DELETE /networks", Reply::Cut);
    assert_eq!(host.owned(&["network", "ls"]).len(), 1);
    proxy.heal();
    host.start();
    until("the network is gone", || host.owned(&["network", "ls"]).is_empty());
}

fn a_network_that_is_pruned_before_a_start_is_made_again() {
    let (host, proxy) = Host::behind_proxy();
    proxy.on("/start", Reply::Hold);
    let run = host.spawn_run("job", &task([sh("main", "")]), &[]);
    proxy.await_call("/start");
    docker(&["network", "rm", &host.owned(&["network", "ls"])[0]]);
    proxy.heal();
    run.finish().exits(0);
}
