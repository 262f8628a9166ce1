//! The ECS API, with the clients that AWS publishes. `sdk.py` and `operations.py` have the parts in Python.

use super::*;
use crate::kit::load::{Load, post};
use crate::kit::web::{Public, SITE, self_signed};

tests![
    definitions_have_revisions_that_outlast_the_agent,
    boto3_runs_waits_for_and_stops_tasks,
    boto3_creates_updates_and_deletes_a_service_beside_a_stack,
    every_operation_fits_the_model_and_its_verdict_in_the_manual,
    a_deployment_behind_a_target_group_loses_no_request,
    boto3_comes_by_tls_and_a_read_only_key_changes_nothing,
    a_drain_through_the_aws_command_stops_the_log_daemon_last,
    opentelemetrys_detector_finds_its_own_task,
    a_request_that_is_not_rightly_signed_changes_nothing,
];

fn definitions_have_revisions_that_outlast_the_agent() {
    let mut ecs = Ecs::started();
    ecs.python("sdk", "definitions");
    ecs.host.start();
    assert_eq!(ecs.aws("describe-task-definition --task-definition web")["taskDefinition"]["revision"], 4);
}

fn boto3_runs_waits_for_and_stops_tasks() {
    let ecs = Ecs::started();
    ecs.python("sdk", "tasks");
    assert_eq!(ecs.host.events.times(4, "start", "job").len(), 4);
    assert!(!ecs.host.ok(&["store", "export"]).stdout.contains(r#""value": "7""#));
}

fn boto3_creates_updates_and_deletes_a_service_beside_a_stack() {
    let ecs = Ecs::started();
    ecs.host.apply(&json!({"daemons": {"logs": idle()}, "services": {"api": idle()}}));
    ecs.python("sdk", "services");
    ecs.host.try_apply(&json!({"name": "ecs-api", "services": {}}), &["--prune"]).exits(2).says("kept for the ECS API");
}

fn every_operation_fits_the_model_and_its_verdict_in_the_manual() {
    let ecs = Ecs::with("[ingress.target_groups.web]\n");
    ecs.host.apply(&json!({"daemons": {"logs": idle()}, "services": {"api": idle()}}));
    ecs.python("operations", "all");
}

fn a_deployment_behind_a_target_group_loses_no_request() {
    let public = Public::new();
    let group = format!("[ingress.target_groups.shop]\nhost = \"{SITE}\"\ncheck = \"/healthz\"\n");
    let ecs = Ecs::with(&(public.config() + &group));
    let host = &ecs.host;
    let register = |version| {
        let mut task = host.slow_app(version);
        task["containerDefinitions"][0]["portMappings"] = json!([{"name": "http", "containerPort": slow_app::PORT}]);
        ecs.register("web", task);
    };
    register("1");
    let arn = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/shop/73e2d6bc24d8a067";
    let alias = json!({"portName": "http", "clientAliases": [{"port": 80, "dnsName": "shop.internal"}]});
    let request = json!({
        "serviceName": "web",
        "taskDefinition": "web",
        "desiredCount": 2,
        "loadBalancers": [{"targetGroupArn": arn, "containerName": "app", "containerPort": slow_app::PORT}],
        "serviceConnectConfiguration": {"enabled": true, "namespace": "prod", "services": [alias]},
    });
    ecs.aws(&format!("create-service --cli-input-json {request}"));
    ecs.python("sdk", "wait_for_web");
    until("the route answers", || post(&mut None, public.http, "/first").is_ok());
    host.write("shared/posts", "");

    let load = Load::start(public.http);
    register("2");
    ecs.aws("update-service --service web --task-definition web");
    ecs.python("sdk", "wait_for_web");
    assert_eq!(Vec::from_iter(load.finish_without_loss(host)), ["1", "2"]);

    let get = "exec 3<>/dev/tcp/shop.internal/80; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3";
    let client = task([sh("main", "").with(json!({"command": ["bash", "-c", get]}))]);
    assert!(host.run("client", &client).exits(0).stdout.trim_end().ends_with("\n2"));
}

fn boto3_comes_by_tls_and_a_read_only_key_changes_nothing() {
    let (host, port) = (Host::new(), http::free_port());
    let renew = |host: &Host| {
        let (certificate, key) = self_signed("localhost");
        host.write("ecs.crt", certificate);
        host.write("ecs.key", key);
    };
    renew(&host);
    let files = format!("certificate = {:?}\nprivate_key = {:?}\n", host.path("ecs.crt"), host.path("ecs.key"));
    let ecs = Ecs::on(host, port, &(files + READER));
    let call = |function| {
        let mut command = ecs.script("sdk", function);
        command.env("AWS_ENDPOINT_URL", format!("https://localhost:{port}"));
        Process::spawn(command.env("AWS_CA_BUNDLE", ecs.host.path("ecs.crt"))).finish().exits(0);
    };
    call("read_only");
    renew(&ecs.host);
    call("read_only");
    let plain = web::curl(&format!("http://localhost:{port}/"), &["--include"]);
    assert!(plain.code != Some(0) && plain.stdout.is_empty(), "{plain:?}");
}

fn a_drain_through_the_aws_command_stops_the_log_daemon_last() {
    let ecs = Ecs::started();
    let host = &ecs.host;
    ecs.register("logs", host.sink()["task"].take());
    for family in ["web", "report"] {
        // The script records each line only after printing it, so the log must have at least the recorded lines.
        let script = format!(
            "trap '' TERM; i=0; while :; do i=$((i+1)); echo $i; echo $i >>/shared/{family}.sent; sleep 0.01; done"
        );
        ecs.register(
            family,
            host.sharing([sh("main", &script).with(host.logs_to_sink(family)).with(json!({"stopTimeout": 2}))]),
        );
    }
    ecs.aws("create-service --service-name logs --task-definition logs --scheduling-strategy DAEMON");
    ecs.aws("create-service --service-name web --task-definition web --desired-count 1");
    ecs.aws("run-task --task-definition report");
    until("both write", || {
        ["web", "report"].iter().all(|family| !host.read(&format!("shared/{family}.sent")).is_empty())
    });
    ecs.aws("wait services-stable --services logs web");
    let arns = ecs.aws("list-tasks")["taskArns"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(" ");
    let instance = text(&ecs.aws("list-container-instances")["containerInstanceArns"][0]).to_owned();
    let set = |status| {
        ecs.aws(&format!("update-container-instances-state --container-instances {instance} --status {status}"))
    };

    assert_eq!(set("DRAINING")["containerInstances"][0]["status"], "DRAINING");
    assert_eq!(ecs.aws("run-task --task-definition report")["failures"][0]["reason"], "DRAINING");
    ecs.aws(&format!("wait tasks-stopped --tasks {arns}"));
    let described = ecs.aws(&format!("describe-tasks --tasks {arns}"));
    let of = |group: &str| described["tasks"].as_array().unwrap().iter().find(|task| task["group"] == group).unwrap();
    for (group, family) in [("service:web", "web"), ("family:report", "report")] {
        assert!(
            of("service:logs")["stoppingAt"].as_f64().unwrap() > of(group)["stoppedAt"].as_f64().unwrap(),
            "{described}"
        );
        assert_eq!(of(group)["containers"][0]["exitCode"], 137);
        assert!(host.read(&format!("shared/{family}.log")).starts_with(&host.read(&format!("shared/{family}.sent"))));
    }
    set("ACTIVE");
    host.ready("web");
}

fn opentelemetrys_detector_finds_its_own_task() {
    Ecs::started().python("sdk", "detector");
}

fn a_request_that_is_not_rightly_signed_changes_nothing() {
    let ecs = Ecs::started();
    ecs.python("sdk", "signatures");
    assert_eq!(http::get(ecs.port, "/v1/tasks").0, 403);
    assert!(!ecs.host.all_output().contains("c4nary-key"));
}
