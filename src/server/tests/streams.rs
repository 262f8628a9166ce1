//! The routes of the native API that stream: `watch`, `events`, `logs`, `trace` and `exec`.

mod kept_logs;

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::codec::Framed;

use super::harness::*;
use crate::model::api_v1::{Frame, FrameCodec};
use crate::model::{State, Stream};
use crate::server::listener::{Limits, serve_connection};
use crate::sim::testing::Program;

#[tokio::test(start_paused = true)]
async fn watch_sends_a_snapshot_at_once_and_another_after_each_change() {
    let agent = Agent::with_stack(small_stack()).await;
    let mut watch = agent.follow("watch").await;
    let first = watch.next().await.unwrap();
    assert_eq!(first, json!({"host": agent.get("status").await.ok(), "tasks": agent.get("tasks?all=true").await.ok()}));
    assert!(watch.is_quiet().await);
    agent.post("drain", json!({})).await.ok();
    watch.find(|snapshot| snapshot["host"]["drain"]["state"] == "drained").await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_task_leaves_out_the_others_and_their_changes() {
    let agent = Agent::with_stack(small_stack()).await;
    let id = agent.run("job", task([container("main")])).await;
    agent.wait_for("job", State::Running).await;
    let mut watch = agent.follow(&format!("watch?task={id}")).await;
    let mut first = watch.next().await.unwrap();
    assert_eq!(first["host"]["workloads"], json!([]));
    assert_eq!(column(&items(first["tasks"].take()), "name"), ["job"]);
    agent.post("stop", json!({"target": "web"})).await.ok();
    assert!(watch.is_quiet().await);
    agent.host.exit("job", 4);
    watch.find(|snapshot| snapshot["tasks"][0]["exitCode"] == 4).await;
}

#[tokio::test(start_paused = true)]
async fn events_are_chosen_by_cursor_time_and_target() {
    let agent = Agent::with_stack(small_stack()).await;
    let all = agent.get("events").await.lines();
    assert!(all.iter().zip(1..).all(|(event, cursor)| event["cursor"] == cursor), "{all:?}");
    assert_eq!(agent.get("events?after=2").await.lines(), all[2..]);
    assert!(agent.get(&format!("events?after={}", all.len())).await.lines().is_empty());
    agent.get("events?after=9999").await.fails(400, "invalid", "there is no event 9999");
    let recent = agent.get(&format!("events?since={}", text(&all.last().unwrap()["at"]))).await.lines();
    assert!(!recent.is_empty() && recent.len() < all.len() && all.ends_with(&recent));
    let of_web: Vec<_> = all.into_iter().filter(|event| event["name"] == "web").collect();
    assert_eq!(agent.get("events?target=web").await.lines(), of_web);
}

#[tokio::test(start_paused = true)]
async fn a_removed_target_still_has_its_events() {
    let agent = Agent::with_stack(small_stack()).await;
    let id = text(&agent.rows("web").await[0]["id"]);
    agent.post("stop", json!({"target": "web", "remove": true})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.host.workloads.len() == 1).await;
    let kinds = ["applied", "started", "stopped", "removed"];
    assert_eq!(agent.events("web", &kinds).await, kinds);
    assert_eq!(agent.events(&id[..8], &kinds).await, ["started", "stopped"]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_of_events_gets_each_once() {
    let agent = Agent::start().await;
    let mut follower = agent.follow("events?follow=true").await;
    assert!(follower.is_quiet().await);
    let mut count = 0;
    for stack in [small_stack(), json!({"name": "other", "services": {"api": idle()}})] {
        agent.deploy(stack).await;
        for event in agent.get(&format!("events?after={count}")).await.lines() {
            assert_eq!(follower.next().await, Some(event));
            count += 1;
        }
    }
    assert!(count > 0 && follower.is_quiet().await);
}

#[tokio::test(start_paused = true)]
async fn logs_are_chosen_by_target_container_and_run() {
    let agent = Agent::with_stack(json!({"daemons": {"logs": {"task": task([container("a"), container("b")])}}})).await;
    agent.run("job", task([running(Program::job(100, 0))])).await;
    agent.wait_for("job", State::Stopped).await;
    let read = async |query: &str, field| column(&agent.get(&format!("logs?{query}")).await.lines(), field);
    assert_eq!(read("", "name").await, ["logs", "logs"]);
    assert_eq!(read("since=1971-01-01T00:00:00Z", "name").await, ["logs", "logs", "job"]);
    assert_eq!(read("target=job", "text").await, ["up\n"]);
    assert_eq!(read("target=logs&container=b", "container").await, ["b"]);
    assert!(read("target=logs&tail=0", "text").await.is_empty());
    assert!(read("target=logs&tail=0&until=2999-01-01T00:00:00Z", "text").await.is_empty());
    agent.get("logs?target=logs&container=c").await.fails(404, "not-found", "choose among [a, b]");
    agent.get("logs?target=logs&previous=true").await.fails(404, "not-found", "no earlier run");
    agent.get("logs?follow=true&until=2999-01-01T00:00:00Z").await.fails(400, "invalid", "cannot be combined");

    let first_run = read("target=logs", "runtimeId").await;
    agent.post("restart", json!({"target": "logs"})).await.ok();
    agent.settle().await;
    assert_ne!(read("target=logs", "runtimeId").await, first_run);
    assert_eq!(read("target=logs&previous=true", "runtimeId").await, first_run);
}

#[tokio::test(start_paused = true)]
async fn a_follower_of_logs_picks_up_a_new_container_and_ends_with_its_target() {
    let agent = Agent::with_stack(small_stack()).await;
    let mut follower = agent.follow("logs?target=web&follow=true").await;
    let first = follower.next().await.unwrap();
    assert!(follower.is_quiet().await);
    agent.host.exit("web", 1);
    assert_ne!(follower.next().await.unwrap()["runtimeId"], first["runtimeId"]);
    agent.post("stop", json!({"target": "web", "remove": true})).await.ok();
    assert_eq!(follower.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_trace_has_the_messages_so_far_and_can_be_followed() {
    let agent = Agent::traced().await;
    agent.deploy(small_stack()).await;
    assert!(
        agent.get("trace").await.lines().iter().any(|entry| entry["kind"] == "Apply" && entry["sender"] == "client")
    );
    let mut follower = agent.follow("trace?follow=true").await;
    follower.find(|entry| entry["kind"] == "Apply").await;
    agent.post("drain", json!({})).await.ok();
    follower.find(|entry| entry["kind"] == "Drain").await;
}

/// Sends `POST /exec` on a connection of its own. Gives the head of the response, and the connection.
pub async fn exec(agent: &Agent, body: &Value) -> (String, Framed<DuplexStream, FrameCodec>) {
    let (mut client, server) = tokio::io::duplex(4_096);
    tokio::spawn(serve_connection(server, agent.socket_routes(), Limits::SOCKET, Arc::default()));
    let body = body.to_string();
    let headers = format!("Connection: upgrade\r\nUpgrade: longshore-exec\r\nContent-Length: {}\r\n", body.len());
    client.write_all(format!("POST /api/v1/exec HTTP/1.1\r\n{headers}\r\n{body}").as_bytes()).await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await.unwrap().into());
    }
    (head, Framed::new(client, FrameCodec::default()))
}

#[tokio::test(start_paused = true)]
async fn exec_relays_input_output_sizes_and_the_exit_code() {
    let agent = Agent::with_stack(json!({"services": {"web": {"task": task([container("a"), container("b")])}}})).await;
    let (head, mut channel) =
        exec(&agent, &json!({"target": "web", "container": "b", "command": {"argv": ["cat"]}})).await;
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("upgrade: longshore-exec"), "{head}");
    for frame in [Frame::Resize([24, 80]), Frame::Input("hello".into()), Frame::Input("".into())] {
        channel.send(frame).await.unwrap();
    }
    let frames: Vec<_> = channel.map(Result::unwrap).collect().await;
    let [Frame::Output(Stream::Stdout, out), Frame::Output(Stream::Stderr, err), Frame::Exit(3)] = &frames[..] else {
        panic!("{frames:?}");
    };
    assert_eq!([out, err], ["hello", "bye"]);
    assert_eq!(*agent.docker.sizes.lock().unwrap(), [[24, 80]]);
    let second = text(&agent.rows("web").await[0]["containers"][1]["runtimeId"]);
    assert_eq!(agent.docker.commands.lock().unwrap()[0].0.as_str(), second);
}

#[tokio::test(start_paused = true)]
async fn exec_says_why_it_cannot_start_or_has_no_exit_code() {
    let agent = Agent::with_stack(small_stack()).await;
    let command = |target, program| json!({"target": target, "command": {"argv": [program]}});
    agent.post("exec", command("web", "cat")).await.fails(400, "invalid", "ask for an upgrade to longshore-exec");

    let (_, mut channel) = exec(&agent, &command("web", "lost")).await;
    channel.send(Frame::Input("".into())).await.unwrap();
    let frames: Vec<_> = channel.map(Result::unwrap).collect().await;
    assert!(matches!(frames.last(), Some(Frame::Failed(why)) if why == "Docker has gone"), "{frames:?}");

    agent.post("stop", json!({"target": "web"})).await.ok();
    agent.wait_for("web", State::Stopped).await;
    let cases = [
        (command("logs", "absent"), 502, r#""docker","message":"Docker could not run it: no such file"#),
        (command("web", "cat"), 409, r#""in-use","message":"it is not running"#),
        (command("test", "cat"), 404, r#""not-found","message":"test is a stack"#),
    ];
    for (request, status, words) in cases {
        let (head, channel) = exec(&agent, &request).await;
        let mut body = String::new();
        channel.into_inner().read_to_string(&mut body).await.unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")) && body.contains(words), "{head}{body}");
    }
}
