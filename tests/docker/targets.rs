//! Commands that take several targets.

use crate::kit::*;

tests![commands_take_several_targets,];

fn quick() -> Value {
    idle().with(json!({"rollout": {"settle": 0}}))
}

fn commands_take_several_targets() {
    let host = Host::started();
    let web = quick().with(json!({"needs": ["db"]}));
    host.write(
        "stack.json",
        json!({"name": "test", "daemons": {"logs": quick()}, "services": {"web": web, "db": quick()}}),
    );
    host.ok(&["apply", "-f", "stack.json"]);
    assert_eq!(host.ok(&["ps", "-q", "web"]).stdout.trim(), text(&host.row("web")["id"]));
    assert!(host.ok(&["ps", "db"]).stdout.contains(image::name()));
    assert_eq!(host.ok(&["status", "db", "--json"]).json()["workloads"].as_array().unwrap().len(), 1);
    assert_eq!(host.ok(&["restart", "web", "db"]).stdout, "db restarted\nweb restarted\n");

    host.ok(&["stop", "db", "--force"]);
    assert!(host.ok(&["why", "web"]).stdout.contains("web is ready, but needs service db, which was stopped"));
    host.ok(&["remove", "logs", "web", "db"]);
    host.events.assert_order(&["die web", "kill logs"]);
    assert!(host.containers().is_empty());
}
