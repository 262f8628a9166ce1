//! `doctor`, and the agent's own checks at its start.

use std::os::fd::OwnedFd;
use std::process::Command;

use crate::kit::*;

tests![
    doctor_and_the_agent_hold_a_capability_to_its_mode,
    an_old_docker_is_terminal_and_an_absent_one_is_not,
    doctor_waits_for_a_docker_that_is_busy,
    a_sandbox_or_being_pid_1_is_found_out,
    docker_is_the_process_that_answers_and_not_the_one_that_made_the_socket,
];

fn doctor_and_the_agent_hold_a_capability_to_its_mode() {
    let mut host = Host::new();
    host.environment.insert("LONGSHORE_CNI_PLUGIN_DIRS", "/absent".to_owned());
    for (mode, level, code) in [("auto", "warning", 0), ("off", "skipped", 0), ("on", "error", 1)] {
        let flags = ["--set", &format!("capabilities.interfaces={mode}")];
        assert_eq!(host.finding(&flags, "interfaces").level, level);
        host.call(&[&["doctor"], &flags[..]].concat()).exits(code);
    }
    host.call(&["agent", "--set", "capabilities.interfaces=on"]).exits(78).says("install containernetworking-plugins");
    assert!(!host.path("state").exists());

    host.start();
    assert!(host.log().lines().any(|line| line.contains("WARN") && line.contains("interfaces: off")), "{}", host.log());
    assert!(host.ok(&["status"]).stdout.contains("cgroups on, mounts on, cni off, interfaces off"));
    let job = task([sh("main", "")]).with(json!({"networkMode": "awsvpc"}));
    host.spawn_run("job", &job, &["--interface", "02:00:00:00:00:01"])
        .finish()
        .exits(125)
        .says("plugin host-device is not in /absent");

    host.run_detached("slow", &task([sh("main", IDLE).with(json!({"stopTimeout": 600}))]));
    host.ready("slow");
    assert_eq!(
        [&[][..], &["--set", "shutdown.budget=30s"]].map(|flags| host.finding(flags, "shutdown").level),
        ["ok", "warning"]
    );
    assert_eq!(host.finding(&["--set", "images.min_free=900PiB"], "docker disk").level, "warning");
}

fn an_old_docker_is_terminal_and_an_absent_one_is_not() {
    let (mut host, proxy) = Host::behind_proxy();
    host.kill();
    proxy.rewrite("GET /version", |_| json!({"Version": "19.03.15", "ApiVersion": "1.40"}).to_string());
    host.call(&["agent"]).exits(78).says("upgrade Docker to 20.10");
    proxy.on("", crate::kit::proxy::Reply::Cut);
    host.call(&["agent"]).exits(1);
    assert!(host.finding(&[], "docker").message.contains("start Docker"));
}

fn doctor_waits_for_a_docker_that_is_busy() {
    let (host, proxy) = Host::behind_proxy();
    proxy.edit("/version", |_| std::thread::sleep(std::time::Duration::from_secs(3)));
    assert_eq!(host.finding(&[], "docker").level, "ok");
}

fn a_sandbox_or_being_pid_1_is_found_out() {
    let mut host = Host::new();
    assert_eq!(["mounts", "init"].map(|check| host.finding(&[], check).level), ["ok", "ok"]);
    host.launcher = ["unshare", "--pid", "--fork", "--mount-proc"].map(String::from).into();
    assert!(host.finding(&[], "init").message.contains("docker run --init"));

    host.launcher = ["unshare", "--mount"].map(String::from).into();
    host.start();
    let driver = runs(builtin("driver", &["csi-local", "--dir", "/data"])).with(json!({"csi": "both"}));
    host.try_apply(&json!({"daemons": {"disks": driver}}), &[]).exits(2).says("capability mounts").says("ProtectHome");
    host.launcher.clear();
    assert!(host.finding(&[], "agent").message.contains("it lacks mounts"));
}

/// This imitates socket activation, with a Docker that has a mount namespace of its own.
fn docker_is_the_process_that_answers_and_not_the_one_that_made_the_socket() {
    let (host, proxy) = Host::behind_proxy();
    assert_eq!(host.finding(&[], "mounts").level, "ok");
    // The answering process lives until the test's folder is removed.
    let script = r"printf 'HTTP/1.0 200 OK\r\n\r\n'; while [ -e $0 ]; do sleep 0.1; done";
    let folder = host.shared("");
    proxy.serve("GET /_ping", move |client| {
        let client = OwnedFd::from(client.try_clone()?);
        Command::new("unshare").args(["--mount", "sh", "-c", script]).arg(&folder).stdout(client).status().map(drop)
    });
    assert!(host.finding(&[], "mounts").message.contains("not in Docker's namespaces"));
}
