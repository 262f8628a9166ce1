//! Tokens, the checks against other sites, and the record of who has asked for what.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::harness::*;
use crate::server::access::{Hosts, Tokens, for_own_pages_only, require_token};
use crate::server::listener::{Limits, serve_connection};
use crate::server::v1;
use crate::sim::testing::{Crash, DiskSpace, Fault};

const CANARY: &str = "c4nary-value";

/// An agent's routes as its socket has them, and as its listener does.
struct Listener {
    socket: Router,
    guarded: Router,
}

impl Listener {
    async fn of(agent: &Agent) -> Listener {
        let engine = agent.host.engine.clone();
        let tokens = Tokens::load(agent.host.ports.store.clone(), Box::new(|| Ok("0".repeat(64)))).await;
        let tokens = Arc::new(tokens.unwrap());
        let socket = agent.socket_routes().merge(v1::tokens::table().into_router((tokens.clone(), engine.clone())));
        Listener { guarded: require_token(socket.clone(), tokens, engine), socket }
    }

    async fn on_socket(&self, method: &str, route: &str, body: Value) -> Reply {
        call(self.socket.clone(), request(method, route, body.to_string().into())).await
    }

    async fn token(&self, name: &str, read_only: bool) -> String {
        text(&self.on_socket("POST", "tokens", json!({"name": name, "readOnly": read_only})).await.ok()["token"])
    }

    async fn send(&self, token: &str, method: &str, route: &str, body: Value) -> Reply {
        call(self.guarded.clone(), with_token(token, method, route, body)).await
    }

    async fn accepts(&self, token: &str) -> bool {
        self.send(token, "GET", "status", json!({})).await.status == 200
    }
}

fn with_token(token: &str, method: &str, route: &str, body: Value) -> axum::extract::Request {
    let mut request = request(method, route, body.to_string().into());
    request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    request.headers_mut().insert("longshore-user", "somebody else".parse().unwrap());
    request
}

fn stack_with_values(value: &str) -> Value {
    let private = workload(container("main").with(json!({"environment": [{"name": "PASSWORD", "value": value}]})));
    json!({"services": {"web": private}, "jobs": {"report": private.clone().with(json!({"schedule": "0 3 * * *"}))}})
}

#[tokio::test(start_paused = true)]
async fn only_a_known_token_gets_an_answer_and_the_store_has_only_its_hash() {
    let agent = Agent::with_stack(small_stack()).await;
    let listener = Listener::of(&agent).await;
    let token = listener.token("ci", false).await;
    for route in ["status", "tokens", "no-such-route", "/metrics"] {
        let reply = call(listener.guarded.clone(), request("GET", route, Body::empty())).await;
        reply.fails(401, "unauthorized", "longshore token create");
        assert_eq!(reply.headers["www-authenticate"], "Bearer");
        listener.send(&token[..token.len() - 1], "GET", route, json!({})).await.fails(401, "unauthorized", "unknown");
    }
    assert!(listener.accepts(&token).await && Listener::of(&agent).await.accepts(&token).await);
    listener.on_socket("POST", "tokens", json!({"name": "ci"})).await.fails(409, "in-use", "already");

    let secret = token.split('_').nth(1).unwrap();
    let stored = agent.host.ports.store.scan(String::new()).await.unwrap().into_values().flatten().collect();
    let listed = listener.on_socket("GET", "tokens", json!({})).await.text;
    assert!(
        !String::from_utf8(stored).unwrap().contains(secret) && !listed.contains("sha256") && !listed.contains(secret)
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_only_token_changes_nothing_and_sees_no_value_on_any_route() {
    let agent = Agent::with_stack(stack_with_values(&format!("{CANARY}-1"))).await;
    agent.deploy(stack_with_values(&format!("{CANARY}-2"))).await;
    let listener = Listener::of(&agent).await;
    let (full, reader) = (listener.token("full", false).await, listener.token("reader", true).await);
    let with_values = "history?stack=test&showValues=true";
    assert!(listener.send(&full, "GET", with_values, json!({})).await.text.contains(CANARY));
    listener.send(&reader, "GET", with_values, json!({})).await.fails(403, "forbidden", "read-only");

    for operation in v1::table().into_operations().into_iter().chain(v1::tokens::table().into_operations()) {
        let route = operation.path[1..].replace("{name}", "full");
        if operation.method != "GET" {
            listener.send(&reader, operation.method.as_str(), &route, json!({})).await.fails(
                403,
                "forbidden",
                "read-only",
            );
            continue;
        }
        let mut answered = 0;
        for query in ["", "target=web", "target=report", "stack=test", "stack=test&release=1"] {
            let request = with_token(&reader, "GET", &format!("{route}?{query}"), json!({}));
            let response = listener.guarded.clone().oneshot(request).await.unwrap();
            answered += usize::from(response.status() == 200);
            let chunks = response.into_body().into_data_stream().take_until(sleep(Duration::from_secs(1)));
            let content = chunks.map(|chunk| chunk.unwrap().to_vec()).concat().await;
            assert!(!String::from_utf8(content).unwrap().contains(CANARY), "{route}?{query}");
        }
        assert!(answered > 0, "{route} was never read");
    }
}

#[tokio::test(start_paused = true)]
async fn revoking_a_token_breaks_off_its_streams_and_its_exec_and_no_others() {
    let agent = Agent::with_stack(small_stack()).await;
    let listener = Listener::of(&agent).await;
    let (doomed, other) = (listener.token("doomed", false).await, listener.token("other", false).await);
    let watch = async |token| {
        let response = listener.guarded.clone().oneshot(with_token(token, "GET", "watch", json!({}))).await.unwrap();
        let mut lines = response.into_body().into_data_stream();
        lines.next().await.unwrap().unwrap();
        lines
    };
    let (mut revoked, mut kept) = (watch(&doomed).await, watch(&other).await);
    let (mut exec, server) = tokio::io::duplex(4_096);
    tokio::spawn(serve_connection(server, listener.guarded.clone(), Limits::API, Arc::default()));
    let body = json!({"target": "web", "command": {"argv": ["cat"]}}).to_string();
    let head = format!("Authorization: Bearer {doomed}\r\nConnection: upgrade\r\nUpgrade: longshore-exec\r\n");
    let request = format!("POST /api/v1/exec HTTP/1.1\r\n{head}Content-Length: {}\r\n\r\n{body}", body.len());
    exec.write_all(request.as_bytes()).await.unwrap();
    let mut answer = Vec::new();
    assert!(timeout(LONG, exec.read_to_end(&mut answer)).await.is_err() && answer.starts_with(b"HTTP/1.1 101"));

    assert_eq!(listener.send(&doomed, "DELETE", "tokens/doomed", json!({})).await.ok()["name"], "doomed");
    assert!(timeout(LONG, revoked.next()).await.unwrap().unwrap().is_err());
    timeout(LONG, exec.read_to_end(&mut answer)).await.unwrap().unwrap();
    assert!(!listener.accepts(&doomed).await && !Listener::of(&agent).await.accepts(&doomed).await);
    listener.send(&other, "POST", "drain", json!({})).await.ok();
    assert!(kept.next().await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_was_answered_outlasts_any_crash_and_a_full_disk_does_not_delay_it() {
    for crash in [Crash::KillBefore, Crash::KillDuring, Crash::KillAfter, Crash::PowerLoss] {
        for effects_before in 0..2 {
            let mut agent = Agent::start().await;
            let listener = Listener::of(&agent).await;
            let (doomed, other) = (listener.token("doomed", false).await, listener.token("other", false).await);
            agent.host.crash_after(effects_before, crash);
            let revocation = listener.socket.oneshot(request("DELETE", "tokens/doomed", Body::empty()));
            let is_answered = timeout(LONG, revocation).await.is_ok_and(|response| response.unwrap().status() == 200);
            assert_eq!(is_answered, effects_before > 0, "{crash:?}");
            agent.host.restart_agent().await;
            let listener = Listener::of(&agent).await;
            let is_listed = listener.on_socket("GET", "tokens", json!({})).await.text.contains("doomed");
            assert_eq!((listener.accepts(&doomed).await, listener.accepts(&other).await), (is_listed, true));
            assert!(!(is_answered && is_listed), "{crash:?}");
        }
    }
    let agent = Agent::start().await;
    let listener = Listener::of(&agent).await;
    let token = listener.token("doomed", false).await;
    agent.host.inject(Fault::Disk(DiskSpace::None, LONG)).await;
    listener.on_socket("DELETE", "tokens/doomed", json!({})).await.fails(507, "store", "only until the agent restarts");
    assert!(!listener.accepts(&token).await);
}

#[tokio::test(start_paused = true)]
async fn each_change_is_on_disk_with_its_tokens_name_when_it_is_answered() {
    let mut agent = Agent::with_stack(small_stack()).await;
    let listener = Listener::of(&agent).await;
    let token = listener.token("ci", false).await;
    listener.send(&token, "POST", "scale", json!({"counts": {"web": 3}, "dryRun": true})).await.ok();
    listener.send(&token, "POST", "restart", json!({"target": "nothing"})).await.fails(404, "not-found", "nothing");
    listener.send(&token, "POST", "scale", json!({"counts": {"web": 2}})).await.ok();
    listener.send(&token, "POST", "restart", json!({"target": "web"})).await.ok();
    listener.send(&token, "POST", "drain", json!({})).await.ok();
    agent.host.restart_agent().await;

    let mut events = agent.get("events").await.lines();
    events.retain(|event| event["event"] == "requested" && event["by"] == "token ci");
    let actions = ["scale web to 2", "restart web", "drain the host"];
    assert_eq!(column(&events, "message"), actions.map(|action| format!("token ci asks to {action}")));
    assert_eq!(agent.get("history?stack=test").await.ok()[1]["by"], "token ci");
}

#[tokio::test]
async fn a_forged_request_and_a_rebound_name_are_refused() {
    let status = async |hosts, method, path, headers: &[(&'static str, &str)]| {
        let mut request = request(method, path, Body::empty());
        for &(name, value) in headers {
            request.headers_mut().insert(name, value.parse().unwrap());
        }
        let reply = call(for_own_pages_only(Router::new().fallback(async || ()), hosts), request).await;
        assert!(reply.headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
        reply.status
    };
    for (host, expected) in [
        ("127.0.0.1:80", 200),
        ("[::1]:80", 200),
        ("LOCALHOST", 200),
        ("rebound.example:80", 403),
        ("127.0.0.1.example", 403),
        ("localhost.example", 403),
        ("", 403),
    ] {
        assert_eq!(status(Hosts::Loopback, "GET", "/", &[("host", host)]).await, expected, "{host}");
    }
    for (header, expected) in [
        (("origin", "https://box:7443"), 200),
        (("origin", "https://box:1"), 403),
        (("origin", "null"), 403),
        (("sec-fetch-site", "same-origin"), 200),
        (("sec-fetch-site", "same-site"), 403),
        (("sec-fetch-site", "cross-site"), 403),
    ] {
        for method in ["GET", "POST"] {
            assert_eq!(
                status(Hosts::Any, method, "drain", &[("host", "box:7443"), header]).await,
                expected,
                "{header:?}"
            );
        }
        assert_eq!(status(Hosts::Any, "GET", "/", &[("host", "box:7443"), header]).await, 200);
    }
}
