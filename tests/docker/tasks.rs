//! One-off tasks, and what each field of a task definition does.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::kit::docker::inspect;
use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    run_passes_on_both_streams_and_the_exit_code,
    run_shows_every_line_of_a_task_that_exits_at_once,
    run_rides_out_a_restart_of_the_agent_without_repeating_a_line,
    ctrl_c_stops_the_task,
    a_token_starts_one_task_however_often_it_is_sent,
    the_definition_reaches_docker,
    containers_start_by_their_conditions_and_stop_in_reverse,
    a_dependency_that_cannot_be_met_fails_the_task_with_its_cause,
    an_unhealthy_dependency_has_until_its_start_timeout,
    volumes_come_from_a_container_that_cannot_start,
    a_task_that_is_stopped_gives_up_its_pull,
    a_container_that_cannot_start_has_dockers_error_and_no_exit_code,
    only_the_kernels_kill_counts_as_out_of_memory,
    volumes_are_shared_kept_or_removed_as_their_scope_says,
    a_mapped_port_answers_and_each_network_mode_is_what_it_says,
    a_task_waits_for_room_and_one_that_can_never_fit_is_refused,
];

fn run_passes_on_both_streams_and_the_exit_code() {
    let host = Host::started();
    let ran = host.run("job", &task([sh("main", "echo out; echo err >&2; exit 7")])).exits(7);
    // On a busy machine, `run` may first say what it waits for.
    assert_eq!((ran.stdout.as_str(), ran.stderr.lines().last()), ("out\n", Some("err")));
    let row = host.row("job");
    assert_eq!((text(&row["kind"]), text(&row["stopReason"]["code"])), ("task", "exited"));
    assert_eq!(row["containers"][0]["exitCode"], 7);
    assert_eq!(host.ok(&["logs", &text(&row["id"])[..6]]).stdout, "out\n");
    assert_eq!(host.ok(&["ps", "--json"]).json(), json!([]));
}

fn run_shows_every_line_of_a_task_that_exits_at_once() {
    let ran = Host::started().run("job", &task([sh("main", "seq 30000")])).exits(0);
    assert!(ran.stdout == numbers(1..=30_000), "{} lines", ran.stdout.lines().count());
}

fn run_rides_out_a_restart_of_the_agent_without_repeating_a_line() {
    let mut host = Host::started();
    let script = "seq 5; until [ -e /shared/go ]; do sleep 0.1; done; seq 6 10; exit 3";
    let run = host.spawn_run("job", &host.sharing([sh("main", script)]), &[]);
    until("the first lines show", || run.stdout() == numbers(1..=5));
    host.kill();
    host.write("shared/go", "");
    host.events.times(1, "die", "job");
    host.start();
    assert_eq!(run.finish().exits(3).stdout, numbers(1..=10));
}

fn ctrl_c_stops_the_task() {
    let host = Host::started();
    let script = "trap 'echo bye; exit 0' TERM; echo up; while :; do sleep 0.1; done";
    let run = host.spawn_run("job", &task([sh("main", script)]), &[]);
    until("it runs", || run.stdout() == "up\n");
    run.signal(Signal::INT);
    assert_eq!(run.finish().exits(125).says("stopped by request").stdout, "up\nbye\n");
    assert!(host.running().is_empty());
}

fn a_token_starts_one_task_however_often_it_is_sent() {
    let host = Host::started();
    for _ in 0..2 {
        let ran = host.spawn_run("job", &task([sh("main", "echo once; exit 5")]), &["--token", "t"]).finish();
        assert_eq!(ran.exits(5).stdout, "once\n");
    }
    assert_eq!(host.containers().len(), 1);
}

fn the_definition_reaches_docker() {
    let host = Host::started();
    let awkward = "a b $(rm -rf /) \"é\"\n=";
    let container = json!({
        "name": "main",
        "image": image::name(),
        "entryPoint": ["sh", "-c"],
        "command": ["printf '%s|%s' \"$TEXT\" \"$PWD\""],
        "environment": [{"name": "TEXT", "value": awkward}],
        "workingDirectory": "/bin",
        "user": "1234",
        "dockerLabels": {"team": awkward},
        "cpu": 128,
        "memory": 64,
        "memoryReservation": 32,
        "logConfiguration": {"logDriver": "local", "options": {"max-size": "1m"}},
    });
    let ran = host.run("job", &task([container]).with(json!({"cpu": "0.5 vCPU"}))).exits(0);
    assert_eq!(ran.stdout.trim_end(), format!("{awkward}|/bin"));

    let row = host.row("job");
    let mut seen = inspect(&runtime_id(&row));
    assert!(seen["Config"]["Labels"].as_object_mut().unwrap().remove("longshore.order").is_some());
    let labels = json!({
        "team": awkward,
        "longshore.host": host.status()["hostId"],
        "longshore.state-dir": host.path("state"),
        "longshore.task": row["id"],
        "longshore.kind": "task",
        "longshore.name": "job",
        "longshore.container": "main",
        "longshore.attempt": "1",
        "com.amazonaws.ecs.cluster": "default",
        "com.amazonaws.ecs.task-arn": format!("arn:aws:ecs:us-east-1:000000000000:task/default/{}{:020}", text(&row["id"]), 1),
        "com.amazonaws.ecs.container-name": "main",
        "com.amazonaws.ecs.task-definition-family": "job",
        "com.amazonaws.ecs.task-definition-version": "1",
    });
    assert_eq!((&seen["Config"]["Labels"], text(&seen["Config"]["User"])), (&labels, "1234"));
    let limits =
        ["CpuShares", "CpuQuota", "Memory", "MemoryReservation"].map(|limit| seen["HostConfig"][limit].clone());
    assert_eq!(limits, [512, 50_000, 64 << 20, 32 << 20]);
    assert_eq!(seen["HostConfig"]["RestartPolicy"]["Name"], "no");
    let options = json!({"max-size": "1m", "mode": "non-blocking", "max-buffer-size": "10m"});
    assert_eq!(seen["HostConfig"]["LogConfig"], json!({"Type": "local", "Config": options}));
}

fn containers_start_by_their_conditions_and_stop_in_reverse() {
    let host = Host::started();
    let app = format!("[ -e /shared/up ] || exit 9; {SLOW_TO_STOP}");
    let containers = [
        sh("proxy", SLOW_TO_STOP).with(after("app", "START")),
        sh("app", &app).with(after("db", "HEALTHY")),
        sh("db", &format!("sleep 1; : >/shared/up; {IDLE}"))
            .with(checked("[ -e /shared/up ]"))
            .with(after("seed", "SUCCESS")),
        non_essential(sh("seed", "sleep 0.3")).with(after("try", "COMPLETE")),
        non_essential(sh("try", "sleep 0.3; exit 1")),
    ];
    host.run_detached("job", &host.sharing(containers));
    host.ready("job");
    host.ok(&["stop", "job"]);
    host.events.assert_order(&["die job/try", "create job/seed", "die job/seed", "create job/db", "create job/app"]);
    host.events.assert_order(&["start job/app", "create job/proxy", "die job/proxy", "kill job/app"]);
    host.events.assert_order(&["die job/app", "kill job/db"]);
    assert_eq!(host.row("job")["stopReason"]["code"], "requested");
}

fn a_dependency_that_cannot_be_met_fails_the_task_with_its_cause() {
    let host = Host::started();
    let failing = json!({"healthCheck": {"command": ["CMD-SHELL", "echo walrus; exit 1"], "interval": "200ms"}});
    let cases = [
        (sh("first", "exit 3"), "SUCCESS", "first exited with code 3"),
        (sh("first", "").with(json!({"entryPoint": ["/absent"]})), "COMPLETE", "/absent"),
        (sh("first", IDLE).with(failing.clone()), "HEALTHY", "walrus"),
        (sh("first", IDLE).with(failing).with(json!({"startTimeout": 1})), "HEALTHY", "within its startTimeout of 1s"),
        (sh("first", IDLE).with(json!({"startTimeout": 1})), "COMPLETE", "within its startTimeout of 1s"),
    ];
    for (first, condition, cause) in cases {
        let containers = [first.with(json!({"essential": false})), sh("second", "").with(after("first", condition))];
        host.run("job", &task(containers)).exits(125).says(cause);
    }
    assert_eq!((host.events.count("create", "job/second"), host.running().len()), (0, 0));
}

fn an_unhealthy_dependency_has_until_its_start_timeout() {
    let host = Host::started();
    let check = json!({"command": ["CMD-SHELL", "[ -e /shared/up ]"], "interval": "200ms", "retries": 1});
    let db = sh("db", IDLE).with(json!({"healthCheck": check, "startTimeout": 120}));
    let run = host.spawn_run(
        "job",
        &host.sharing([non_essential(db), sh("app", "exit 5").with(after("db", "HEALTHY"))]),
        &[],
    );
    host.row_when("job", |row| row["containers"][0]["health"] == "unhealthy");
    host.write("shared/up", "");
    run.finish().exits(5);
}

fn volumes_come_from_a_container_that_cannot_start() {
    let host = Host::started();
    host.write("shared/greeting", "hello\n");
    let mut job = host.sharing([non_essential(sh("data", "").with(json!({"entryPoint": ["/absent"]})))]);
    let app = sh("app", "cat /shared/greeting").with(json!({"volumesFrom": [{"sourceContainer": "data"}]}));
    // The source has long failed by the time that the other is created.
    let others = [non_essential(sh("first", "sleep 1")), app.with(after("first", "SUCCESS"))];
    job["containerDefinitions"].as_array_mut().unwrap().extend(others);
    assert_eq!(host.run("job", &job).exits(0).stdout, "app | hello\n");
    host.ok(&["remove", "job"]);
    assert_eq!(host.containers().len(), 0);
}

fn a_task_that_is_stopped_gives_up_its_pull() {
    let (host, proxy) = Host::configured_behind_proxy("[images]\nstall_timeout = \"1h\"\n");
    proxy.on("/images/create", Reply::Begin("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned()));
    // These are more images than are pulled at once, so a pull that kept its turn would block the last.
    for number in 1..=5 {
        let image = format!("127.0.0.1:1/absent:{number}");
        let id = host.run_detached("job", &task([json!({"name": "main", "image": image})]));
        until("its pull begins", || proxy.count("/images/create") >= number);
        host.ok(&["stop", &id]);
    }
}

fn a_container_that_cannot_start_has_dockers_error_and_no_exit_code() {
    let host = Host::started();
    host.run("job", &task([sh("main", "").with(json!({"entryPoint": ["/absent"]}))])).exits(125).says("/absent");
    let row = host.row("job");
    assert_eq!((text(&row["stopReason"]["code"]), &row["containers"][0]["exitCode"]), ("start-failed", &Value::Null));
}

fn only_the_kernels_kill_counts_as_out_of_memory() {
    let host = Host::started();
    let small = json!({"memory": 16});
    host.run_hog(&[]).says("out of memory");
    host.run("liar", &task([sh("main", "exit 137").with(small.clone())])).exits(137);
    host.run("survivor", &task([sh("main", "tail /dev/zero; exit 0").with(small)])).exits(0);
    let outcome =
        |name| (host.row(name)["stopReason"]["code"].take(), host.row(name)["containers"][0]["oomKilled"].take());
    assert_eq!(outcome("hog"), (json!("out-of-memory"), json!(true)));
    assert_eq!([outcome("liar"), outcome("survivor")], [(); 2].map(|()| (json!("exited"), json!(false))));
}

fn volumes_are_shared_kept_or_removed_as_their_scope_says() {
    let host = Host::started();
    host.write("greeting: 1.txt", "hello\n");
    let kept = format!("longshore-test-{}", fastrand::u64(..));
    let mounts = json!({"mountPoints": [
        {"sourceVolume": "file", "containerPath": "/greeting", "readOnly": true},
        {"sourceVolume": "scratch", "containerPath": "/scratch"},
        {"sourceVolume": kept, "containerPath": "/kept"},
    ]});
    let writer = sh("writer", "cat /greeting >>/scratch/a; echo run >>/kept/a; ! (: >/greeting) 2>/dev/null");
    let containers = [
        writer.with(json!({"essential": false})),
        sh("reader", "cat /scratch/a /kept/a").with(after("writer", "SUCCESS")),
    ];
    let job = |autoprovision: bool| {
        task(containers.clone().map(|container| container.with(mounts.clone()))).with(json!({"volumes": [
            {"name": "file", "host": {"sourcePath": "greeting: 1.txt"}},
            {"name": "scratch"},
            {"name": kept, "dockerVolumeConfiguration": {"scope": "shared", "autoprovision": autoprovision}},
        ]}))
    };
    host.run("job", &job(false)).exits(125).says("there is no Docker volume");
    assert_eq!(host.run("job", &job(true)).exits(0).stdout, "reader | hello\nreader | run\n");
    assert_eq!(host.run("job", &job(false)).exits(0).stdout, "reader | hello\nreader | run\nreader | run\n");
    host.ok(&["remove", "job"]);
    assert_eq!((host.owned(&["volume", "ls"]), host.containers()), (vec![kept], vec![]));
}

fn a_mapped_port_answers_and_each_network_mode_is_what_it_says() {
    let host = Host::started();
    let app = builtin("app", &["sample-app"]);
    host.run_detached("web", &task([app.with(json!({"portMappings": [{"containerPort": 8080}]}))]));
    let port = host.ready("web")["containers"][0]["ports"][0]["hostPort"].clone();
    until("the port answers", || {
        let mut answer = String::new();
        let mut client = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        let _ = client.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| client.read_to_string(&mut answer));
        answer.contains("Hello from")
    });

    let interfaces = |mode| {
        host.run("job", &task([sh("main", "ls /sys/class/net")]).with(json!({"networkMode": mode}))).exits(0).stdout
    };
    let bridge = format!("br-{}", text(&host.status()["hostId"]));
    assert!(interfaces("host").contains(&bridge));
    assert!(interfaces("bridge").contains("eth0") && !interfaces("bridge").contains(&bridge));
    assert!(!interfaces("none").contains("eth0"));
}

fn a_task_waits_for_room_and_one_that_can_never_fit_is_refused() {
    let host = Host::new().configured("[capacity]\nmemory = \"256MiB\"\n");
    let sized = |script, memory| task([sh("main", script).with(json!({"memory": memory}))]);
    host.apply(&json!({"daemons": {"agent": {"task": sized(IDLE, 56)}}}));
    host.spawn_run("huge", &sized(IDLE, 201), &["--detach"]).finish().exits(2).says("huge.json: it can never fit");

    host.run_detached("first", &sized(SLOW_TO_STOP, 150));
    host.ready("first");
    host.run_detached("second", &sized(IDLE, 150));
    let waiting = host.row_when("second", |row| row["waiting"]["code"] == "room")["waiting"].take();
    assert!(text(&waiting["message"]).contains("first"), "{waiting}");
    host.run("small", &sized("exit 0", 50)).exits(0);
    host.ok(&["stop", "first"]);
    host.ready("second");
    host.events.assert_order(&["die first", "create second"]);
}
