//! The stacks directory, at the start of the agent and in `reload`.

use std::fs;

use crate::kit::*;

tests![the_directory_is_applied_at_start_and_by_reload, a_start_applies_only_the_files_that_have_changed,];

fn the_directory_is_applied_at_start_and_by_reload() {
    let host = Host::new();
    host.write("stacks/base.json", json!({"daemons": {"logs": {"task": "logs.json"}}}));
    host.write("stacks/logs.json", task([sh("main", IDLE)]));
    host.write("stacks/.base.json.swp", "{");
    let mut host = host.configured("[stacks]\ndir = \"stacks\"\n");
    host.ready("logs");

    host.write("stacks/shop/longshore.json", json!({"services": {"web": idle(), "idle": idle()}}));
    host.write("stacks/bad.yaml", "servises: {}");
    host.call(&["reload"]).exits(2).says("bad.yaml, line 1: servises: unknown field");
    host.start();
    assert!(
        host.log().contains("the stacks directory is not applied")
            && host.rows("web").is_empty()
            && host.row("logs")["ready"] == true
    );
    fs::remove_file(host.path("stacks/bad.yaml")).unwrap();
    assert_eq!(host.ok(&["reload"]).stdout, "daemon logs unchanged\nservice idle created\nservice web created\n");
    assert_eq!(host.running().len(), 3);

    host.ok(&["stop", "idle"]);
    host.apply(&json!({"services": {"other": idle()}}));
    let before = host.running();
    host.start();
    assert_eq!(host.status()["workloads"][1]["state"], "stopped");
    fs::remove_dir_all(host.path("stacks/shop")).unwrap();
    assert!(host.ok(&["reload"]).stdout.contains("service web is no longer in its stack; --prune removes it"));
    assert_eq!(host.running(), before);
    assert_eq!(
        host.ok(&["reload", "--prune"]).stdout,
        "daemon logs unchanged\nservice idle pruned\nservice web pruned\n"
    );
    assert_eq!((host.running().len(), &host.row("other")["ready"]), (2, &json!(true)));
}

fn a_start_applies_only_the_files_that_have_changed() {
    let (host, quick) = (Host::new(), idle().with(json!({"rollout": {"settle": 0}})));
    let shop = json!({"services": {"web": quick, "mailer": quick}, "jobs": {"migrate": runs(sh("main", ""))}});
    host.write("stacks/shop.json", &shop);
    host.write("stacks/blog.json", json!({"services": {"blog": quick}}));
    let mut host = host.configured("[stacks]\ndir = \"stacks\"\n");
    host.ok(&["wait", "shop"]);
    let deployed = host.ok(&[
        "apply",
        "stacks/shop.json",
        "--image",
        &format!("web={}", image::name().replace("127.0.0.1:1", "127.0.0.1:2")),
        "-d",
    ]);
    assert!(deployed.stdout.contains("service web changed"));
    host.ok(&["remove", "mailer"]);
    host.ok(&["remove", "service/blog"]);
    let revisions = |host: &Host| host.ok(&["events", "web"]).stdout.matches("applied").count();
    let before = revisions(&host);

    host.write("stacks/news.json", json!({"services": {"news": quick}}));
    host.start();
    host.ready("news");
    assert!(host.rows("mailer").is_empty() && host.rows("blog").is_empty() && revisions(&host) == before);
    assert_eq!(host.events.count("start", "migrate"), 1);

    host.write("stacks/blog.json", json!({"services": {"blog": quick.clone().with(json!({"count": 2}))}}));
    host.start();
    host.ready("blog");
    assert!(host.rows("mailer").is_empty());
    assert!(host.ok(&["reload"]).stdout.contains("service mailer created"));
}
