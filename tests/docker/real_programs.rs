//! An ordinary day of a real application, with default settings.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::kit::shop::{Shop, order};
use crate::kit::*;

tests![
    no_acknowledged_order_is_lost_to_a_deploy_a_kill_or_a_backup,
    a_broken_file_or_image_is_rolled_back_to_a_site_that_serves_without_its_source
];

/// This is far more than the test needs. It makes sure that the customer's thread ends even if the test hangs.
const ORDERS_MAX: usize = 20_000;

/// Sends orders until it is dropped.
struct Customer {
    acknowledged: Arc<Mutex<Vec<u64>>>,
    is_done: Arc<AtomicBool>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Customer {
    fn start(port: u16) -> Customer {
        let (acknowledged, is_done) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let (ids, stops) = (acknowledged.clone(), is_done.clone());
        let thread = std::thread::spawn(move || {
            for _ in (0..ORDERS_MAX).take_while(|_| !stops.load(Ordering::Relaxed)) {
                let id = order(port);
                ids.lock().unwrap().extend(id);
                std::thread::sleep(Duration::from_millis(30));
            }
        });
        Customer { acknowledged, is_done, thread: Some(thread) }
    }

    fn await_orders(&self, more: usize) {
        let count = || self.acknowledged.lock().unwrap().len();
        let wanted = count() + more;
        until("orders are acknowledged", || count() >= wanted);
    }

    fn finish(self) -> Vec<u64> {
        let acknowledged = self.acknowledged.clone();
        drop(self);
        acknowledged.lock().unwrap().clone()
    }
}

impl Drop for Customer {
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::Relaxed);
        drop(self.thread.take().map(|thread| thread.join()));
    }
}

fn orders_in(host: &Host, service: &str) -> BTreeSet<u64> {
    let query = ["psql", "-h", "127.0.0.1", "-U", "shop", "-d", "postgres", "-At", "-c", "select id from orders"];
    host.ok(&[&["exec", service], &query[..]].concat()).stdout.lines().map(|id| id.parse().unwrap()).collect()
}

/// The host ports of the running containers that are not on loopback.
fn ports_beyond_loopback(host: &Host) -> BTreeSet<String> {
    let mut open = BTreeSet::new();
    for id in host.running() {
        let ports = docker::inspect(&id)["NetworkSettings"]["Ports"].take();
        let bindings = ports.as_object().into_iter().flatten().filter_map(|(_, it)| it.as_array()).flatten();
        open.extend(bindings.filter(|it| it["HostIp"] != "127.0.0.1").map(|it| text(&it["HostPort"]).to_owned()));
    }
    open
}

fn no_acknowledged_order_is_lost_to_a_deploy_a_kill_or_a_backup() {
    let mut shop = Shop::new();
    let host = &mut shop.host;
    host.ok(&["apply", "shop"]);
    let customer = Customer::start(shop.port);
    customer.await_orders(30);

    // The agent is killed once the old database has been signalled, and again once the new one has started.
    host.write("shop/db.json", host.read("shop/db.json").replace("UTC", "Europe/Paris"));
    host.ok(&["apply", "shop", "--detach"]).says("the old task stops first, as only one can write to Docker volume");
    host.events.times(1, "kill", "db");
    host.start();
    host.events.times(2, "start", "db");
    host.start();
    host.ok(&["wait", "shop"]);
    assert_eq!(host.ok(&["exec", "db", "sh", "-c", "echo $TZ"]).stdout, "Europe/Paris\n");
    customer.await_orders(30);
    let acknowledged = customer.finish();
    assert_eq!(host.events.most_at_once("db"), 1);
    host.call(&["run", "shop/db.json"]).exits(125).says("service db runs this very command");

    let volume =
        text(&serde_json::from_str::<Value>(&host.read("shop/db.json")).unwrap()["volumes"][0]["name"]).to_owned();
    host.write("copy/db.json", host.read("shop/db.json").replace(&volume, &format!("{volume}-copy")));
    host.write("copy/longshore.yaml", "services: {restored: {task: db.json}}");
    host.ok(&["apply", "copy"]);
    host.launcher = ["sh", "-c", r#"exec "$0" "$@" >shop.dump"#].map(String::from).into();
    host.ok(&["run", "shop/db.json", "--", "pg_dump", "-h", "db", "-U", "shop", "--format", "custom", "postgres"]);
    host.launcher = ["sh", "-c", r#"cat shop.dump | "$0" "$@""#].map(String::from).into();
    host.ok(&["run", "-i", "copy/db.json", "--", "pg_restore", "-h", "restored", "-U", "shop", "-d", "postgres"]);
    host.launcher.clear();

    let distinct: BTreeSet<_> = acknowledged.iter().copied().collect();
    assert_eq!(distinct.len(), acknowledged.len(), "an id was given twice, so a commit was lost");
    for service in ["db", "restored"] {
        let missing: Vec<_> = distinct.difference(&orders_in(host, service)).copied().collect();
        assert!(missing.is_empty(), "{service} lacks the orders {missing:?}");
    }
    assert_eq!(ports_beyond_loopback(host), [shop.port.to_string()].into());
}

fn a_broken_file_or_image_is_rolled_back_to_a_site_that_serves_without_its_source() {
    let mut shop = Shop::new();
    let host = &mut shop.host;
    let mut web: Value = serde_json::from_str(&host.read("shop/web.json")).unwrap();
    let app = &mut web["containerDefinitions"][0];
    app["environmentFiles"] = json!([{"value": "web.env"}]);
    app["healthCheck"] = app["healthCheck"].take().with(json!({"interval": 1, "startPeriod": 10}));
    let image = text(&app["image"]).to_owned();
    host.write("shop/web.json", &web);
    host.write("shop/web.env", "GUNICORN_CMD_ARGS=--timeout 30\n");
    host.ok(&["apply", "shop"]);
    let serves = || until("the site takes an order", || order(shop.port).is_some());
    serves();

    let breakages =
        [("nginx.conf", "events {}", "evnets {}", "nginx"), ("web.env", "--timeout 30", "--timeout soon", "web")];
    for (file, good, bad, service) in breakages {
        let (path, original) = (format!("shop/{file}"), host.read(&format!("shop/{file}")));
        host.write(&path, original.replace(good, bad));
        host.call(&["apply", "shop"]).exits(1).says(&format!("service {service} was rolled back, and runs as before"));
        serves();
        host.write(&path, original);
    }

    // The good image keeps a name, by which it is removed.
    let [spare, bad] = ["app:2", "app:bad"].map(|tag| image.replace("app:1", tag));
    docker(&["rmi", &spare]);
    docker(&["tag", &image, &spare]);
    docker(&["tag", &bad, &image]);
    host.call(&["apply", "shop"]).exits(1).says("service web was rolled back, and runs as before");
    serves();

    std::fs::remove_dir_all(host.path("shop")).unwrap();
    host.power_off();
    host.start();
    host.ok(&["wait", "shop"]);
    serves();
    assert!(http::get(shop.port, "/").1.contains(r#""version": "1""#));
    let history = host.ok(&["history", "shop", "--json"]).json();
    let states: Vec<_> = history.as_array().unwrap().iter().map(|release| text(&release["state"])).collect();
    assert_eq!(states, ["succeeded", "rolled-back", "rolled-back", "rolled-back"]);
}
