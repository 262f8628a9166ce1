//! Services and daemons: finding them by name, scaling them down, and what a crash loop leaves behind.

use crate::kit::*;

tests![
    a_crash_loop_leaves_a_bounded_trail,
    tasks_find_services_and_daemons_by_name,
    a_lower_count_keeps_the_only_task_that_serves,
];

fn web(script: &str, count: usize) -> Value {
    json!({"services": {"web": runs(sh("main", script)).with(json!({"count": count}))}})
}

fn a_crash_loop_leaves_a_bounded_trail() {
    let mut host = Host::started();
    host.apply_detached(
        &json!({"daemons": {"flaky": runs(sh("main", "exit 1")).with(json!({"restart": {"delay": 0}}))}}),
    );
    let trail_after = |host: &Host, restarts: u64| {
        host.row_when("flaky", |row| row["restarts"].as_u64() >= Some(restarts));
        let export = host.ok(&["store", "export"]).json();
        let records = export["records"].as_object().unwrap().keys().filter(|key| !key.starts_with("event/")).count();
        let size = std::fs::metadata(host.path("state/store.redb")).unwrap().len();
        // Removal runs beside the next start, so a few are on their way out.
        assert!(host.containers().len() <= 6 && records <= 24 && size < 1 << 20, "{records} records, {size} bytes");
    };
    trail_after(&host, 15);
    host.start();
    trail_after(&host, 30);
    trail_after(&host, 45);
    assert_eq!(host.events.most_at_once("flaky"), 1);
}

fn tasks_find_services_and_daemons_by_name() {
    let host = Host::started();
    host.apply(&web(IDLE, 2).with(json!({"daemons": {"proxy": idle()}})));
    let addresses = |name: &str| {
        let found = host.run("job", &task([sh("main", &format!("getent ahostsv4 {name}."))])).exits(0).stdout;
        found
            .lines()
            .filter_map(|line| line.split(' ').next().map(str::to_owned))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let (web, proxy) = (addresses("web"), addresses("proxy"));
    assert!(web.len() == 2 && proxy.len() == 1 && web.is_disjoint(&proxy), "{web:?} {proxy:?}");
    assert_eq!(addresses("main.proxy"), proxy);
}

fn a_lower_count_keeps_the_only_task_that_serves() {
    let host = Host::started();
    host.apply(&web(IDLE, 1));
    let first = runtime_id(&host.row("web"));
    host.ok(&["scale", "web=2"]);
    let ready = || host.rows("web").iter().filter(|row| row["ready"] == true).map(runtime_id).collect::<Vec<_>>();
    docker(&["pause", &first]);
    until("the pause is seen", || ready().len() == 1);

    let scale = host.spawn(&["scale", "web=1"]);
    until("the other task is kept", || host.ok(&["ps"]).stdout.contains("waiting for enough other tasks"));
    assert_eq!(ready().len(), 1);
    docker(&["unpause", &first]);
    scale.finish().exits(0);
    assert_eq!((ready(), host.running().len()), (vec![first], 1));
}
