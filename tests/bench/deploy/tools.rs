//! How each tool runs the site, and how it deploys a version.
//!
//! Compose has no load balancer, and Swarm's needs IPVS, which not every kernel has. So both get an nginx that looks up
//! the tasks' addresses in Docker each second.

use std::fs;

use serde_json::json;

use crate::hosts::{Hosts, address};
use crate::image;
use crate::process::succeed;

pub const PORT: u16 = 8080;
const REPLICAS: u32 = 10;
const IMAGE: &str = "127.0.0.1:1/shop:1";
const GUNICORN: [&str; 10] =
    ["python3", "-m", "gunicorn", "--chdir", "/app", "-b", ":8000", "--threads", "4", "app:web"];
const NGINX: [&str; 3] = ["nginx", "-g", "daemon off;"];
const NGINX_CONF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/shop/stack/nginx.conf");
const CHECK: &str = "wget -qO- http://127.0.0.1:8000/health";

#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
pub enum Tool {
    #[strum(to_string = "Longshore, default")]
    Longshore,
    /// It does not wait for a new task to settle.
    #[strum(to_string = "Longshore, tuned")]
    TunedLongshore,
    #[strum(to_string = "Swarm, default")]
    Swarm,
    /// It starts first, with five tasks at a time.
    #[strum(to_string = "Swarm, tuned")]
    TunedSwarm,
    Compose,
}

impl Tool {
    /// Returns when version 1 runs.
    pub fn install(self, hosts: &mut Hosts) {
        let shop = image::shop_archive().display().to_string();
        assert!(fs::exists(&shop).unwrap(), "run `tests/shop/build-root {shop}` first");
        hosts.docker(1, &["import", "--change", "ENV PATH=/usr/sbin:/usr/bin:/bin", &shop, IMAGE]);
        match self {
            Tool::Longshore | Tool::TunedLongshore => hosts.start_agent(1),
            Tool::Swarm | Tool::TunedSwarm => return self.create_services(hosts),
            Tool::Compose => {}
        }
        self.deploy(hosts, "1");
    }

    fn create_services(self, hosts: &Hosts) {
        hosts.docker(1, &["swarm", "init", "--advertise-addr", &address(1)]);
        hosts.docker(1, &["network", "create", "--driver=overlay", "shop"]);
        let create = ["service", "create", "--quiet", "--no-resolve-image", "--network=shop", "--endpoint-mode=dnsrr"];
        let web = ["--name=web", "--env=VERSION=1", "--replicas", &REPLICAS.to_string()];
        let check = ["--health-cmd", CHECK, "--health-interval=2s", "--health-start-period=30s"];
        let update: &[&str] =
            if self == Tool::TunedSwarm { &["--update-order=start-first", "--update-parallelism=5"] } else { &[] };
        hosts.docker(1, &[&create[..], &web, &check, update, &[IMAGE], &GUNICORN].concat());
        let publish = format!("--publish=mode=host,published={PORT},target=80");
        let mount = format!("--mount=type=bind,readonly,source={NGINX_CONF},target=/etc/nginx/nginx.conf");
        hosts.docker(1, &[&create[..], &["--name=nginx", &publish, &mount, IMAGE], &NGINX].concat());
    }

    /// Returns when the tool says that the deploy is done.
    pub fn deploy(self, hosts: &Hosts, version: &str) {
        match self {
            Tool::Longshore | Tool::TunedLongshore => {
                let container = json!({
                    "name": "app",
                    "image": IMAGE,
                    "command": GUNICORN,
                    "environment": [{"name": "VERSION", "value": version}],
                    "healthCheck": {"command": ["CMD-SHELL", CHECK], "interval": 2, "startPeriod": 30},
                });
                let http = json!({"port": 80, "to": 8000, "listen": format!("{}:{PORT}", address(1))});
                let mut web =
                    json!({"task": {"containerDefinitions": [container]}, "count": REPLICAS, "ports": {"http": http}});
                if self == Tool::TunedLongshore {
                    web["rollout"] = json!({"settle": "0s"});
                }
                let stack = json!({"name": "shop", "services": {"web": web}});
                fs::write(hosts.path("stack.json"), stack.to_string()).unwrap();
                succeed(&mut hosts.longshore(1, &["apply", "stack.json"]));
            }
            Tool::Swarm | Tool::TunedSwarm => {
                let variable = format!("--env-add=VERSION={version}");
                hosts.docker(1, &["service", "update", "--quiet", "--no-resolve-image", &variable, "web"]);
            }
            Tool::Compose => {
                let web = json!({
                    "image": IMAGE,
                    "command": GUNICORN,
                    "environment": {"VERSION": version},
                    "healthcheck": {"test": CHECK, "interval": "2s", "start_period": "30s"},
                    "deploy": {"replicas": REPLICAS},
                });
                let nginx = json!({
                    "image": IMAGE,
                    "command": NGINX,
                    "ports": [format!("{PORT}:80")],
                    "volumes": [format!("{NGINX_CONF}:/etc/nginx/nginx.conf:ro")],
                });
                let project = json!({"name": "shop", "services": {"web": web, "nginx": nginx}});
                fs::write(hosts.path("compose.yaml"), project.to_string()).unwrap();
                succeed(&mut hosts.on(1, &["docker-compose", "up", "--wait"]));
            }
        }
    }
}
