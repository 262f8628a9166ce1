//! Three managers under load, which are cut off and powered off.

use std::thread::sleep;
use std::time::Duration;

use super::*;

tests![
    a_leader_that_is_cut_off_is_replaced_and_goes_on_serving,
    a_volume_waits_for_its_holder_until_that_is_known_to_be_off,
    a_volume_moves_when_the_fence_command_has_succeeded,
    a_rollout_ends_although_a_host_loses_its_power,
    without_a_quorum_each_host_serves_restarts_and_reboots,
];

/// Well over the time after which a silent host counts as lost.
const LONG_SILENCE: Duration = Duration::from_secs(30);

fn with_shop() -> Fleet {
    let fleet = Fleet::start(3, 0);
    fleet.apply(&fleet.shop("1"));
    fleet
}

fn a_leader_that_is_cut_off_is_replaced_and_goes_on_serving() {
    let mut fleet = with_shop();
    let leader = fleet.leader();
    let loads = [leader, (leader + 1) % 3].map(|index| fleet.load_on(index));
    fleet.console = (leader + 1) % 3;
    fleet.lan.script(&["cut", &name(leader)]);
    until("its replica runs twice", || fleet.hosts_of("web").len() == 4);
    assert_ne!(fleet.leader(), leader);
    fleet.lan.hosts[leader].call(&["scale", "--fleet", "web=0"]).says("leader");

    fleet.lan.script(&["heal"]);
    until("the double has stopped", || fleet.hosts_of("web").len() == 3);
    loads.into_iter().for_each(Load::finish_after_a_loss);
    fleet.assert_writers(1);
}

fn a_volume_waits_for_its_holder_until_that_is_known_to_be_off() {
    let mut fleet = with_shop();
    let holder = fleet.hosts_of("db")[0];
    fleet.console = (holder + 1) % 3;
    let load = fleet.load_on(fleet.console);
    fleet.lan.script(&["cut", &name(holder)]);
    fleet.until_host_is(holder, "lost");
    sleep(LONG_SILENCE);
    let why = fleet.call(&["why", "--fleet", "db"]).stdout;
    assert!(why.contains(&format!("`longshore host fence {} --is-off`", name(holder))), "{why}");
    assert_eq!(fleet.hosts_of("db"), [holder]);

    fleet.power_off(holder);
    fleet.ok(&["host", "fence", &name(holder), "--is-off"]);
    fleet.assert_writers(2);

    // It boots with orders to run the database, and has nobody to tell it otherwise.
    fleet.power_on(holder);
    until("it runs its replica", || fleet.hosts_of("web").contains(&holder));
    sleep(Duration::from_secs(10));
    fleet.lan.script(&["heal"]);
    until("it has stopped everything", || fleet.shop_containers([holder]).is_empty());
    fleet.assert_writers(2);
    load.finish_after_a_loss();
}

fn a_volume_moves_when_the_fence_command_has_succeeded() {
    let mut fleet = with_shop();
    let [asked, off] = ["asked", "off"].map(|name| fleet.files().path(name));
    let script = format!("echo $0 $1 >{asked:?}; until [ -e {off:?} ]; do sleep 0.1; done");
    for host in &mut fleet.lan.hosts {
        host.write("config.toml", format!("fleet.fence_command = {}", json!(["sh", "-c", script])));
        host.start();
    }
    let holder = fleet.hosts_of("db")[0];
    fleet.console = (holder + 1) % 3;
    fleet.lan.script(&["cut", &name(holder)]);
    until("the fence command runs", || fleet.files().read("asked").ends_with('\n'));
    assert_eq!(fleet.files().read("asked").trim(), format!("{} {}", name(holder), address(holder)));
    sleep(Duration::from_secs(5));
    assert_eq!(fleet.hosts_of("db"), [holder]);

    fleet.power_off(holder);
    fleet.files().write("off", "");
    fleet.assert_writers(2);
}

fn a_rollout_ends_although_a_host_loses_its_power() {
    let mut fleet = Fleet::start(3, 0);
    let only_web = |fleet: &Fleet, version| json!({"services": {"web": fleet.web(version)}});
    fleet.apply(&only_web(&fleet, "1"));
    fleet.try_apply(&only_web(&fleet, "2"), &["--detach"]).exits(0);
    let victim = eventually("a host has a new task", || (0..3).find(|host| fleet.containers(*host, "web").len() == 2));
    fleet.console = (victim + 1) % 3;
    let load = fleet.load_on(fleet.console);
    fleet.power_off(victim);
    fleet.ok(&["wait", "--fleet", "web"]);
    until("the others run all three", || fleet.hosts_of("web").len() == 3);

    fleet.power_on(victim);
    fleet.until_host_is(victim, "up");
    fleet.ok(&["wait", "--fleet", "web"]);
    load.finish_after_a_loss();
    let versions: BTreeSet<_> = (0..3).flat_map(|index| fleet.load_on(index).finish()).collect();
    assert_eq!((versions, fleet.hosts_of("web").len()), ([Ok("2".to_owned())].into(), 3));
}

fn without_a_quorum_each_host_serves_restarts_and_reboots() {
    let mut fleet = with_shop();
    let holder = fleet.hosts_of("db")[0];
    let [restarted, loaded] = [1, 2].map(|offset| (holder + offset) % 3);
    let (before, load) = (fleet.shop_containers(0..3), fleet.load_on(loaded));
    for index in 0..2 {
        fleet.lan.script(&["cut", &name(index)]);
    }
    sleep(LONG_SILENCE);
    assert_eq!(fleet.shop_containers(0..3), before);

    let killed = fleet.containers(restarted, "web").pop_first().unwrap();
    fleet.lan.spawn(restarted, &["docker", "kill", &killed]).finish().exits(0);
    fleet.power_off(holder);
    fleet.power_on(holder);
    until("each host runs its replica again", || fleet.hosts_of("web") == [0, 1, 2]);
    assert!(fleet.lan.hosts[holder].call(&["why", "db"]).stdout.contains("to confirm that volume pg"));
    fleet.assert_writers(1);

    fleet.lan.script(&["heal"]);
    fleet.assert_writers(2);
    assert_eq!((fleet.hosts_of("db"), fleet.hosts_of("web")), (vec![holder], vec![0, 1, 2]));
    load.finish_after_a_loss();
}
