//! gRPC, WebSockets and HTTP/2 through the proxy, with real clients and servers. `protocols.py` has those.

use std::path::Path;
use std::process::Command;

use crate::kit::process::Process;
use crate::kit::web::{Public, SITE, borrowing_python, curl};
use crate::kit::*;

tests![real_clients_work_and_outlast_a_new_proxy_and_a_deploy];

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docker/protocols.py");

fn client(host: &Host, args: &[&str]) -> Process {
    Process::spawn(Command::new("python3").arg(SCRIPT).args(args).current_dir(host.path("")))
}

/// A task that runs this version of the server with this machine's Python.
fn server(version: &str) -> Value {
    borrowing_python(|python| format!("exec '{python}' '{SCRIPT}' serve {version}"), &[Path::new(SCRIPT)])
}

fn stack(version: &str, grpc_port: &str, page_port: u16) -> Value {
    let route =
        |path, port| json!({"host": SITE, "path": path, "port": port, "tls": {"certificate": "crt", "key": "key"}});
    let rpc = json!({"port": 50051, "protocol": "grpc", "listen": format!("127.0.0.1:{grpc_port}")});
    let api = json!({
        "task": server(version),
        "ports": {"rpc": rpc, "chat": {"port": 8765}},
        "routes": [route("/test.Shop", "rpc"), route("/chat", "chat")],
        "rollout": {"settle": 0},
    });
    let page = runs(builtin("app", &["sample-app"])).with(json!({
        "ports": {"http": {"port": 8080, "listen": format!("127.0.0.1:{page_port}")}},
        "routes": [route("/", "http")],
        "rollout": {"settle": 0},
    }));
    json!({"services": {"api": api, "page": page}})
}

fn real_clients_work_and_outlast_a_new_proxy_and_a_deploy() {
    let (public, grpc_port, page_port) = (Public::new(), http::free_port().to_string(), http::free_port());
    let (host, https) = (Host::new().configured(&public.config()), public.https.to_string());
    host.renew_secrets("root.pem");
    host.apply(&stack("one", &grpc_port, page_port));

    let root = host.path("root.pem");
    let version = ["--cacert", root.to_str().unwrap(), "--output", "/dev/null", "--write-out", "%{http_version}"];
    until("the site has its certificate", || public.https(&version).code == Some(0));
    assert_eq!(public.https(&version).exits(0).stdout, "2");
    let without_tls = [&version[..], &["--http2-prior-knowledge"]].concat();
    assert_eq!(curl(&format!("http://page:{page_port}/"), &without_tls).exits(0).stdout, "2");
    client(&host, &["grpc_calls", &grpc_port]).finish().exits(0);
    client(&host, &["grpc_calls", &https, "root.pem"]).finish().exits(0);

    let mut calls = client(&host, &["grpc_load", &grpc_port, "deployed"]);
    let mut chat = client(&host, &["websocket", &https, "root.pem", "handed-over"]);
    let prints = |client: &mut Process, word| {
        until(&format!("a client prints {word}"), || client.stdout().contains(word) || client.has_exited());
    };
    prints(&mut calls, "one");
    prints(&mut chat, "open");
    assert_eq!(host.ok(&["restart", "longshore-ingress"]).stdout, "longshore-ingress restarted\n");
    assert_eq!(host.ok(&["wait", "longshore-ingress"]).stdout, "longshore-ingress ready\n");
    host.events.times(1, "kill", "longshore-ingress");
    host.write("handed-over", "");
    chat.finish().exits(0);

    host.apply(&stack("two", &grpc_port, page_port));
    host.events.times(1, "die", "api");
    prints(&mut calls, "two");
    host.write("deployed", "");
    calls.finish().exits(0);
}
