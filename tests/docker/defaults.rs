//! What a container gets when its definition says nothing.

use crate::kit::docker::{inspect, labelled, try_docker};
use crate::kit::proxy::{Proxy, Reply, SAMPLE};
use crate::kit::*;

tests![
    a_log_is_rotated_on_a_docker_with_stock_settings,
    dockers_own_log_settings_are_kept_also_when_it_restarts_with_others,
    a_sample_that_a_killed_agent_left_is_removed,
    without_a_cgroup_the_containers_divide_the_tasks_cpu,
    only_a_stated_region_is_given_and_only_to_those_without_one,
];

/// Makes Docker seem to have these default log settings, whatever it really has.
fn default_logs_are(proxy: &Proxy, driver: &'static str, options: Value) {
    proxy.edit(&format!("{SAMPLE}/json"), move |sample| {
        sample["HostConfig"]["LogConfig"] = json!({"Type": driver, "Config": options})
    });
}

fn log_config(host: &Host, fields: Value) -> Value {
    host.run("job", &task([sh("main", "").with(fields)])).exits(0);
    let config = inspect(&runtime_id(&host.row("job")))["HostConfig"]["LogConfig"].take();
    host.ok(&["remove", "job"]);
    config
}

fn a_log_is_rotated_on_a_docker_with_stock_settings() {
    let (host, proxy) = Host::behind_proxy();
    default_logs_are(&proxy, "json-file", json!({}));
    let stated = |options| logs_to("json-file", options);
    let cases = [
        (json!({}), ["10m", "5"]),
        (stated(json!({})), ["10m", "5"]),
        (stated(json!({"max-file": "2"})), ["10m", "2"]),
        (stated(json!({"max-size": "1g", "max-file": "9"})), ["1g", "9"]),
    ];
    for (fields, expected) in cases {
        let logs = log_config(&host, fields);
        assert_eq!(["max-size", "max-file"].map(|key| text(&logs["Config"][key])), expected);
    }
    assert_eq!(proxy.count(&format!("{SAMPLE}/json")), 1);
}

fn dockers_own_log_settings_are_kept_also_when_it_restarts_with_others() {
    let plain = docker(&["create", image::name(), "sh"]);
    let dockers_own = inspect(&plain)["HostConfig"]["LogConfig"].take();
    docker(&["rm", &plain]);
    let (host, proxy) = Host::behind_proxy();
    let restart_with = |driver, options| {
        proxy.on("GET /events", Reply::Cut);
        let subscriptions = proxy.count("GET /events");
        until("the agent subscribes anew", || proxy.count("GET /events") > subscriptions);
        proxy.heal();
        default_logs_are(&proxy, driver, options);
    };
    default_logs_are(&proxy, "json-file", json!({"max-size": "1g"}));
    assert_eq!(log_config(&host, json!({})), dockers_own);
    restart_with("json-file", json!({}));
    assert_eq!(log_config(&host, json!({}))["Config"]["max-file"], "5");
    restart_with("journald", json!({}));
    assert_eq!(log_config(&host, json!({})), dockers_own);
}

fn a_sample_that_a_killed_agent_left_is_removed() {
    let (mut host, proxy) = Host::behind_proxy();
    let sample = format!("longshore-{}{SAMPLE}", host.read("state/host-id").trim());
    proxy.on(&format!("{SAMPLE}/json"), Reply::Hold);
    host.run_detached("job", &task([sh("main", "")]));
    proxy.await_call(&format!("{SAMPLE}/json"));
    host.kill();
    assert!(try_docker(&["inspect", &sample]).is_ok());
    proxy.heal();
    host.start();
    assert_eq!(host.stopped("job")["exitCode"], 0);
    let label = format!("longshore.host={}", host.read("state/host-id").trim());
    assert_eq!(labelled(&["ps", "--all", "--no-trunc"], &label), host.containers());
}

fn without_a_cgroup_the_containers_divide_the_tasks_cpu() {
    let host = Host::new().configured("[capabilities]\ncgroups = \"off\"\n");
    let cases: [(Option<u32>, &[u32], &[u32]); 4] = [
        (Some(512), &[0], &[512]),
        (Some(512), &[10], &[512]),
        (Some(512), &[312, 0, 0], &[312, 100, 100]),
        (None, &[10, 0], &[10, 2]),
    ];
    for (whole, stated, expected) in cases {
        let containers = stated.iter().enumerate().map(|(n, cpu)| sh(&format!("c{n}"), IDLE).with(json!({"cpu": cpu})));
        host.run_detached("job", &task(containers).with(json!({"cpu": whole})));
        let row = host.ready("job");
        let shares = |it: &Value| inspect(text(&it["runtimeId"]))["HostConfig"]["CpuShares"].take();
        assert_eq!(row["containers"].as_array().unwrap().iter().map(shares).collect::<Vec<_>>(), expected);
        host.ok(&["remove", "job"]);
    }
}

fn only_a_stated_region_is_given_and_only_to_those_without_one() {
    let with_region = image::Temporary(image::import("ENV AWS_DEFAULT_REGION=image"));
    let mut host = Host::started();
    let regions = |host: &Host, fields| {
        let job = task([sh("main", "echo $AWS_REGION,$AWS_DEFAULT_REGION").with(fields)]);
        host.run("job", &job).exits(0).stdout
    };
    assert_eq!(regions(&host, json!({})), ",\n");
    host.write("config.toml", "[ecs]\nregion = \"us-east-1\"\n");
    host.start();
    assert_eq!(regions(&host, json!({})), "us-east-1,us-east-1\n");
    assert_eq!(regions(&host, json!({"environment": [{"name": "AWS_REGION", "value": "own"}]})), "own,\n");
    assert_eq!(regions(&host, json!({"image": with_region.0})), ",image\n");
}
