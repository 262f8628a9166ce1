//! A fleet without faults: deploys, drains, secrets, and the commands that look at it.

use std::process::Command;

use super::*;

tests![
    deploys_a_bad_release_and_a_drain_fail_no_request_and_the_volume_is_handed_over,
    a_secret_a_job_and_the_commands
];

fn deploys_a_bad_release_and_a_drain_fail_no_request_and_the_volume_is_handed_over() {
    let mut fleet = Fleet::start(3, 0);
    fleet.apply(&fleet.shop("1"));
    assert_eq!([fleet.hosts_of("web"), fleet.hosts_of("disks")], [[0, 1, 2]; 2]);
    let holder = fleet.hosts_of("db")[0];

    // The requests arrive at the host that is drained, so its proxy must pass them on to the others.
    let load = fleet.load_on(holder);
    fleet.apply(&fleet.shop("2"));
    let mut sick = fleet.shop("sick");
    sick["services"]["web"]["rollout"] = json!({"timeout": "3s"});
    fleet.try_apply(&sick, &[]).exits(1).says("was rolled back");
    fleet.ok(&["host", "drain", &name(holder)]);
    assert_eq!(fleet.shop_containers([holder]), BTreeSet::new());
    fleet.assert_writers(2);
    assert!(!fleet.lan.hosts[holder].ok(&["routes"]).stdout.contains("no ready task"));
    let why = fleet.ok(&["why", "--fleet", "web"]).stdout;
    assert!(why.contains("is ready") && !why.contains("count of 0"), "{why}");
    assert_eq!(load.finish_without_loss(fleet.files()), ["1", "2"].map(String::from).into());

    fleet.ok(&["wait", "--fleet", "db"]);
    let before = fleet.shop_containers(0..3);
    for index in 0..3 {
        fleet.lan.hosts[index].start();
        fleet.until_host_is(index, "up");
    }
    fleet.ok(&["wait", "--fleet", "web"]);
    assert_eq!((fleet.shop_containers(0..3), fleet.hosts_of("web").len()), (before, 3));
}

fn a_secret_a_job_and_the_commands() {
    const SECRET: &str = "a-password-for-one-host";
    let mut fleet = Fleet::start(1, 1);
    fleet.lan.hosts[1].call(&["host", "ls"]).exits(2).says("run this on one of 10.213.0.1");
    fleet.set_secret("password", SECRET);
    fleet.ok(&["host", "label", "h2", "disk=ssd"]);

    let reader = sh("main", &format!("echo hello; {IDLE}"));
    fleet.files().write("reader.env", "MODE=private\n");
    let secrets = json!([{"name": "PASSWORD", "valueFrom": "password"}]);
    let reader =
        runs(reader.with(json!({"secrets": secrets, "environmentFiles": [{"type": "file", "value": "reader.env"}]})));
    let placement = json!({"labels": {"disk": "ssd"}});
    let migrate = fleet.files().sharing([sh("main", "echo ran >>/shared/runs")]);
    let stack = json!({
        "jobs": {"migrate": {"task": migrate, "placement": placement}},
        "services": {"reader": reader.with(json!({"placement": placement, "needs": ["migrate"]}))},
    });
    fleet.apply(&stack);
    fleet.apply(&stack);
    assert_eq!((fleet.hosts_of("reader"), fleet.files().read("shared/runs").as_str()), (vec![1], "ran\n"));

    let said = |args: &[&str]| fleet.ok(&[&[args[0], "--fleet"], &args[1..]].concat()).stdout;
    assert_eq!(said(&["exec", "reader", "--", "sh", "-c", "echo $PASSWORD $MODE"]), format!("{SECRET} private\n"));
    assert_eq!(fleet.ok(&["ps", "--fleet", "--json"]).json()[0]["host"], "h2");
    let answers: [(&[&str], _); 5] = [
        (&["logs", "reader"], "hello"),
        (&["status"], "reader"),
        (&["events"], "h2"),
        (&["history", "test"], "succeeded"),
        (&["why", "reader"], "reader"),
    ];
    for (args, word) in answers {
        assert!(said(args).contains(word), "{args:?}: {}", said(args));
    }
    assert!(fleet.ok(&["ps", "--system"]).stdout.contains("longshore-etcd"));
    assert!(!said(&["why"]).contains("etcd"), "{}", said(&["why"]));
    let export = fleet.lan.hosts[1].ok(&["store", "export"]).stdout;
    assert!(export.contains("fleet-orders/") && !export.contains(&hex::encode("MODE=private")), "{export}");
    let states = fleet.lan.hosts.iter().map(|host| host.path("state"));
    let search = Command::new("grep").args(["-rl", "--devices=skip", SECRET]).args(states).output().unwrap();
    assert_eq!((search.status.code(), search.stdout), (Some(1), Vec::new()));

    // A certificate that is old is renewed, and the host goes on working with the new one.
    let membership = |host: &Host| serde_json::from_str::<Value>(&host.read("state/fleet.json")).unwrap();
    let worker = &mut fleet.lan.hosts[1];
    let old = membership(worker).with(json!({"issued_at": "2020-01-01T00:00:00Z"}));
    worker.write("state/fleet.json", &old);
    worker.start();
    until("the certificate is renewed", || membership(worker)["certificate"] != old["certificate"]);
    fleet.ok(&["scale", "--fleet", "reader=2"]);
    assert_eq!(fleet.hosts_of("reader"), [1, 1]);

    fleet.ok(&["remove", "--fleet", "stack/test"]);
    fleet.ok(&["host", "drain", "h2"]);
    fleet.call(&["host", "remove", "h2"]).exits(1).says("its users would start elsewhere without it");
    fleet.ok(&["host", "remove", "h2", "--force"]);
    until("the host has left", || !fleet.lan.hosts[1].path("state/fleet.json").exists());
    fleet.ok(&["fleet", "leave"]);
    assert!(!fleet.files().path("state/etcd").exists());
}
