//! Getting images onto the host.

use crate::kit::proxy::Reply;
use crate::kit::registry::Registry;
use crate::kit::*;

tests![
    an_absent_image_is_pulled,
    a_daemon_whose_pull_is_denied_comes_up_unaided_once_it_is_not,
    a_pull_that_fails_inside_a_good_answer_has_failed,
    a_stalled_pull_holds_up_no_other_task,
    an_image_that_is_removed_before_the_create_is_pulled_again,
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
