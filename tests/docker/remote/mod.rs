//! An agent that is used from another machine: through ssh, through its listener, and from a browser.

pub mod browser;
pub mod listener;
pub mod openapi;
pub mod ssh;

use std::fs;

use rustix::process::Signal;

use crate::kit::*;
use crate::terminals::Terminal;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docker/remote");

/// The agent takes this form of a loopback address for any other, so the tests open no port to the network.
const NOT_KNOWN_AS_LOOPBACK: &str = "[::ffff:127.0.0.1]";

/// Starts an agent that listens on this address, and gives its port.
fn listening_on(address: &str, config: &str) -> (Host, u16) {
    let port = http::free_port();
    (Host::new().configured(&format!("[api]\nlisten = \"{address}:{port}\"\n{config}")), port)
}

fn create_token(host: &Host, flags: &[&str]) -> String {
    host.ok(&[&["token", "create"], flags].concat()).stdout.trim().to_owned()
}

/// A service with a file, a folder and an environment file, all beside the stack.
fn write_site(laptop: &Host, greeting: &str) -> Value {
    laptop.write("site/app.conf", greeting);
    laptop.write("site/pages/deep/index.html", format!("<{greeting}>"));
    laptop.write("site/app.env", format!("GREETING={greeting}\n"));
    let mount = |name: &str| json!({"sourceVolume": name, "containerPath": format!("/{name}"), "readOnly": true});
    let environment = json!([{"type": "file", "value": "site/app.env"}]);
    let files = json!({"mountPoints": [mount("conf"), mount("pages")], "environmentFiles": environment});
    let volume = |name, path| json!({"name": name, "host": {"sourcePath": path}});
    let volumes = json!({"volumes": [volume("conf", "site/app.conf"), volume("pages", "site/pages")]});
    task([sh("main", &format!("echo started with $GREETING; {IDLE}")).with(files)]).with(volumes)
}

const READ_SITE: [&str; 4] = ["--", "sh", "-c", "cat /conf /pages/deep/index.html; echo $GREETING"];

/// What must work the same however the agent is reached. The laptop has no Docker.
fn works_from_afar(host: &mut Host, laptop: &mut Host, user: &str) {
    laptop.environment.insert("DOCKER_HOST", "unix:///nowhere".to_owned());
    deploys_with_its_files(host, laptop);
    assert_eq!(laptop.ok(&["history", "test", "--json"]).json()[0]["by"], user);
    assert!(laptop.ok(&["events"]).stdout.contains(&format!("{user} asks to roll back test")));
    runs_with_its_streams(laptop);

    let logs = laptop.spawn(&["logs", "-f", "web"]);
    until("the log is followed", || logs.stdout().contains("started with one"));
    host.start();
    laptop.ok(&["restart", "web"]);
    until("the log goes on with the next agent", || logs.stdout().matches("started with one").count() == 2);

    for command in [
        "ps",
        "status",
        "why",
        "routes",
        "trace",
        "top --json",
        "describe web",
        "wait web",
        "volume ls",
        "drain --plan",
    ] {
        laptop.ok(&Vec::from_iter(command.split(' ')));
    }
    laptop.call(&["up"]).exits(2).says("works only on the host itself");
    assert!(laptop.ok(&["shutdown"]).stdout.contains("drained") && host.running().is_empty());
    assert!(!laptop.path("state").exists());
}

fn deploys_with_its_files(host: &Host, laptop: &Host) {
    let stack =
        |greeting| json!({"services": {"web": {"task": write_site(laptop, greeting), "rollout": {"settle": "0s"}}}});
    let served = || laptop.ok(&[&["exec", "web"], &READ_SITE[..]].concat()).stdout;
    laptop.apply(&stack("one"));
    assert!(laptop.apply(&stack("one")).stdout.contains("unchanged"));
    laptop.apply(&stack("two"));
    let mut writes = stack("three");
    writes["services"]["web"]["task"]["containerDefinitions"][0]["mountPoints"][1]["readOnly"] = json!(false);
    laptop.try_apply(&writes, &[]).exits(2).says("site/pages is on this machine");
    fs::remove_dir_all(laptop.path("site")).unwrap();
    assert_eq!(served(), "two<two>two\n");
    laptop.ok(&["rollback", "test"]);
    until("the old task has gone", || host.running().len() == 1);
    assert_eq!(served(), "one<one>one\n");
}

fn runs_with_its_streams(laptop: &mut Host) {
    let site = write_site(laptop, "once");
    assert_eq!(laptop.spawn_run("site", &site, &READ_SITE).finish().exits(0).stdout, "once<once>once\n");

    laptop.launcher = ["sh", "-c", r#"seq 400000 | "$@""#, "sh"].map(String::from).into();
    let copy = laptop.spawn_run("copy", &task([sh("main", "cat; echo end >&2; exit 7")]), &["-i"]).finish().exits(7);
    assert!(copy.stdout == numbers(1..=400_000) && copy.stderr.ends_with("end\n"));
    laptop.launcher.clear();

    let waiting = laptop.spawn_run(
        "waiting",
        &task([sh("main", "trap 'echo bye; exit 0' TERM; echo hi; sleep 1000 & wait")]),
        &[],
    );
    until("the task runs", || waiting.stdout() == "hi\n");
    waiting.signal(Signal::INT);
    assert_eq!(waiting.finish().exits(125).says("stopped by request").stdout, "hi\nbye\n");

    for command in ["exec -it web -- sh", "run -it waiting.json -- sh"] {
        let terminal = Terminal::running(laptop, command);
        terminal.shows("#");
        terminal.resize("99");
        terminal.tmux(&["send-keys", "exit 5", "Enter"]);
        terminal.shows("ended with 5");
    }
}
