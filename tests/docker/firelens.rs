//! The log drivers that only ECS has, and `logs` with any driver. The built-in sink stands in for Fluent Bit.

use crate::kit::docker::inspect;
use crate::kit::*;

tests![
    awslogs_falls_back_to_rotated_local_logs_and_says_so_once,
    logs_says_why_a_driver_gives_nothing,
    the_router_is_first_up_and_last_down_and_gets_every_line,
    the_router_gets_its_configuration_with_no_secret_in_it,
];

fn awslogs_falls_back_to_rotated_local_logs_and_says_so_once() {
    let host = Host::started();
    let awslogs = logs_to("awslogs", json!({"awslogs-group": "shop", "awslogs-stream-prefix": "ecs"}));
    let job = task([
        sh("main", "echo hello").with(awslogs.clone()).with(after("other", "SUCCESS")),
        non_essential(sh("other", "")).with(awslogs),
    ]);
    let ran = host.run("job", &job).exits(0);
    assert_eq!((&*ran.stdout, ran.stderr.matches("rotated local logs").count()), ("main | hello\n", 1));
    assert_eq!(host.log().matches("rotated local logs").count(), 1);
    let logs = inspect(&runtime_id(&host.row("job")))["HostConfig"]["LogConfig"].take();
    assert_eq!(logs, json!({"Type": "json-file", "Config": {"max-size": "10m", "max-file": "5"}}));
}

fn logs_says_why_a_driver_gives_nothing() {
    let host = Host::started();
    let job = |driver| task([sh("main", "echo hello").with(logs_to(driver, json!({})))]);
    assert_eq!(host.run("local", &job("local")).exits(0).stdout, "hello\n");
    host.run("none", &job("none")).exits(0);
    host.call(&["logs", "none"]).exits(1).says("does not support reading");
}

fn the_router_is_first_up_and_last_down_and_gets_every_line() {
    let host = Host::started();
    let router = builtin("router", &["log-sink", "--listen", "unix:///var/run/fluent.sock", "--dir", "/shared"]);
    let router = router.with(json!({"firelensConfiguration": {"type": "fluentbit"}}));
    let app = sh("app", "getent hosts $FLUENT_HOST >/dev/null && seq 20000").with(logs_to("awsfirelens", json!({})));
    let id = host.run_detached("job", &host.sharing([app, router]));
    assert_eq!(host.stopped("job")["exitCode"], 0);
    host.events.assert_order(&["start job/router", "start job/app", "die job/app", "kill job/router"]);
    assert_eq!(host.read(&format!("shared/app-firelens-{id}.log")).lines().count(), 20_000);

    until("its files are gone", || !host.scratch().exists());
    assert!(host.ok(&["logs", "job", "-c", "app"]).stdout.starts_with("1\n2\n"));
    assert!(!host.scratch().exists());
}

fn the_router_gets_its_configuration_with_no_secret_in_it() {
    let host = Host::started();
    host.write("state/secrets/key", "c4nary-key\n");
    host.write("state/secrets/bucket/extra.conf", "# mine\n");
    let cases = [
        (
            "fluentbit",
            "Name",
            "/fluent-bit/etc/fluent-bit.conf",
            [
                "Name datadog\n    Match app-firelens*\n    Host example.test\n    apikey ${FIRELENS_0}",
                "Exclude log debug",
                "unix_path /var/run/fluent.sock\n    Mem_Buf_Limit 30MB\n",
                "@INCLUDE /fluent-bit/etc/external.conf",
            ],
        ),
        (
            "fluentd",
            "@type",
            "/fluentd/etc/fluent.conf",
            [
                "<match app-firelens**>\n    @type datadog\n    Host example.test\n    apikey \"#{ENV['FIRELENS_0']}\"",
                "<exclude>\n    key log\n    pattern debug",
                "@type unix\n    path /var/run/fluent.sock\n</source>",
                "@include /fluentd/etc/external.conf",
            ],
        ),
    ];
    for (kind, plugin_key, file, expected) in cases {
        let script =
            format!("cat {file} /fluent*/etc/external.conf >/shared/config; echo $FIRELENS_0 >/shared/key; {IDLE}");
        let options = json!({"config-file-type": "s3", "config-file-value": "arn:aws:s3:::bucket/extra.conf"});
        let router = sh("router", &script).with(json!({"firelensConfiguration": {"type": kind, "options": options}}));
        let router = router.with(json!({"memoryReservation": 60, "memory": 200}));
        let mut logs =
            logs_to("awsfirelens", json!({plugin_key: "datadog", "Host": "example.test", "exclude-pattern": "debug"}));
        logs["logConfiguration"]["secretOptions"] = json!([{"name": "apikey", "valueFrom": "key"}]);
        // This router never listens, which delays the application and does not fail it.
        host.run(kind, &host.sharing([sh("app", "until [ -s /shared/key ]; do sleep 0.1; done").with(logs), router]))
            .exits(0);
        let config = host.read("shared/config");
        assert!(
            expected.iter().all(|part| config.contains(part))
                && config.ends_with("# mine\n")
                && !config.contains("c4nary"),
            "{config}"
        );
        assert_eq!(host.read("shared/key"), "c4nary-key\n");
        host.write("shared/key", "");
    }
    assert!(!host.all_output().contains("c4nary"));
}
