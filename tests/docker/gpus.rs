//! GPUs by name. The ids are made up, so the proxy lets containers be created with them, and never started.

use crate::kit::docker::inspect;
use crate::kit::proxy::Reply;
use crate::kit::*;

tests![no_gpu_has_two_holders_also_across_a_restart,];

fn with_gpus(count: &str) -> Value {
    task([sh("main", IDLE).with(json!({"resourceRequirements": [{"type": "GPU", "value": count}]}))])
}

fn no_gpu_has_two_holders_also_across_a_restart() {
    let (mut host, proxy) = Host::configured_behind_proxy("[gpus]\ndevices = [\"GPU-a\", \"GPU-b\"]\n");
    proxy.on("/start", Reply::Cut);
    let asked_for = |host: &Host, family| {
        let row = host.row_when(family, |row| !runtime_id(row).is_empty());
        let ids = inspect(&runtime_id(&row))["HostConfig"]["DeviceRequests"][0]["DeviceIDs"].take();
        assert_eq!(ids, row["gpus"]);
        ids
    };
    host.run_detached("a", &with_gpus("1"));
    assert_eq!(asked_for(&host, "a"), json!(["GPU-a"]));
    // The task is stopped, but Docker does not remove its container, so the task keeps its GPU.
    proxy.on("DELETE /containers", Reply::Cut);
    host.ok(&["stop", "--detach", "a"]);
    host.start();
    for family in ["b", "c"] {
        host.run_detached(family, &with_gpus("1"));
    }
    assert_eq!(asked_for(&host, "b"), json!(["GPU-b"]));
    host.row_when("c", |row| text(&row["waiting"]["message"]).contains("needs 1 GPU, and only 0 is left beside"));

    proxy.on("/start", Reply::Cut);
    proxy.pass_all_but_the_latest();
    assert_eq!(asked_for(&host, "c"), json!(["GPU-a"]));
    host.run_detached("all", &with_gpus("ALL"));
    for family in ["b", "c"] {
        host.ok(&["stop", family]);
    }
    assert_eq!(asked_for(&host, "all"), json!(["GPU-a", "GPU-b"]));
    host.ok(&["stop", "all"]);
    assert_eq!(host.status()["reserved"]["gpus"], 0);
    host.run("many", &with_gpus("3")).exits(125).says("needs 3 GPUs, and the host has 2");
}
