//! Tasks whose containers share the namespaces of a pause container.

use crate::kit::docker::labelled;
use crate::kit::servers::http;
use crate::kit::*;

tests![
    the_containers_share_localhost_and_the_pause_is_first_up_and_last_down,
    a_service_is_found_by_name_and_takes_host_ports_only_when_published,
    when_the_pause_dies_a_service_is_rebuilt_and_a_one_off_stops,
    a_group_is_adopted_whole_by_a_repair,
];

fn web() -> Value {
    let check = json!({"command": ["CMD", "/longshore", "builtin", "probe", "tcp://127.0.0.1:80"]});
    builtin("web", &["sample-app", "--port", "80"])
        .with(json!({"portMappings": [{"containerPort": 80, "hostPort": 80}], "healthCheck": check}))
}

fn pause_of(row: &Value) -> String {
    let own = labelled(
        &["ps", "--filter", "label=longshore.container=longshore-pause"],
        &format!("longshore.task={}", text(&row["id"])),
    );
    own[0].clone()
}

fn the_containers_share_localhost_and_the_pause_is_first_up_and_last_down() {
    let host = Host::started();
    let names = json!({"hostname": "kiosk", "extraHosts": [{"hostname": "printer", "ipAddress": "192.0.2.7"}], "dnsServers": ["192.0.2.53"]});
    let shows = non_essential(sh("shows", "cat /proc/sys/kernel/hostname /etc/hosts /etc/resolv.conf"));
    let needs = json!({"dependsOn": [{"containerName": "web", "condition": "HEALTHY"}, {"containerName": "shows", "condition": "SUCCESS"}]});
    let client = builtin("client", &["probe", "tcp://127.0.0.1:80"]).with(needs);
    let printed = host.run("job", &awsvpc([client, web().with(names), shows])).exits(0).stdout;
    for expected in ["shows | kiosk\n", "192.0.2.7\tprinter", "nameserver 192.0.2.53"] {
        assert!(printed.contains(expected), "{expected}: {printed}");
    }
    host.events.assert_order(&[
        "start job/longshore-pause",
        "create job/web",
        "die job/client",
        "die job/web",
        "kill job/longshore-pause",
    ]);
    assert_eq!(host.row("job")["containers"].as_array().unwrap().len(), 3);
}

fn a_service_is_found_by_name_and_takes_host_ports_only_when_published() {
    let host = Host::started();
    let (task, published) = (awsvpc([sh("idle", IDLE), web()]), json!({"publish": ["127.0.0.1::80"]}));
    host.apply(
        &json!({"services": {"inner": {"task": task, "count": 2}, "front": json!({"task": task}).with(published)}}),
    );
    assert_eq!(host.row("inner")["containers"][1]["ports"], json!([]));

    let front = host.row("front")["containers"].take();
    let (address, port) = (text(&front[1]["address"]), &front[1]["ports"][0]["hostPort"]);
    assert_eq!((text(&front[0]["address"]), &front[0]["ports"]), (address, &json!([])));
    assert_eq!(http(&format!("127.0.0.1:{port}"), "GET /", "", ""), http(&format!("{address}:80"), "GET /", "", ""));
    let table = host.ok(&["ps"]).stdout;
    assert!(table.contains(&format!("{address} ")) && table.contains(&format!("{port}->80/tcp")), "{table}");
    assert!(
        host.run("job", &awsvpc([sh("main", "getent hosts front")]))
            .exits(0)
            .stdout
            .starts_with(&format!("{address} "))
    );
}

fn when_the_pause_dies_a_service_is_rebuilt_and_a_one_off_stops() {
    let host = Host::started();
    host.apply(&json!({"services": {"web": {"task": awsvpc([web()])}}}));
    let before = host.row("web");
    docker(&["kill", &pause_of(&before)]);
    let after = host.row_when("web", |row| row["ready"] == true && row["id"] != before["id"]);
    assert_eq!((host.running().len(), host.events.most_at_once("web/web")), (2, 1));
    http(&format!("{}:80", text(&after["containers"][0]["address"])), "GET /", "", "");

    for (family, pid_mode) in [("plain", json!(null)), ("shared", json!("task"))] {
        let run =
            host.spawn_run(family, &awsvpc([sh("a", IDLE), sh("b", IDLE)]).with(json!({"pidMode": pid_mode})), &[]);
        docker(&["kill", &pause_of(&host.ready(family))]);
        run.finish().exits(125).says("the pause container");
        assert_eq!((text(&host.row(family)["stopReason"]["code"]), host.running().len()), ("namespace-lost", 2));
    }
}

fn a_group_is_adopted_whole_by_a_repair() {
    let (mut host, stack) = (Host::started(), json!({"services": {"web": {"task": awsvpc([web()]), "publish": [80]}}}));
    host.apply(&stack);
    let before = host.running();
    host.kill();
    std::fs::remove_file(host.path("state/store.redb")).unwrap();
    host.ok(&["store", "repair"]);
    host.start();
    assert!(host.apply(&stack).stdout.contains("unchanged"));
    assert_eq!(host.running(), before);
}
