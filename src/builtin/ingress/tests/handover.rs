//! How a proxy ends, with a successor and without one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http_body_util::BodyExt;
use tokio::task::JoinSet;

use super::host::run_id;
use super::{Host, Http, Raw, SHORT, patiently, until};

#[tokio::test]
async fn no_request_fails_or_is_doubled_through_deploys_and_handovers() {
    let (mut host, mut app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", false)).await;
    let is_done = Arc::new(AtomicBool::new(false));
    let mut clients = JoinSet::new();
    for (address, keeps_alive) in
        [(host.service(), true), (host.http(), true), (host.service(), false), (host.http(), false)]
    {
        let is_done = is_done.clone();
        clients.spawn(async move {
            let (mut client, mut sent) = (Http::one(address).await, 0);
            while !is_done.load(Ordering::Relaxed) {
                let reply = client.send("POST shop.test/", &[], "order").await;
                assert_eq!(reply.status, 200, "{reply:?}");
                sent += 1;
                if !keeps_alive || reply.headers.contains_key("connection") {
                    client = Http::one(address).await;
                }
            }
            sent
        });
    }

    let (mut proxy, mut received) = ("first", 0);
    for (next_task, next_proxy) in [("b", "second"), ("c", "third"), ("d", "fourth")] {
        app.has_had(30).await;
        host.start_proxy(next_proxy).await;
        host.stop_proxy(proxy).await.await;
        proxy = next_proxy;

        host.web().targets.clear();
        let next_app = host.add_task(next_task).await;
        host.publish().await;
        host.report_of(proxy, |report| report.open.is_empty()).await;
        app.kill().await;
        received += app.count();
        app = next_app;
    }
    app.has_had(30).await;
    is_done.store(true, Ordering::Relaxed);
    let sent: usize = clients.join_all().await.into_iter().sum();
    assert_eq!(sent, received + app.count());
}

#[tokio::test]
async fn a_proxy_that_hands_over_keeps_its_connections_and_follows_the_tables() {
    let (mut host, a) = Host::serving().await;
    let mut idle = Http::one(host.service()).await;
    idle.ask("GET /").await;
    let mut idle_http2 = Http::two(host.service()).await;
    idle_http2.ask("GET /").await;
    let stream = Http::two(host.service()).await.begin("GET /stream", &[], Default::default()).await;
    let mut socket = Raw::websocket(host.service()).await;

    host.start_proxy("second").await;
    let ended = host.stop_proxy("first").await;
    until("HTTP/2 is told to go away", || idle_http2.is_closed()).await;
    host.web().targets.clear();
    let _b = host.add_task("b").await;
    host.publish().await;
    assert_eq!(host.report(|_| true).await.open, [(run_id("a"), 2)]);

    // The other worker thread may hear of the handover a moment later.
    let mut reply = idle.ask("POST /").await;
    while !reply.headers.contains_key("connection") {
        reply = idle.ask("POST /").await;
    }
    assert_eq!((reply.text.as_str(), reply.headers["connection"].as_bytes()), ("b", &b"close"[..]));
    a.release(1);
    assert_eq!(patiently(stream.collect()).await.unwrap().to_bytes(), "aend");
    socket.send("still here").await;
    socket.expect("still here").await;
    drop(socket);
    ended.await;
}

#[tokio::test]
async fn the_last_proxy_finishes_its_requests_and_waits_for_no_idle_connection() {
    let (mut host, app) = Host::serving().await;
    let mut idle = Http::one(host.service()).await;
    idle.ask("GET /").await;
    let waiting = Http::in_background(host.service(), "POST /wait");
    app.has_had(2).await;
    let ended = host.stop_proxy("first").await;
    // The idle connection is on the other worker thread, which has nothing to wait for.
    until("the idle connection is closed", || idle.is_closed()).await;
    app.release(1);
    assert_eq!(waiting.await.unwrap().text, "a");
    ended.await;
}

#[tokio::test]
async fn a_handover_ends_when_the_successor_is_stopped_too() {
    let (mut host, _app) = Host::serving_with(|host| host.limits.stop_grace = SHORT).await;
    let socket = Raw::websocket(host.service()).await;
    host.start_proxy("second").await;
    let first_ended = host.stop_proxy("first").await;
    host.stop_proxy("second").await.await;
    first_ended.await;
    assert_eq!(socket.rest().await, "");
}
