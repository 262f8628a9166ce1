//! A host that runs the last release is upgraded in place. `LONGSHORE_RELEASED` names that release's executable.

use super::*;

tests![no_container_is_disturbed_and_all_that_was_stored_goes_on_working];

pub const RELEASED: &str = "LONGSHORE_RELEASED";

fn no_container_is_disturbed_and_all_that_was_stored_goes_on_working() {
    let mut host = Host::new();
    // The launcher gets this build's executable first, and runs the other in its place.
    host.launcher = ["sh", "-c", &format!(r#"shift; exec "${RELEASED}" "$@""#), "sh"].map(String::from).into();
    let port = http::free_port();
    let mut ecs = Ecs { host: host.configured(&format!("[ecs]\nlisten = \"127.0.0.1:{port}\"\n{KEYS}")), port };
    let stack = stack(&ecs.host);
    ecs.host.apply(&stack);
    ecs.register("api", task([sh("main", IDLE)]));
    ecs.aws("create-service --service-name api --task-definition api --desired-count 2");
    ecs.host.ok(&["wait", "api"]);
    let one_off = ecs.host.run_detached("batch", &task([sh("main", IDLE)]));
    ecs.host.ready("batch");
    ecs.host.ok(&["exec", "db", "--", "sh", "-c", "echo kept >/data/row"]);

    let facts = |ecs: &Ecs| {
        let rows = ecs.host.ok(&["ps", "--all", "--json"]).json();
        let row = |row: &Value| json!([row["id"], row["name"], row["state"], row["startedAt"], runtime_id(row)]);
        let service = ecs.aws("describe-services --services api")["services"][0].take();
        let definition = ecs.aws("describe-task-definition --task-definition api")["taskDefinition"].take();
        let volume = ecs.host.ok(&["volume", "ls", "--json"]).json()[0].take();
        json!({
            "rows": rows.as_array().unwrap().iter().map(row).collect::<Value>(),
            "service": [service["serviceArn"], service["taskDefinition"], service["runningCount"]],
            "command": definition["containerDefinitions"][0]["command"],
            "volume": [volume["id"], volume["state"], volume["users"]],
        })
    };
    let events = |host: &Host| Vec::from_iter(host.ok(&["events", "--json"]).stdout.lines().map(str::to_owned));
    let (before, events_before, containers) = (facts(&ecs), events(&ecs.host), ecs.host.running());
    assert_eq!(containers.len(), 8);

    ecs.host.terminate().exits(0);
    ecs.host.launcher.clear();
    ecs.host.start();
    let host = &ecs.host;
    assert!(host.log().contains("migrated from format 1"), "{}", host.log());
    host.ok(&["wait", "stack/test"]);
    host.ok(&["wait", "api"]);
    assert_eq!(facts(&ecs), before);
    assert!(events(host).starts_with(&events_before));
    let applied = host.apply(&stack).stdout;
    assert!(!applied.is_empty() && applied.lines().all(|line| line.ends_with("unchanged")), "{applied}");
    assert_eq!((host.running(), host.read("shared/migrations").as_str()), (containers, "ran\n"));
    for name in ["logs", "disks", "web", "db", "api", "batch"] {
        assert_eq!(host.events.count("kill", name) + host.events.count("die", name), 0, "{name}");
    }

    host.ok(&["restart", "db"]);
    host.ok(&["exec", "web", "--", "getent", "hosts", "db"]);
    assert_eq!(host.ok(&["exec", "db", "--", "cat", "/data/row"]).stdout, "kept\n");
    ecs.aws("update-service --service api --desired-count 1");
    host.ok(&["stop", &one_off]);
    host.ok(&["drain"]);
    assert_eq!(host.running(), Vec::<String>::new());
}

fn stack(host: &Host) -> Value {
    let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]});
    let db =
        task([sh("main", IDLE).with(mount)]).with(json!({"volumes": [{"name": "data", "configuredAtLaunch": true}]}));
    let driver = host.sharing([builtin("driver", &["csi-local", "--dir", "/shared"])]);
    let web = runs(sh("main", IDLE).with(host.logs_to_sink("web")));
    json!({
        "daemons": {"logs": host.sink(), "disks": {"task": driver, "csi": "both"}},
        "jobs": {"migrate": {"task": host.sharing([sh("main", "echo ran >>/shared/migrations")]), "needs": ["db"]}},
        "services": {
            "db": {"task": db, "volumes": {"data": "pg"}},
            "web": web.with(json!({"count": 2, "needs": ["db", "migrate"]})),
        },
        "volumes": {"pg": {"driver": "disks", "size": "16MiB"}},
    })
}
