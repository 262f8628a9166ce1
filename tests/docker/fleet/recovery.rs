//! The manual's procedures for a manager that is gone and for an etcd that is. None stops a task.

use super::*;

tests![
    a_manager_is_replaced_and_a_lost_etcd_is_rebuilt_from_the_hosts_and_a_backup,
    a_new_host_takes_over_from_the_only_manager_with_a_backup,
    an_etcd_of_the_users_own_that_comes_back_empty_is_adopted,
];

fn a_manager_is_replaced_and_a_lost_etcd_is_rebuilt_from_the_hosts_and_a_backup() {
    let mut fleet = Fleet::start(3, 1);
    fleet.ok(&["host", "label", "h1", "keeps=yes"]);
    let placement = json!({"placement": {"labels": {"keeps": "yes"}}});
    let web = |fleet: &Fleet, version| json!({"services": {"web": fleet.web(version).with(placement.clone())}});
    fleet.apply(&web(&fleet, "1"));
    fleet.apply(&web(&fleet, "2"));
    fleet.ok(&["fleet", "backup", "backup.json"]);
    let (before, load) = (fleet.shop_containers([0]), fleet.load_on(3));

    fleet.power_off(2);
    fleet.until_host_is(2, "lost");
    fleet.ok(&["host", "fence", "h3", "--is-off"]);
    fleet.ok(&["host", "remove", "h3"]);
    fleet.join(3, true);

    // The quorum holds with the new manager in place of the second, and then it goes for good.
    fleet.power_off(1);
    fleet.until_host_is(1, "lost");
    assert_eq!(load.finish().into_iter().find(Result::is_err), None);
    fleet.power_off(3);
    let load = fleet.load_on(0);
    until("the fleet has no leader", || fleet.rows().is_empty());
    fleet.ok(&["fleet", "recover"]);
    for index in [1, 3] {
        fleet.until_host_is(index, "lost");
        fleet.ok(&["host", "fence", &name(index), "--is-off"]);
    }
    fleet.ok(&["fleet", "adopt"]);
    fleet.ok(&["fleet", "restore", "backup.json"]);
    fleet.apply(&web(&fleet, "2"));
    assert_eq!(fleet.shop_containers([0]), before);

    fleet.ok(&["rollback", "--fleet", "test"]);
    assert_eq!(load.finish().into_iter().collect::<BTreeSet<_>>(), ["1", "2"].map(|it| Ok(it.to_owned())).into());
}

fn an_etcd_of_the_users_own_that_comes_back_empty_is_adopted() {
    let fleet = Fleet::of_strangers(2);
    let etcd = fleet.lan.spawn(0, &["etcd", "--data-dir", "first"]);
    let init = ["fleet", "init", "--advertise", &address(0), "--etcd", "http://127.0.0.1:2379"];
    until("etcd answers", || fleet.call(&init).code == Some(0));
    fleet.join(1, false);
    let stack = json!({"services": {"web": idle().with(json!({"count": 2}))}});
    fleet.apply(&stack);
    let before = fleet.shop_containers(0..2);

    drop(etcd);
    until("the fleet has no leader", || fleet.rows().is_empty());
    let _etcd = fleet.lan.spawn(0, &["etcd", "--data-dir", "second"]);
    (0..2).for_each(|index| fleet.until_host_is(index, "up"));
    fleet.try_apply(&stack, &[]).says("longshore fleet adopt");
    until("the hosts have said what they run", || fleet.call(&["fleet", "adopt"]).code == Some(0));
    fleet.apply(&stack);
    assert_eq!((fleet.shop_containers(0..2), fleet.hosts_of("web")), (before, vec![0, 1]));
}

fn a_new_host_takes_over_from_the_only_manager_with_a_backup() {
    let mut fleet = Fleet::of_strangers(3);
    fleet.ok(&["fleet", "init", "--advertise", &address(0)]);
    fleet.join(1, false);
    fleet.set_secret("word", "open");
    let reader = runs(sh("main", IDLE).with(json!({"secrets": [{"name": "WORD", "valueFrom": "word"}]})));
    fleet.apply(&json!({"services": {"web": reader.with(json!({"count": 2}))}}));
    let backup = fleet.files().path("backup.json").display().to_string();
    fleet.ok(&["fleet", "backup", &backup]);
    let before = fleet.shop_containers([1]);

    fleet.power_off(0);
    fleet.console = 2;
    fleet.call(&["fleet", "takeover", &backup, "--advertise", &address(2)]).exits(2).says(&address(0));
    fleet.lan.spawn(2, &["ip", "address", "add", &format!("{}/24", address(0)), "dev", "eth0"]).finish().exits(0);
    fleet.ok(&["fleet", "takeover", &backup, "--advertise", &address(0)]);
    until("the worker has said what it runs", || fleet.call(&["fleet", "adopt"]).code == Some(0));
    until("the lost replica runs on the new host", || fleet.hosts_of("web") == [1, 2]);
    assert_eq!(fleet.shop_containers([1]), before);
    let id = fleet.containers(2, "web").pop_first().unwrap();
    assert_eq!(fleet.lan.spawn(2, &["docker", "exec", &id, "sh", "-c", "echo $WORD"]).finish().stdout, "open\n");
    fleet.ok(&["host", "remove", "h1"]);
}
