//! No request fails or is doubled, whatever replaces the tasks or the proxy, with an application that dies at once.

use std::net::TcpListener;

use crate::kit::load::{Load, post};
use crate::kit::*;

tests![
    no_request_fails_through_deploys_a_bad_release_a_scale_down_and_kills_of_the_agent,
    an_upgrade_and_a_restart_hand_over_to_a_new_proxy,
    requests_are_held_while_a_service_is_replaced_stop_first,
    a_stop_and_a_drain_wait_for_requests_and_say_so,
    a_release_that_answers_with_errors_is_rolled_back,
    traffic_needs_no_agent_and_comes_back_after_the_death_of_either_daemon,
    a_route_opens_its_public_port_and_a_port_that_is_taken_fails_the_apply,
    a_host_port_passes_from_a_task_to_the_proxy_and_back,
    a_service_that_is_renamed_keeps_its_host_port_and_fails_no_request,
];

const PROXY: &str = "longshore-ingress";
const NETWORK: &str = "longshore-network";

/// The service `web`, with two tasks of this version behind a port of the host.
fn web(host: &Host, version: &str, port: u16) -> Value {
    let http = json!({"port": 80, "to": slow_app::PORT, "check": "/healthz", "listen": format!("127.0.0.1:{port}")});
    json!({"task": host.slow_app(version), "count": 2, "ports": {"http": http}, "rollout": {"settle": "100ms"}})
}

fn only(web: Value) -> Value {
    json!({"services": {"web": web}})
}

fn serving() -> (Host, u16) {
    let (host, port) = (Host::started(), http::free_port());
    host.apply(&only(web(&host, "0", port)));
    (host, port)
}

fn no_request_fails_through_deploys_a_bad_release_a_scale_down_and_kills_of_the_agent() {
    let (mut host, port) = serving();
    let load = Load::start(port);
    for version in 1..=20 {
        let (starts, signals) = (host.events.count("start", "web"), host.events.count("kill", "web"));
        host.apply_detached(&only(web(&host, &version.to_string(), port)));
        // The agent is killed as a new task starts, or as an old one is signalled.
        if let Some((before, action)) = [(starts, "start"), (signals, "kill")].get(version % 4) {
            host.events.times(before + 1, action, "web");
            host.start();
        }
        host.ok(&["wait", "web"]);
    }
    let sick = web(&host, "sick", port).with(json!({"rollout": {"timeout": "2s"}}));
    host.try_apply(&only(sick), &[]).exits(1).says("was rolled back").says("to pass the proxy's check");
    host.ok(&["scale", "web=1"]);
    let versions = load.finish_without_loss(&host);
    assert!(versions.contains("20") && !versions.contains("sick"), "{versions:?}");
}

fn an_upgrade_and_a_restart_hand_over_to_a_new_proxy() {
    let (mut host, port) = serving();
    let load = Load::start(port);
    let mut idle = None;
    post(&mut idle, port, "/idle").unwrap();

    std::fs::copy(env!("CARGO_BIN_EXE_longshore"), host.path("upgraded")).unwrap();
    host.launcher = ["sh", "-c", r#"exec ./upgraded "$@""#].map(String::from).into();
    host.start();
    host.events.times(1, "kill", PROXY);
    // The first proxy still has the idle connection, which holds up neither a third proxy nor a deploy.
    host.ok(&["restart", PROXY]);
    host.apply(&only(web(&host, "1", port)));
    assert_eq!(post(&mut idle, port, "/idle-again").unwrap(), "1");
    host.events.times(2, "die", PROXY);

    let posts = host.read("shared/posts").lines().filter(|path| path.starts_with("/idle")).count();
    let outcomes = load.finish();
    assert_eq!(outcomes.iter().find(|outcome| outcome.is_err()), None);
    assert_eq!((posts, host.read("shared/posts").lines().count()), (2, outcomes.len() + 2));
    assert_eq!([PROXY, NETWORK].map(|daemon| host.events.count("start", daemon)), [3, 1]);
}

fn requests_are_held_while_a_service_is_replaced_stop_first() {
    let (host, port) = (Host::started(), http::free_port());
    // One task that writes to a folder of the host is replaced stop-first. A busy test machine may be slow to start it.
    let writer = |version| {
        let mut writer = web(&host, version, port).with(json!({"count": 1}));
        writer["ports"]["http"]["hold"] = json!("80s");
        only(writer)
    };
    host.apply(&writer("1"));
    let load = Load::start(port);
    host.apply(&writer("2"));
    assert_eq!((load.finish_without_loss(&host).len(), host.events.most_at_once("web")), (2, 1));
}

fn a_stop_and_a_drain_wait_for_requests_and_say_so() {
    let (mut host, port) = serving();
    assert_eq!(host.ok(&["drain", "--plan", "--json"]).json()["tasks"], "1m");
    for (round, command) in [&["stop", "web"][..], &["drain"]].into_iter().enumerate() {
        host.ok(&["restart", "web"]);
        let _ = std::fs::remove_file(host.shared("release"));
        let request = std::thread::spawn(move || post(&mut None, port, "/wait"));
        until("the request has arrived", || host.read("shared/posts").lines().count() > round);
        let _stopping = host.spawn(command);
        until("why names the request", || host.ok(&["why", "web"]).stdout.contains("waits for 1 request to finish"));
        host.start();
        host.write("shared/release", "");
        assert_eq!(request.join().unwrap().unwrap(), "0");
        until("the tasks have stopped", || host.running().is_empty());
        if round == 0 {
            assert_eq!(http::get(port, "/").0, 503);
            let why = host.ok(&["why", "web"]).stdout;
            assert!(why.contains("its port http has no ready task, and so answers 503"), "{why}");
        }
    }
    host.ok(&["drain"]);
    host.events.assert_order(&["die web", "kill longshore-ingress", "die longshore-ingress", "kill longshore-network"]);
    host.events.assert_order(&["start longshore-network", "start longshore-ingress", "create web"]);
    TcpListener::bind(("127.0.0.1", port)).unwrap();
}

fn a_release_that_answers_with_errors_is_rolled_back() {
    let (host, port) = serving();
    let load = Load::start(port);
    let broken = web(&host, "broken", port).with(json!({"rollout": {"settle": "60s"}}));
    host.try_apply(&only(broken), &[]).exits(1).says("was rolled back").says("requests with a 5xx, and the old ones 0");
    let outcomes = load.finish();
    assert!(outcomes.iter().rev().take(10).all(|outcome| outcome.as_deref() == Ok("0")), "{outcomes:?}");
}

fn traffic_needs_no_agent_and_comes_back_after_the_death_of_either_daemon() {
    let (mut host, port) = serving();
    let client = runs(sh("main", IDLE));
    host.apply(&json!({"services": {"web": web(&host, "0", port), "client": client}}));
    let client = runtime_id(&host.row("client"));
    let script = r#"exec 3<>/dev/tcp/web/80 && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3"#;
    let is_served = || docker::try_docker(&["exec", &client, "bash", "-c", script]).is_ok();
    let [network, proxy] = [NETWORK, PROXY].map(|daemon| host.system_container(daemon));
    assert!(is_served() && host.rows(PROXY).is_empty());

    // The worker is the proxy's second process.
    host.kill();
    let processes = docker(&["top", &proxy, "-o", "pid", "--sort", "start_time"]);
    let worker = rustix::process::Pid::from_raw(processes.lines().nth(2).unwrap().trim().parse().unwrap());
    rustix::process::kill_process(worker.unwrap(), rustix::process::Signal::KILL).unwrap();
    until("the proxy serves without an agent", is_served);
    assert_eq!(http::get(port, "/").0, 200);

    host.start();
    docker(&["kill", &proxy]);
    // The connection waits in the socket that the network daemon holds.
    assert_eq!(http::get(port, "/").0, 200);
    docker(&["kill", &network]);
    assert_eq!(http::get(port, "/").0, 200);
    until("the service's address works again", is_served);

    host.call(&["stop", PROXY]).says("is one of Longshore's own daemons");
    host.ok(&["remove", "test"]);
    assert_eq!(host.owned(&["ps", "--all"]), Vec::<String>::new());
}

fn a_route_opens_its_public_port_and_a_port_that_is_taken_fails_the_apply() {
    let [public, port] = [(); 2].map(|()| http::free_port());
    let host = Host::new().configured(&format!("[ingress]\nhttp = \"127.0.0.1:{public}\"\n"));
    host.apply(&only(web(&host, "0", port)));
    let taken = TcpListener::bind(("127.0.0.1", public)).unwrap();

    let routed = only(web(&host, "0", port).with(json!({"routes": [{"host": "shop.test"}]})));
    host.try_apply(&routed, &[]).exits(1).says(&format!("the proxy cannot listen on 127.0.0.1:{public}"));
    drop(taken);
    until("the proxy has the port", || post(&mut None, public, "/").is_ok());
    assert_eq!((http::get(public, "/").0, host.events.count("start", "web")), (404, 2));

    let publisher =
        json!({"name": "other", "services": {"other": idle().with(json!({"publish": [format!("{public}:80")]}))}});
    host.try_apply(&publisher, &[]).exits(2).says("which is held by service web");
    host.apply(&only(web(&host, "0", port)));
    until("the public port is closed", || TcpListener::bind(("127.0.0.1", public)).is_ok());
}

fn a_host_port_passes_from_a_task_to_the_proxy_and_back() {
    let (host, port) = (Host::started(), http::free_port());
    let publish = [format!("127.0.0.1:{port}:{}", slow_app::PORT)];
    let published = json!({"services": {"front": {"task": host.slow_app("front"), "publish": publish}}});
    for (stack, version) in [(&published, "front"), (&only(web(&host, "1", port)), "1"), (&published, "front")] {
        host.try_apply(stack, &["--prune"]).exits(0);
        assert_eq!(http::get(port, "/"), (200, version.to_owned()));
    }
}

fn a_service_that_is_renamed_keeps_its_host_port_and_fails_no_request() {
    let (host, port) = serving();
    let load = Load::start(port);
    // The new tasks write to the old ones' folder too, and a busy test machine may be slow to start them.
    let mut renamed = web(&host, "1", port);
    renamed["ports"]["http"]["hold"] = json!("80s");
    host.try_apply(&json!({"services": {"site": renamed}}), &["--prune"]).exits(0);
    assert_eq!(load.finish_without_loss(&host).len(), 2);
}
