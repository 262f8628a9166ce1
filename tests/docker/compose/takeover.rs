//! The real shop moves from Compose to Longshore.

use std::collections::BTreeSet;

use super::{Project, follow_advice};
use crate::kit::shop::{Shop, order};
use crate::kit::*;

tests![the_shop_is_taken_over_with_its_rows_reboots_in_order_and_rolls_back];

fn the_shop_is_taken_over_with_its_rows_reboots_in_order_and_rolls_back() {
    // The project's containers must go before the shop's images do.
    let mut shop = Shop::new();
    let (host, port) = (&mut shop.host, shop.port);
    let project = Project::new(host, &host.read("shop/compose.yaml"));
    host.write("app/nginx.conf", host.read("shop/nginx.conf"));
    host.write("app/.env", "DB_PASSWORD='correct horse'\n");
    let mut acknowledged = BTreeSet::new();
    let mut place_order = || acknowledged.insert(eventually("an order is acknowledged", || order(port)));

    project.compose(&["up", "--detach"]);
    place_order();
    sh_in(&project, "redis", "echo kept >/cache/file");
    host.call(&["apply", "app"]).exits(2).says("Compose's own containers");
    // A container with `restart: always` that is only stopped would come back at the next boot.
    project.compose(&["stop"]);
    follow_advice(&host.call(&["apply", "app"]).exits(2).stderr);
    host.ok(&["apply", "app"]);
    place_order();

    host.power_off();
    host.start();
    host.ok(&["wait", &project.name]);
    let [db, web, nginx] = ["db", "web", "nginx"].map(|service| host.events.times(2, "start", service)[1]);
    assert!(db < web && web < nginx && host.events.count("start", "migrate") == 1);
    place_order();

    host.write("app/.env", "DB_PASSWORD='correct horse'\nTAG=bad\n");
    host.call(&["apply", "app"]).exits(1).says("service web was rolled back, and runs as before");
    place_order();

    let rows = sh_in(&project, "db", "psql -h 127.0.0.1 -U shop -d postgres -At -c 'select id from orders'");
    let rows: BTreeSet<u64> = rows.lines().map(|id| id.parse().unwrap()).collect();
    assert!(acknowledged.len() == 4 && acknowledged.is_subset(&rows), "{acknowledged:?} {rows:?}");
    assert_eq!(sh_in(&project, "redis", "read line </cache/file; echo $line"), "kept");
    host.kill();
}

fn sh_in(project: &Project, service: &str, script: &str) -> String {
    docker::docker(&["exec", &project.running(service)[0], "sh", "-c", script])
}
