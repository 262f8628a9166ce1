//! The manual's recipes for nginx and Traefik lose no request in a deploy. Each test reads its recipe from the page,
//! and changes only the tasks, the ports of the host, the site's name and the time to settle.

use std::path::Path;
use std::process::Command;

use crate::kit::load::{Load, post};
use crate::kit::process::Process;
use crate::kit::web::{SITE, borrowing, program};
use crate::kit::*;

tests![nginx_in_a_task, nginx_without_ports, traefik_on_the_host];

const PAGE: &str = include_str!("../../docs/how-to/ingress.md");

/// Returns the code blocks of the section with this heading.
fn blocks(heading: &str) -> Vec<&'static str> {
    let section = PAGE.split("\n### ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect()
}

fn parse(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

fn deploy(host: &Host, stack: &Value, version: &str) {
    let mut stack = stack.clone();
    let web = &mut stack["services"]["web"];
    web["task"] = host.slow_app(version);
    // Without `ports`, only a health check tells that a task listens.
    let probe = ["CMD", "/longshore", "builtin", "probe", "tcp://127.0.0.1:8080"];
    web["task"]["containerDefinitions"][0]["healthCheck"] = json!({"command": probe});
    for service in stack["services"].as_object_mut().unwrap().values_mut() {
        service["rollout"] = json!({"settle": "100ms"});
    }
    host.apply(&stack);
}

fn assert_a_deploy_loses_nothing(host: &Host, stack: &Value, port: u16) {
    deploy(host, stack, "1");
    until("the recipe's proxy answers", || post(&mut None, port, "/first").is_ok());
    host.write("shared/posts", "");
    let load = Load::start(port);
    deploy(host, stack, "2");
    host.events.times(2, "die", "web");
    assert_eq!(Vec::from_iter(load.finish_without_loss(host)), ["1", "2"]);
}

/// Returns the stack of the first recipe, with this machine's nginx on this port and with this configuration.
fn with_nginx(host: &Host, port: u16, config: &str) -> Value {
    host.write("nginx.conf", config);
    let (nginx, config) = (program("nginx"), host.path("nginx.conf"));
    let script = format!("mkdir -p /run /var/lib/nginx /var/log/nginx; exec {nginx:?} -c {config:?} -g 'daemon off;'");
    let mut stack = parse(&blocks("nginx in a task")[0].replace("80:80", &format!("127.0.0.1:{port}:80")));
    let paths = [&nginx, &config, Path::new("/etc/passwd"), Path::new("/etc/group")];
    stack["services"]["nginx"]["task"] = borrowing(&script, &paths);
    stack
}

fn nginx_in_a_task() {
    let (host, port) = (Host::started(), http::free_port());
    assert_a_deploy_loses_nothing(&host, &with_nginx(&host, port, blocks("nginx in a task")[1]), port);
}

fn nginx_without_ports() {
    let (host, port) = (Host::started(), http::free_port());
    let mut stack = with_nginx(&host, port, blocks("nginx without `ports`")[0]);
    stack["services"]["web"]["ports"].take();
    assert_a_deploy_loses_nothing(&host, &stack, port);
}

fn traefik_on_the_host() {
    let (host, port, listen) = (Host::started(), http::free_port(), http::free_port().to_string());
    let [stack, routers] = blocks("Traefik on the host")[..] else { panic!("the recipe has two blocks") };
    host.write("routers.yaml", routers.replace("8480", &listen).replace("shop.example.com", SITE));
    let mut traefik = Command::new("traefik");
    traefik.current_dir(host.path("")).arg(format!("--entryPoints.web.address=127.0.0.1:{port}"));
    // Traefik would otherwise call its makers.
    traefik.args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]);
    let _traefik = Process::spawn(traefik.arg("--providers.file.filename=routers.yaml"));
    assert_a_deploy_loses_nothing(&host, &parse(&stack.replace("8480", &listen)), port);
}
