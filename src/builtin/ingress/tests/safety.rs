//! Bad requests, slow clients, and headers that must not pass.

use super::{Host, Http, Raw, SHORT};

#[tokio::test]
async fn an_ambiguous_request_is_refused_with_all_that_follows_it() {
    let (host, app) = Host::serving().await;
    let large = format!("GET / HTTP/1.1\r\nHost: web\r\nX: {}", "x".repeat(70_000));
    let cases = [
        ("POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 5\r\nTransfer-Encoding: chunked", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\nCONTENT-LENGTH: 5", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 5\r\nContent-Length: 6", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nContent-Length: +5", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nContent-Length : 5", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: gzip, chunked", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: identity\r\nTransfer-Encoding: chunked", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding:\r\n chunked", 400),
        ("POST / HTTP/1.0\r\nHost: web\r\nTransfer-Encoding: chunked", 400),
        ("GET / HTTP/1.1\r\nHost: web\r\nHost: other", 400),
        ("GET / HTTP/1.1\r\nHost: web\";for=1", 400),
        ("GET http://user@web/ HTTP/1.1\r\nHost: web", 400),
        ("GET web HTTP/1.1\r\nHost: web", 400),
        ("GET / HTTP/1.1", 400),
        ("CONNECT web:80 HTTP/1.1\r\nHost: web:80", 405),
        (&large, 431),
    ];
    for (head, status) in cases {
        let text = format!("{head}\r\n\r\n0\r\n\r\nGET /next HTTP/1.1\r\nHost: web\r\n\r\n");
        let answers = Raw::sending(host.service(), &text).await.rest().await;
        assert_eq!(answers[9..12].parse(), Ok(status), "{head:.80}: {answers}");
        assert_eq!((answers.matches("HTTP/1.").count(), app.count()), (1, 0), "{head:.80}: {answers}");
    }
    assert_eq!(Http::two(host.service()).await.send("GET /", &[("host", "other")], "").await.status, 400);
}

#[tokio::test]
async fn ambiguous_framing_is_also_refused_behind_a_good_request() {
    let (host, app) = Host::serving().await;
    let good = "POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    let bad = "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    let answers = Raw::sending(host.service(), &[good, bad].concat()).await.rest().await;
    assert!(answers.starts_with("HTTP/1.1 200") && answers.contains("HTTP/1.1 400"), "{answers}");
    assert_eq!(app.count(), 1);
}

#[tokio::test]
async fn a_body_that_nobody_has_read_is_never_taken_for_a_request() {
    let (host, app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", false)).await;
    let hidden = "GET /hidden HTTP/1.1\r\nHost: shop.test\r\n\r\n";
    for (name, requests) in [("unknown.test", 0), ("shop.test", 1)] {
        let head = format!("POST /early HTTP/1.1\r\nHost: {name}\r\nContent-Length: {}\r\n\r\n", hidden.len());
        let mut raw = Raw::sending(host.http(), &head).await;
        assert!(raw.expect("\r\n\r\n").await.contains("connection: close"));
        raw.send(hidden).await;
        assert!(!raw.rest().await.contains("HTTP/1.1"));
        assert_eq!(app.count(), requests);
    }
}

#[tokio::test]
async fn a_malformed_chunk_is_the_clients_error() {
    let (host, _app) = Host::serving().await;
    let request = "POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n";
    let answer = Raw::sending(host.service(), request).await.rest().await;
    assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
}

#[tokio::test]
async fn hop_by_hop_headers_pass_in_neither_direction() {
    let (host, app) = Host::serving().await;
    let sent = [
        ("connection", "X-Private, upgrade, x-forwarded-for, host"),
        ("x-private", "1"),
        ("keep-alive", "5"),
        ("proxy-authorization", "x"),
        ("te", "gzip"),
        ("upgrade", "h2c"),
    ];
    let reply = Http::one(host.service()).await.send("GET /hop", &sent, "").await;
    let seen = app.last().headers;
    assert!(sent.iter().all(|(name, _)| !seen.contains_key(*name)), "{seen:?}");
    assert!(seen.contains_key("x-forwarded-for") && seen.contains_key("host"));
    assert!(["connection", "x-secret", "keep-alive"].iter().all(|name| !reply.headers.contains_key(*name)));
}

#[tokio::test]
async fn a_target_cannot_switch_protocols_unasked() {
    let (host, _app) = Host::serving().await;
    assert_eq!(Http::once(host.service(), "GET /socket").await.status, 502);
}

#[tokio::test]
async fn forwarding_headers_are_overwritten_unless_a_trusted_proxy_has_sent_them() {
    let (mut host, app) = Host::serving().await;
    let sent = [
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "cdn.test"),
        ("x-forwarded-port", "444"),
        ("forwarded", "for=192.0.2.1"),
        ("x-real-ip", "192.0.2.1"),
        ("x-forwarded-prefix", "/p"),
        ("x_forwarded_for", "192.0.2.1"),
    ];
    let seen = async |host: &Host| {
        Http::one(host.service()).await.send("GET /", &sent, "").await;
        let headers = app.last().headers;
        sent.map(|(name, _)| headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<String>())
    };
    let own = "for=127.0.0.1;host=\"web\";proto=http";
    assert_eq!(seen(&host).await, ["127.0.0.1", "http", "web", "18080", own, "127.0.0.1", "", ""]);

    host.table.trusted_proxies = vec!["127.0.0.1/32".parse().unwrap()];
    host.publish().await;
    let both = format!("for=192.0.2.1, {own}");
    assert_eq!(seen(&host).await, ["192.0.2.1, 127.0.0.1", "https", "cdn.test", "444", &both, "192.0.2.1", "/p", ""]);
}

#[tokio::test]
async fn a_slow_head_handshake_or_body_is_given_up() {
    let (host, _app) = Host::serving_with(|host| {
        host.limits.head_time = SHORT * 3;
        host.limits.upload_stall = SHORT * 3;
        host.add_route("shop.test", "/", "web", true);
    })
    .await;
    let head = Raw::sending(host.service(), "GET / HTTP/1.1\r\nHost:").await;
    let handshake = Raw::connect(host.https()).await;
    let body = Raw::sending(host.service(), "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 9\r\n\r\nabc").await;
    assert_eq!((head.rest().await, handshake.rest().await), (String::new(), String::new()));
    assert!(body.rest().await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_client_that_does_not_read_its_answer_lets_go_of_the_target() {
    let (mut host, _app) = Host::serving_with(|host| host.web().idle_timeout = Some(SHORT * 5)).await;
    let mut unread = Vec::new();
    for mut client in [Http::one(host.service()).await, Http::two(host.service()).await] {
        unread.push((client.begin("GET /endless", &[], Default::default()).await, client));
    }
    host.web().targets.clear();
    host.publish().await;
    host.report(|report| report.open.is_empty()).await;
}

#[tokio::test]
async fn idle_strangers_make_way_for_a_new_client_and_cut_no_request() {
    let (host, app) = Host::serving_with(|host| {
        host.limits.descriptors = 20;
        host.add_route("shop.test", "/", "web", false);
    })
    .await;
    let waiting = Http::in_background(host.service(), "POST /wait");
    app.has_had(1).await;
    let mut strangers = Vec::new();
    for _ in 0..30 {
        strangers.push(Raw::sending(host.http(), "GET / HT").await);
    }
    assert_eq!(Http::once(host.http(), "GET shop.test/").await.text, "a");
    assert_eq!(strangers.remove(0).rest().await, "");
    app.release(1);
    assert_eq!(waiting.await.unwrap().text, "a");
}
