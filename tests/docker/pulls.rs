//! Getting images onto the host.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::kit::docker::try_docker;
use crate::kit::proxy::Reply;
use crate::kit::registry::Registry;
use crate::kit::*;

tests![
    an_absent_image_is_pulled,
    a_daemon_whose_pull_is_denied_comes_up_unaided_once_it_is_not,
    a_pull_that_fails_inside_a_good_answer_has_failed,
    a_stalled_pull_holds_up_no_other_task,
    an_image_that_is_removed_before_the_create_is_pulled_again,
    pulls_are_shared_and_bounded,
    a_pull_that_stalls_is_tried_again,
    a_pull_that_nobody_waits_for_ends_and_gives_its_turn_back,
    any_password_reaches_the_registry,
    an_image_is_collected_although_the_agent_was_killed_as_its_pull_ended,
    the_progress_of_a_pull_shows,
    a_tarball_serves_a_host_without_a_registry,
];

fn from(image: &str, script: &str) -> Value {
    sh("main", script).with(json!({"image": image}))
}

fn an_absent_image_is_pulled() {
    let registry = Registry::start();
    let host = Host::started();
    let job = task([sh("main", "echo pulled").with(json!({"image": registry.image}))]);
    registry.set_open(false);
    host.run("job", &job).exits(125).says("closed for the day");
    assert_eq!(host.row("job")["stopReason"]["code"], "pull-failed");
    registry.set_open(true);
    assert_eq!(host.run("job", &job).exits(0).stdout, "pulled\n");
}

fn a_daemon_whose_pull_is_denied_comes_up_unaided_once_it_is_not() {
    let registry = Registry::start();
    let host = Host::started();
    registry.set_open(false);
    let logs = runs(from(&registry.image, IDLE)).with(json!({"restart": {"delay": "200ms", "maxDelay": "1s"}}));
    host.apply_detached(&json!({"daemons": {"logs": logs}}));
    host.row_when("logs", |row| {
        row["restarts"].as_u64() > Some(2) && text(&row["waiting"]["message"]).contains("closed for the day")
    });
    registry.set_open(true);
    host.ready("logs");
}

fn a_pull_that_fails_inside_a_good_answer_has_failed() {
    let (host, proxy) = Host::behind_proxy();
    let progress = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n19\r\n{\"status\":\"Downloading\"}\n\r\n";
    let error = r#"{"errorDetail":{"message":"the disk is on fire"}}"#;
    let cases = [
        (format!("{progress}{:x}\r\n{error}\n\r\n0\r\n\r\n", error.len() + 1), "the disk is on fire"),
        (format!("{progress}0\r\n\r\n"), "ended before the image was whole"),
        (progress.to_owned(), "was cut off"),
    ];
    for (answer, cause) in cases {
        proxy.on("POST /images/create", Reply::Raw(answer));
        host.run("job", &task([from("127.0.0.1:1/absent:1", "")])).exits(125).says(cause);
    }
}

fn a_stalled_pull_holds_up_no_other_task() {
    let (host, proxy) = Host::behind_proxy();
    proxy.on("POST /images/create", Reply::Hold);
    host.run_detached("stalled", &task([from("127.0.0.1:1/absent:1", "")]));
    proxy.await_call("POST /images/create");
    host.run("other", &task([sh("main", "")])).exits(0);
    assert_eq!(host.row("stalled")["waiting"]["code"], "image");
    host.ok(&["drain"]);
}

fn an_image_that_is_removed_before_the_create_is_pulled_again() {
    let registry = Registry::start();
    let (host, proxy) = Host::behind_proxy();
    proxy.on("POST /containers/create", Reply::Hold);
    let run = host.spawn_run("job", &task([from(&registry.image, "")]), &[]);
    proxy.await_call("POST /containers/create");
    docker(&["rmi", &registry.image]);
    proxy.heal();
    run.finish().exits(0);
    assert_eq!(proxy.count("POST /images/create"), 2);
}

fn pulls_are_shared_and_bounded() {
    let registries = [Registry::start(), Registry::start()];
    let (host, proxy) = Host::configured_behind_proxy("[images]\npulls_at_once = 1\n");
    proxy.on("fromImage=127", Reply::Hold);
    let services = registries.each_ref().map(|registry| runs(from(&registry.image, IDLE)).with(json!({"count": 3})));
    host.apply_detached(&json!({"services": {"a": services[0], "b": services[1]}}));
    proxy.await_call("fromImage=127");
    host.run("other", &task([sh("main", "")])).exits(0);
    assert_eq!(proxy.count("fromImage=127"), 1);
    proxy.heal();
    until("all run", || host.running().len() == 6);
    assert_eq!(proxy.count("fromImage=127"), 2);
}

fn a_pull_that_stalls_is_tried_again() {
    let (host, proxy) = Host::configured_behind_proxy("[images]\nstall_timeout = \"300ms\"\n");
    proxy.on("POST /images/create", Reply::Hold);
    host.run("job", &task([from("127.0.0.1:1/absent:1", "")])).exits(125).says("it made no progress for 300ms");
    assert_eq!(proxy.count("POST /images/create"), 4);
}

fn a_pull_that_nobody_waits_for_ends_and_gives_its_turn_back() {
    let registry = Registry::start();
    let (host, proxy) = Host::configured_behind_proxy("[images]\npulls_at_once = 1\nstall_timeout = \"1h\"\n");
    for (name, begun) in [("silent", ""), ("begun", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")] {
        let has_ended = Arc::new(AtomicBool::new(false));
        let ends = has_ended.clone();
        proxy.serve(&format!("%2F{name}"), move |mut agent| {
            let _ = agent.write_all(begun.as_bytes()).and_then(|()| agent.read_to_end(&mut Vec::new()));
            ends.store(true, Ordering::SeqCst);
            Ok(())
        });
        host.run_detached(name, &task([from(&format!("127.0.0.1:1/{name}:1"), "")]));
        proxy.await_call(&format!("%2F{name}"));
        host.ok(&["remove", name]);
        until("the agent hangs up", || has_ended.load(Ordering::SeqCst));
    }
    host.run("job", &task([from(&registry.image, "")])).exits(0);
}

/// Base64's two alphabets differ for `>`, `?` and `~` at every third byte, and for some text that is not ASCII.
fn any_password_reaches_the_registry() {
    let registry = Registry::start();
    let host = Host::started();
    let login = json!({"repositoryCredentials": {"credentialsParameter": "login"}});
    for password in ["a>b", "aa>b", "aaa>b", "???", "~~~", "пароль-ÿÿÿ"] {
        registry.demand_login("deploy", password);
        host.write("state/secrets/login", json!({"username": "deploy", "password": password}));
        host.run("job", &task([from(&registry.image, "").with(login.clone())])).exits(0);
        host.ok(&["remove", "job"]);
        until("the image is removed", || try_docker(&["rmi", &registry.image]).is_ok());
    }
    host.run("job", &task([from(&registry.image, "")])).exits(125).says("no basic auth credentials");
}

fn the_progress_of_a_pull_shows() {
    let (host, proxy) = Host::behind_proxy();
    let layer =
        |id, current| json!({"status": "Downloading", "id": id, "progressDetail": {"current": current, "total": 2048}});
    let body = format!("{}\n{}\n{}\n", layer("a", 1), layer("b", 24), layer("a", 1000));
    proxy.on(
        "POST /images/create",
        Reply::Begin(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n", body.len())),
    );
    host.run_detached("job", &task([from("127.0.0.1:1/absent:1", "")]));
    host.row_when("job", |row| row["waiting"]["progress"] == json!({"done": 1024, "total": 4096}));
    assert!(host.ok(&["ps"]).stdout.contains("1.00 KiB of 4.00 KiB"));
}

fn a_tarball_serves_a_host_without_a_registry() {
    let saved = ["ENV VERSION=plain", "ENV VERSION=packed"].map(|change| image::Temporary(image::import(change)));
    let names = saved.each_ref().map(|image| image.0.as_str());
    let (host, proxy) = Host::behind_proxy();
    host.write("state/images/notes.txt", "not a tarball");
    for (name, file) in names.into_iter().zip(["plain.tar", "packed"]) {
        docker(&["save", "--output", host.path("state/images").join(file).to_str().unwrap(), name]);
        docker(&["rmi", name]);
    }
    assert!(Command::new("gzip").arg(host.path("state/images/packed")).status().unwrap().success());
    let printed = names.map(|name| host.run("job", &task([from(name, "echo $VERSION")])).exits(0).stdout);
    assert_eq!((printed, proxy.count("POST /images/create")), (["plain\n", "packed\n"].map(String::from), 0));
    assert_eq!(host.log().matches("notes.txt\" is passed over").count(), 1);
}

fn an_image_is_collected_although_the_agent_was_killed_as_its_pull_ended() {
    let registry = Registry::start();
    let (mut host, proxy) = Host::configured_behind_proxy("[images]\nkeep_unused = 0\ncollect_every = \"200ms\"\n");
    proxy.on("POST /images/create", Reply::Withhold);
    host.run_detached("job", &task([from(&registry.image, "")]));
    until("Docker has the image", || image::exists(&registry.image));
    host.kill();
    proxy.heal();
    host.start();
    assert_eq!((host.stopped("job")["exitCode"].take(), proxy.count("POST /images/create")), (json!(0), 1));
    host.ok(&["remove", "job"]);
    until("it is collected", || !image::exists(&registry.image));
}
