//! What a name stands for: the targets of commands, and the names of stacks.

use crate::kit::*;

tests![
    a_command_that_changes_something_never_guesses,
    commands_take_several_targets,
    a_name_that_a_folder_lends_belongs_to_that_folder,
];

fn quick() -> Value {
    idle().with(json!({"rollout": {"settle": 0}}))
}

fn a_command_that_changes_something_never_guesses() {
    let host = Host::started();
    host.apply(&json!({"services": {"web": quick(), "db": quick()}}));
    let (id, running) = (text(&host.row("web")["id"]).to_owned(), host.running());
    for command in ["remove", "stop", "restart"] {
        host.call(&[command, &id[..5]]).exits(2).says("give at least 6 characters");
    }
    assert!(host.ok(&["why", &id[..5]]).stdout.contains("web"));

    host.run("test", &task([sh("main", "")])).exits(0);
    host.call(&["stop", "test"]).exits(2).says("family/test, stack/test");
    host.call(&["stop", "web", "wbe"]).exits(2);
    assert_eq!(host.running(), running);
    host.ok(&["stop", "stack/test"]);
    assert!(host.running().is_empty());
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

fn a_name_that_a_folder_lends_belongs_to_that_folder() {
    let mut host = Host::started();
    host.write("shop/deploy/longshore.json", json!({"services": {"web": quick(), "db": quick()}}));
    host.write("blog/deploy/longshore.json", json!({"services": {"web": quick()}}));
    host.ok(&["apply", "shop/deploy"]);
    let running = host.running();
    host.start();
    host.call(&["apply", "blog/deploy", "--prune"]).exits(2).says("shop/deploy; add `name:`");
    host.ok(&["apply", "blog/../shop/deploy/longshore.json"]);
    assert_eq!(host.running(), running);

    host.write("moved/deploy/longshore.json", json!({"name": "deploy", "services": {"web": quick(), "db": quick()}}));
    assert!(host.ok(&["apply", "moved/deploy"]).stdout.contains("service web unchanged"));
    host.ok(&["remove", "deploy"]);
    host.ok(&["apply", "blog/deploy"]);
}
