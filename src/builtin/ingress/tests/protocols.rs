//! What the proxy carries.

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc;
use http_body_util::{BodyExt, StreamBody};
use hyper::Version;
use hyper::body::Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Host, Http, Raw, SHORT, patiently, until};
use crate::spec::AppProtocol;

#[tokio::test]
async fn either_version_of_http_reaches_a_target_of_either_version() {
    let large = "0123456789".repeat(100_000);
    for (protocol, version) in [(AppProtocol::Http, Version::HTTP_11), (AppProtocol::Http2, Version::HTTP_2)] {
        let (host, app) = Host::serving_with(|host| host.web().protocol = protocol).await;
        for mut client in [Http::one(host.service()).await, Http::two(host.service()).await] {
            assert_eq!(client.ask("GET shop.test:81/a?b=c").await.text, "a");
            let seen = app.last();
            assert_eq!((seen.version, seen.uri.path(), seen.uri.query()), (version, "/a", Some("b=c")));
            let host = seen.headers.get("host").map(|host| host.to_str().unwrap());
            assert_eq!(host.xor(seen.uri.authority().map(|host| host.as_str())), Some("shop.test:81"));

            let head = client.ask("HEAD /").await;
            assert_eq!((head.status, head.text.as_str()), (200, ""));
            assert!(client.send("POST /echo", &[], &large).await.text == large);
        }
    }
}

#[tokio::test]
async fn one_connection_carries_requests_of_every_framing_even_if_they_are_pipelined() {
    let (host, app) = Host::serving().await;
    let requests = [
        "GET /1 HTTP/1.1\r\nHost: web\r\n\r\n",
        "POST /2 HTTP/1.1\r\nHost: web\r\nContent-Length: 3\r\n\r\nabc\r\n",
        "GET /3 HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
        "HEAD /4 HTTP/1.1\nHost: web\n\n",
        "GET /5 HTTP/1.0\r\n\r\n",
    ];
    let answers = Raw::sending(host.service(), &requests.concat()).await.rest().await;
    assert_eq!(answers.matches(" 200 OK\r\n").count(), 5, "{answers}");
    let seen = app.state.requests.lock().unwrap();
    assert_eq!(seen.iter().map(|(head, _)| head.uri.path()).collect::<String>(), "/1/2/3/4/5");
    assert_eq!(seen[2].0.headers["transfer-encoding"], "chunked");
    assert_eq!(seen[4].0.headers["host"], "web");
}

#[tokio::test]
async fn a_head_may_arrive_byte_by_byte() {
    let (host, _app) = Host::serving().await;
    let mut raw = Raw::connect(host.service()).await;
    for character in "\r\nGET / HTTP/1.1\r\nHost: web\r\n\r\n".chars() {
        raw.send(&character.to_string()).await;
        tokio::task::yield_now().await;
    }
    assert!(raw.expect("\r\n\r\na").await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_client_is_told_to_continue() {
    let (host, app) = Host::serving().await;
    let head = "PUT / HTTP/1.1\r\nHost: web\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let mut raw = Raw::sending(host.service(), head).await;
    raw.expect("HTTP/1.1 100 Continue\r\n\r\n").await;
    raw.send("ok").await;
    assert!(raw.expect("\r\n\r\na").await.starts_with("HTTP/1.1 200"));
    assert!(!app.last().headers.contains_key("expect"));
}

#[tokio::test]
async fn a_client_that_has_closed_its_side_gets_its_answer() {
    let (host, _app) = Host::serving().await;
    let mut raw = Raw::sending(host.service(), "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 1\r\n\r\nx").await;
    raw.0.shutdown().await.unwrap();
    assert!(raw.rest().await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn the_cookies_of_http2_are_joined_for_http1() {
    let (host, app) = Host::serving().await;
    Http::two(host.service()).await.send("GET /", &[("cookie", "a=1"), ("cookie", "b=2")], "").await;
    assert_eq!(Vec::from_iter(app.last().headers.get_all("cookie")), ["a=1; b=2"]);
}

#[tokio::test]
async fn grpc_streams_in_both_directions_and_ends_with_its_trailers() {
    let (host, app) = Host::serving_with(|host| host.web().protocol = AppProtocol::Grpc).await;
    let (messages, body) = mpsc::unbounded::<Bytes>();
    let body = StreamBody::new(body.map(|bytes| Ok(Frame::data(bytes)))).boxed_unsync();
    let mut answer = Http::two(host.service()).await.begin("POST /echo", &[("te", "trailers")], body).await;
    for message in ["one", "two"] {
        messages.unbounded_send(message.into()).unwrap();
        assert_eq!(patiently(answer.frame()).await.unwrap().unwrap().into_data().unwrap(), message);
    }
    drop(messages);
    assert_eq!(patiently(answer.collect()).await.unwrap().trailers().unwrap()["grpc-status"], "0");
    assert_eq!(app.last().headers["te"], "trailers");
}

#[tokio::test]
async fn more_streams_than_one_connection_takes_all_reach_the_target() {
    let (host, app) = Host::serving_with(|host| {
        host.web().protocol = AppProtocol::Grpc;
        host.limits.threads = 1;
    })
    .await;
    let mut streams = Vec::new();
    for _ in 0..3 {
        let mut client = Http::two(host.service()).await;
        for _ in 0..80 {
            streams.push(client.begin("POST /stream", &[], Default::default()).await);
        }
    }
    assert_eq!(app.count(), 240);
}

#[tokio::test]
async fn a_websocket_is_carried_in_both_directions() {
    let (host, _app) = Host::serving().await;
    let mut socket = Raw::websocket(host.service()).await;
    socket.send("ping").await;
    socket.expect("ping").await;
    socket.0.shutdown().await.unwrap();
    assert_eq!(socket.rest().await, "bye");
}

#[tokio::test]
async fn tcp_is_carried_whole_and_either_side_may_close_first() {
    let (host, _app) = Host::serving_with(|host| host.web().protocol = AppProtocol::Tcp).await;
    let sent: Vec<u8> = (0..8_000_000u32).map(|number| (number % 251) as u8).collect();
    let (mut reader, mut writer) = Raw::connect(host.service()).await.0.into_split();
    let mut received = Vec::new();
    let write = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
    patiently(async { tokio::try_join!(write, reader.read_to_end(&mut received)) }).await.unwrap();
    assert!(received == [&sent[..], b"bye"].concat());
}

#[tokio::test]
async fn a_slow_answer_gets_504_and_one_that_has_begun_is_cut() {
    for has_request_timeout in [true, false] {
        let (host, _app) = Host::serving_with(|host| match has_request_timeout {
            true => host.web().request_timeout = Some(SHORT * 5),
            false => host.web().idle_timeout = Some(SHORT * 5),
        })
        .await;
        let check = async |is_http2| {
            let mut client = Http::over(Raw::connect(host.service()).await.0, is_http2).await;
            assert_eq!(client.ask("GET /wait").await.status, 504);
            let answer = client.begin("GET /stream", &[], Default::default()).await;
            patiently(answer.collect()).await.unwrap_err();
        };
        tokio::join!(check(false), check(true));
    }
}

#[tokio::test]
async fn idle_connections_of_every_kind_are_closed() {
    let (host, _app) = Host::serving_with(|host| host.web().idle_timeout = Some(SHORT * 5)).await;
    let (tcp, _tcp_app) = Host::serving_with(|host| {
        host.web().protocol = AppProtocol::Tcp;
        host.web().idle_timeout = Some(SHORT);
    })
    .await;
    let mut clients = [Http::one(host.service()).await, Http::two(host.service()).await];
    for client in &mut clients {
        client.ask("GET /").await;
    }
    let silent = [Raw::connect(host.service()).await, Raw::websocket(host.service()).await];
    for raw in silent.into_iter().chain([Raw::connect(tcp.service()).await]) {
        assert_eq!(raw.rest().await, "");
    }
    until("both connections are closed", || clients.iter().all(Http::is_closed)).await;
}
