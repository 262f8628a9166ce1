//! Task metadata as a container reads it, and the labels that tools for ECS look for.

use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    a_container_reads_its_own_task_in_every_network_mode,
    a_container_that_asks_before_its_start_is_answered_is_running,
    the_url_outlasts_the_agent_and_leads_nowhere_else,
];

/// A script that prints the body of a route under its URL.
fn fetch(route: &str) -> String {
    let open = "u=${ECS_CONTAINER_METADATA_URI_V4#http://}; a=${u%%/*}; exec 3<>/dev/tcp/${a%:*}/${a#*:}";
    format!(r#"{open}; printf 'GET /%s{route} HTTP/1.0\r\n\r\n' "${{u#*/}}" >&3; tail -n 1 <&3"#)
}

fn bash(name: &str, script: &str) -> Value {
    sh(name, "").with(json!({"command": ["bash", "-c", script], "cpu": 128, "memory": 32}))
}

fn a_container_reads_its_own_task_in_every_network_mode() {
    let host = Host::started();
    for mode in ["bridge", "host", "awsvpc"] {
        let found =
            host.run(mode, &task([bash("main", &fetch("/task"))]).with(json!({"networkMode": mode, "cpu": 256})));
        let (found, row) = (found.exits(0).json(), host.row(mode));
        let (container, labels) =
            (&found["Containers"][0], docker::inspect(&runtime_id(&row))["Config"]["Labels"].take());
        assert!(text(&found["TaskARN"]).contains(&format!(":task/default/{}", text(&row["id"]))), "{found}");
        assert_eq!(
            [&found["Family"], &found["KnownStatus"], &found["Limits"]["CPU"]],
            [&json!(mode), &json!("RUNNING"), &json!(0.25)]
        );
        assert_eq!(
            (&container["Limits"], text(&container["DockerId"])),
            (&json!({"CPU": 128, "Memory": 32}), &*runtime_id(&row))
        );
        assert_eq!(
            [&labels["com.amazonaws.ecs.task-arn"], &labels["com.amazonaws.ecs.container-name"]],
            [&found["TaskARN"], &container["Name"]]
        );
    }
    let unconnected =
        task([sh("main", "echo \"[$ECS_CONTAINER_METADATA_URI_V4]\"")]).with(json!({"networkMode": "none"}));
    assert_eq!(host.run("none", &unconnected).exits(0).stdout, "[]\n");
}

fn a_container_that_asks_before_its_start_is_answered_is_running() {
    let (host, proxy) = Host::behind_proxy();
    proxy.on("/start", Reply::Withhold);
    host.run_detached("early", &host.sharing([bash("main", &format!("{} >/shared/task", fetch("/task")))]));
    let found: Value = eventually("it has an answer", || serde_json::from_str(&host.read("shared/task")).ok());
    assert_eq!([&found["KnownStatus"], &found["Containers"][0]["KnownStatus"]], ["RUNNING"; 2]);
}

fn the_url_outlasts_the_agent_and_leads_nowhere_else() {
    let mut host = Host::started();
    host.apply(&json!({"services": {"web": {"task": task([sh("main", IDLE), sh("side", IDLE)])}, "other": idle()}}));
    assert!(!host.all_output().contains("/v4/"));
    host.start();
    let get = |route: &str| {
        eventually("it is served", || {
            Some(host.call(&["exec", "web", "bash", "-c", &fetch(route)])).filter(|it| it.code == Some(0))
        })
    };
    let id = runtime_id(&host.row("web"));
    assert_eq!((text(&get("").json()["DockerId"]), &get("/task").json()["ServiceName"]), (&*id, &json!("web")));
    assert!(get("/stats").json()["memory_stats"]["usage"].as_u64() > Some(0));
    until("there are rates", || get("/task/stats").json()[&id]["network_rate_stats"]["rx_bytes_per_sec"].is_number());
    assert_eq!(get("/task/stats").json().as_object().unwrap().len(), 2);

    let url = host.ok(&["exec", "web", "sh", "-c", "echo $ECS_CONTAINER_METADATA_URI_V4"]).stdout;
    let (address, path) =
        url.trim().trim_start_matches("http://").split_at(url.find("/v4/").unwrap() - "http://".len());
    let forged = path.replace(text(&host.row("web")["id"]), text(&host.row("other")["id"]));
    let statuses =
        [path, &forged, &path[..path.len() - 2], "/v1/tasks", "/api/v1/status"].map(|it| http::get_from(address, it).0);
    assert_eq!(statuses, [200, 404, 404, 404, 404]);
}
