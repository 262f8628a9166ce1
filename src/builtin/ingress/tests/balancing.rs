//! Which target gets a request, and when a target is let go of.

use std::sync::atomic::Ordering;
use std::time::Duration;

use http_body_util::BodyExt;

use super::host::run_id;
use super::{App, Host, Http, PATIENCE, Raw, SHORT, patiently, until};
use crate::model::ingress::Report;
use crate::spec::AppProtocol;

async fn answers(client: &mut Http, count: usize) -> String {
    let mut names = String::new();
    for _ in 0..count {
        names += &client.ask("GET /").await.text;
    }
    names
}

fn failure_of<'a>(report: &'a Report, task: &str) -> Option<&'a str> {
    report.checks.iter().find(|check| check.run == run_id(task))?.failure.as_deref()
}

#[tokio::test]
async fn the_target_with_the_fewest_open_requests_is_chosen_and_ties_rotate() {
    let (mut host, a) = Host::serving().await;
    let _b = host.add_task("b").await;
    host.publish().await;
    let mut client = Http::one(host.service()).await;
    assert_eq!(answers(&mut client, 4).await, "abab");

    let _waiting = Http::in_background(host.service(), "GET /wait");
    a.has_had(3).await;
    assert_eq!(answers(&mut client, 3).await, "bbb");
}

#[tokio::test]
async fn a_new_target_gets_nothing_until_it_has_passed_its_check() {
    for protocol in [AppProtocol::Http, AppProtocol::Grpc] {
        let (mut host, _a) = Host::serving_with(|host| host.web().protocol = protocol).await;
        let b = host.add_task("b").await;
        b.state.is_healthy.store(false, Ordering::Relaxed);
        host.web().targets[1].check = Some("/healthz".into());
        host.web().targets[1].is_confirmed = false;
        host.publish().await;
        host.report(|report| failure_of(report, "b") == Some("GET /healthz answers 503")).await;
        let mut client = Http::one(host.service()).await;
        assert_eq!(answers(&mut client, 3).await, "aaa");

        b.state.is_healthy.store(true, Ordering::Relaxed);
        host.report(|report| failure_of(report, "b").is_none()).await;
        assert_eq!(answers(&mut client, 2).await, "ba");
    }
}

#[tokio::test]
async fn a_failing_target_is_taken_out_unless_all_fail() {
    let (mut host, a) = Host::serving().await;
    let b = host.add_task("b").await;
    host.web().targets.iter_mut().for_each(|target| target.check = Some("/healthz".into()));
    host.add_route("shop.test", "/", "web", false);
    host.publish().await;
    a.state.is_healthy.store(false, Ordering::Relaxed);
    host.report(|report| failure_of(report, "a").is_some()).await;
    assert_eq!(a.state.last_check.lock().unwrap().as_ref().unwrap().headers["host"], "shop.test");
    let mut client = Http::one(host.service()).await;
    assert_eq!(answers(&mut client, 3).await, "bbb");

    b.state.is_healthy.store(false, Ordering::Relaxed);
    host.report(|report| failure_of(report, "b").is_some()).await;
    assert_eq!(answers(&mut client, 2).await, "ab");
}

#[tokio::test]
async fn a_request_or_connection_is_held_until_a_target_has_passed() {
    for (protocol, end) in [(AppProtocol::Http, "\r\n\r\na"), (AppProtocol::Tcp, "body")] {
        let mut host = Host::new();
        host.web().protocol = protocol;
        host.start_proxy("first").await;
        let mut raw =
            Raw::sending(host.service(), "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 4\r\n\r\nbody").await;
        host.publish().await;
        let _app = host.add_task("a").await;
        host.web().targets[0].is_confirmed = false;
        host.publish().await;
        raw.expect(end).await;
    }
}

#[tokio::test]
async fn a_request_is_held_while_its_only_target_refuses_connections() {
    let (host, mut app) = Host::serving().await;
    app.kill().await;
    let held = Http::in_background(host.service(), "POST /");
    let refusal = format!("port {} refuses connections", app.address.port());
    host.report(|report| failure_of(report, "a") == Some(&refusal)).await;
    let _again = App::start("a", app.address, AppProtocol::Http).await;
    assert_eq!(held.await.unwrap().text, "a");
}

#[tokio::test]
async fn after_the_hold_only_a_client_on_the_host_is_told_the_name_of_the_service() {
    let mut host = Host::new();
    host.web().hold = SHORT;
    host.add_route("shop.test", "/", "web", false);
    host.start_proxy("first").await;
    let inside = Http::once(host.service(), "GET /").await;
    assert_eq!((inside.status, &*inside.text), (503, "web has no task that takes requests; run `longshore why web`\n"));
    let outside = Http::once(host.http(), "GET shop.test/").await;
    assert_eq!((outside.status, &*outside.text), (503, "Service Unavailable\n"));
}

#[tokio::test]
async fn a_post_goes_elsewhere_with_its_body_if_a_target_refuses_the_connection() {
    let (mut host, mut a) = Host::serving_with(|host| host.limits.interval = PATIENCE).await;
    let b = host.add_task("b").await;
    host.publish().await;
    a.kill().await;
    assert_eq!(Http::one(host.service()).await.send("POST /echo", &[], "order").await.text, "order");
    assert_eq!(b.count(), 1);
}

#[tokio::test]
async fn only_an_idempotent_request_without_a_body_is_sent_twice() {
    let cases = [("GET", "", 200), ("DELETE", "", 200), ("PUT", "x", 502), ("POST", "", 502), ("PATCH", "x", 502)];
    for protocol in [AppProtocol::Http, AppProtocol::Http2] {
        for (method, body, status) in cases {
            let (mut host, a) = Host::serving_with(|host| host.web().protocol = protocol).await;
            let b = host.add_task("b").await;
            host.publish().await;
            a.state.is_fragile.store(true, Ordering::Relaxed);
            let reply = Http::one(host.service()).await.send(&format!("{method} /fragile"), &[], body).await;
            assert_eq!((reply.status, a.count(), b.count()), (status, 1, usize::from(status == 200)), "{method}");
        }
    }
}

#[tokio::test]
async fn a_request_that_breaks_every_target_is_given_up() {
    let (host, app) = Host::serving().await;
    app.state.is_fragile.store(true, Ordering::Relaxed);
    assert_eq!((Http::once(host.service(), "GET /fragile").await.status, app.count()), (502, 3));
}

#[tokio::test]
async fn a_post_takes_only_a_connection_that_the_target_is_not_about_to_close() {
    for protocol in [AppProtocol::Http, AppProtocol::Http2] {
        for (fresh_for, is_reused) in [(Duration::ZERO, false), (PATIENCE, true)] {
            let (host, app) = Host::serving_with(|host| {
                host.web().protocol = protocol;
                host.limits.fresh_for = fresh_for;
            })
            .await;
            let mut client = Http::one(host.service()).await;
            for line in ["GET /", "GET /", "POST /"] {
                client.ask(line).await;
            }
            let ports: Vec<_> = app.state.requests.lock().unwrap().iter().map(|(_, port)| *port).collect();
            assert_eq!((ports[0] == ports[1], ports[1] == ports[2]), (true, is_reused));
        }
    }
}

#[tokio::test]
async fn a_leaving_target_is_reported_until_its_last_answer_and_websocket_have_ended() {
    let (mut host, a) = Host::serving().await;
    let waiting = Http::in_background(host.service(), "POST /wait");
    a.has_had(1).await;
    let stream = Http::two(host.service()).await.begin("GET /stream", &[], Default::default()).await;
    let socket = Raw::websocket(host.service()).await;
    let mut client = Http::one(host.service()).await;
    assert_eq!(answers(&mut client, 1).await, "a");

    host.web().targets.clear();
    let _b = host.add_task("b").await;
    host.publish().await;
    assert_eq!(host.report(|_| true).await.open, [(run_id("a"), 3)]);
    assert_eq!(answers(&mut client, 2).await, "bb");

    a.release(2);
    assert_eq!(waiting.await.unwrap().text, "a");
    assert_eq!(patiently(stream.collect()).await.unwrap().to_bytes(), "aend");
    host.report(|report| report.open == [(run_id("a"), 1)]).await;
    drop(socket);
    host.report(|report| report.open.is_empty()).await;
    until("the idle connections are closed", || a.state.connections.load(Ordering::Relaxed) == 0).await;
}

#[tokio::test]
async fn a_leaving_target_is_reported_until_its_tcp_connections_have_ended() {
    let (mut host, _app) = Host::serving_with(|host| host.web().protocol = AppProtocol::Tcp).await;
    let mut raw = Raw::sending(host.service(), "before").await;
    raw.expect("before").await;
    host.web().targets.clear();
    host.publish().await;
    assert_eq!(host.report(|_| true).await.open, [(run_id("a"), 1)]);
    raw.send("after").await;
    raw.expect("after").await;
    drop(raw);
    host.report(|report| report.open.is_empty()).await;
}

#[tokio::test]
async fn a_request_ends_when_its_client_has_gone() {
    let (mut host, app) = Host::serving().await;
    let raw = Raw::sending(host.service(), "GET /wait HTTP/1.1\r\nHost: web\r\n\r\n").await;
    app.has_had(1).await;
    host.web().targets.clear();
    host.publish().await;
    assert_eq!(host.report(|_| true).await.open.len(), 1);
    drop(raw);
    host.report(|report| report.open.is_empty()).await;
}

#[tokio::test]
async fn a_held_request_never_reaches_the_next_owner_of_a_dead_targets_address() {
    let (mut host, mut dead) = Host::serving().await;
    dead.kill().await;
    let held = Http::in_background(host.service(), "GET /");
    host.report(|report| failure_of(report, "a").is_some()).await;
    host.web().targets.clear();
    host.publish().await;
    let stranger = App::start("stranger", dead.address, AppProtocol::Http).await;
    let _b = host.add_task("b").await;
    host.publish().await;
    assert_eq!((held.await.unwrap().text.as_str(), stranger.count()), ("b", 0));
}
