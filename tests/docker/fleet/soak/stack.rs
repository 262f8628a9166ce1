//! The shop as a stack of a fleet: PostgreSQL on a CSI volume, Redis, gunicorn behind a route, a worker, a migration, a
//! schedule and a log daemon. Whatever has a default keeps it.

use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::time::Duration;

use super::super::{Fleet, VOLUME_ID};
use crate::kit::shop::{self, Images};
use crate::kit::*;

pub const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// Each host has its own `/run`.
const LOG_SOCKETS: &str = "/run/shop";
const POSTGRES_USER: u32 = 999;

/// Takes a lock, which PostgreSQL's processes inherit, and notes whether another writer had it.
const LOCKING_POSTGRES: &str = "import fcntl, os
lock = os.open('/data/lock', os.O_CREAT | os.O_RDWR)
os.set_inheritable(lock, True)
with open('/data/writers', 'a') as writers:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print('alone', file=writers)
    except OSError:
        print('second writer', file=writers)
os.execvp('start-postgres', ['start-postgres'])";

/// What a deploy can change.
#[derive(Clone)]
pub struct Release {
    /// The tag of the application's image.
    pub version: &'static str,
    /// The web tasks exit at their start.
    pub crashes: bool,
    /// A change of this replaces the database's task.
    pub database: u32,
}

pub struct Shop {
    images: Images,
    /// The folder that all the hosts see.
    shared: PathBuf,
}

impl Shop {
    /// Gives each host the images, and the fleet its secret and its volume.
    pub fn install(fleet: &Fleet) -> Shop {
        let (shop, archive) = (Shop { images: Images::build(), shared: fleet.files().shared("") }, "shop-images.tar");
        let archive = fleet.files().path(archive).display().to_string();
        shop.images.save(&archive);
        for host in 0..fleet.lan.hosts.len() {
            fleet.lan.spawn(host, &["docker", "load", "--input", &archive]).finish().exits(0);
        }
        fleet.set_secret("db-password", "correct horse");
        chown(fleet.make_volume(), Some(POSTGRES_USER), Some(POSTGRES_USER)).unwrap();
        shop
    }

    pub fn stack(&self, fleet: &Fleet, release: &Release) -> Value {
        let task = |name: &str| serde_json::from_str::<Value>(&self.images.file(&format!("{name}.json"))).unwrap();
        let socket = format!("unix://{LOG_SOCKETS}/fluent.sock");
        let application = |name: &str| {
            let mut task = task(name);
            let container = &mut task["containerDefinitions"][0];
            container["image"] = json!(self.images.name(&format!("app:{}", release.version)));
            let options = json!({"fluentd-address": socket, "tag": "shop"});
            container["logConfiguration"] = json!({"logDriver": "fluentd", "options": options});
            task
        };
        let mut web = application("web");
        if release.crashes {
            web["containerDefinitions"][0]["command"] = json!(["false"]);
        }

        let mut db = task("db").with(json!({"volumes": [{"name": "data", "configuredAtLaunch": true}]}));
        let postgres = &mut db["containerDefinitions"][0];
        *postgres = postgres.take().with(json!({
            "command": ["python3", "-c", LOCKING_POSTGRES],
            "environment": [
                {"name": "PGDATA", "value": "/data/postgres"},
                {"name": "RELEASE", "value": release.database.to_string()},
            ],
            "mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}],
        }));

        let mut logs = fleet.files().sharing([builtin("sink", &["log-sink", "--listen", &socket, "--dir", "/shared"])]);
        logs["volumes"].as_array_mut().unwrap().push(json!({"name": "sockets", "host": {"sourcePath": LOG_SOCKETS}}));
        let sink = &mut logs["containerDefinitions"][0];
        let mount = json!({"sourceVolume": "sockets", "containerPath": LOG_SOCKETS});
        sink["mountPoints"].as_array_mut().unwrap().push(mount);
        sink["healthCheck"] = json!({"command": ["CMD", "/longshore", "builtin", "probe", socket]});

        let report = fleet.files().sharing([sh("report", "echo done >>/shared/reports")]);
        let tcp = |port: u16| json!({"tcp": {"port": port, "protocol": "tcp"}});
        json!({
            "name": "shop",
            "daemons": {"disks": fleet.driver(), "logs": {"task": logs}},
            "volumes": {"pg": {"driver": "disks", "id": VOLUME_ID}},
            "services": {
                "db": {"task": db, "volumes": {"data": "pg"}, "ports": tcp(5432)},
                "redis": {"task": task("redis"), "ports": tcp(6379)},
                "worker": {"task": application("worker"), "needs": ["redis"]},
                "web": {
                    "task": web,
                    "count": 3,
                    "needs": ["db", "redis", "migrate"],
                    "ports": {"http": {"port": 80, "to": 8000}},
                    "routes": [{"host": shop::HOST_NAME}],
                },
            },
            "jobs": {
                "migrate": {"task": task("migrate"), "needs": ["db"]},
                "report": {"task": report, "schedule": format!("@every {}s", REPORT_INTERVAL.as_secs())},
            },
        })
    }

    fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.shared.join(file)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// What each start of the database has found.
    pub fn writers(&self) -> Vec<String> {
        self.lines(&format!("volumes/{VOLUME_ID}/data/writers"))
    }

    pub fn reports(&self) -> usize {
        self.lines("reports").len()
    }

    pub fn log_lines(&self) -> usize {
        self.lines("shop.log").len()
    }
}

/// The reference and the id of each order in the database.
pub fn stored_orders(fleet: &Fleet) -> Vec<(String, u64)> {
    let psql = ["exec", "--fleet", "db", "psql", "-h", "127.0.0.1", "-U", "shop", "-d", "postgres", "-At", "-c"];
    let rows = fleet.ok(&[&psql[..], &["select reference, id from orders"]].concat()).stdout;
    let row = |line: &str| line.split_once('|').map(|(order, id)| (order.to_owned(), id.parse().unwrap())).unwrap();
    rows.lines().map(row).collect()
}
