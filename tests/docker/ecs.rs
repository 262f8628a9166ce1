//! The ECS API, with the clients that AWS publishes. `ecs_clients.py` has the parts in Python.

use std::process::Command;

use crate::kit::process::{Finished, Process};
use crate::kit::*;

tests![
    definitions_have_revisions_that_outlast_the_agent,
    boto3_runs_waits_for_and_stops_tasks,
    boto3_creates_updates_and_deletes_a_service_beside_a_stack,
    a_drain_through_the_aws_command_stops_the_log_daemon_last,
    opentelemetrys_detector_finds_its_own_task,
    a_request_that_is_not_rightly_signed_changes_nothing,
];

const KEYS: &str = "access_key_id = \"deploy\"\nsecret_access_key = \"c4nary-key\"";

pub fn has_clients() -> bool {
    let imports = ["-c", "import boto3, opentelemetry.sdk.extension.aws"];
    servers::is_installed("aws") && Command::new("python3").args(imports).output().is_ok_and(|it| it.status.success())
}

struct Ecs {
    host: Host,
    port: u16,
}

impl Ecs {
    fn started() -> Ecs {
        let port = http::free_port();
        Ecs { host: Host::new().configured(&format!("[ecs]\nlisten = \"127.0.0.1:{port}\"\n{KEYS}")), port }
    }

    /// Runs a client that has dummy keys, and the agent as its only endpoint.
    #[track_caller]
    fn client(&self, program: &str, args: &[&str]) -> Finished {
        let mut command = Command::new(program);
        command.args(args).env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.host.path(""));
        command
            .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port))
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.envs([
            ("AWS_ACCESS_KEY_ID", "deploy"),
            ("AWS_SECRET_ACCESS_KEY", "c4nary-key"),
            ("AWS_DEFAULT_REGION", "eu-west-3"),
        ]);
        command.env("LONGSHORE", env!("CARGO_BIN_EXE_longshore")).env("LONGSHORE_STATE_DIR", self.host.path("state"));
        Process::spawn(command.env("IMAGE", image::name())).finish().exits(0)
    }

    #[track_caller]
    fn python(&self, function: &str) {
        self.client("python3", &[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docker/ecs_clients.py"), function]);
    }

    /// Runs `aws ecs` with the arguments in `line`, which is split at spaces.
    #[track_caller]
    fn aws(&self, line: &str) -> Value {
        let printed = self.client("aws", &["ecs"].into_iter().chain(line.split(' ')).collect::<Vec<_>>()).stdout;
        serde_json::from_str(&printed).unwrap_or_default()
    }

    fn register(&self, family: &str, task: Value) {
        let file = format!("{family}.json");
        self.host.write(&file, task.with(json!({"family": family})));
        self.aws(&format!("register-task-definition --cli-input-json file://{}", self.host.path(&file).display()));
    }
}

fn definitions_have_revisions_that_outlast_the_agent() {
    let mut ecs = Ecs::started();
    ecs.python("definitions");
    ecs.host.start();
    assert_eq!(ecs.aws("describe-task-definition --task-definition web")["taskDefinition"]["revision"], 4);
}

fn boto3_runs_waits_for_and_stops_tasks() {
    let ecs = Ecs::started();
    ecs.python("tasks");
    assert_eq!(ecs.host.events.times(4, "start", "job").len(), 4);
    assert!(!ecs.host.ok(&["store", "export"]).stdout.contains(r#""value": "7""#));
}

fn boto3_creates_updates_and_deletes_a_service_beside_a_stack() {
    let ecs = Ecs::started();
    ecs.host.apply(&json!({"daemons": {"logs": idle()}, "services": {"api": idle()}}));
    ecs.python("services");
    ecs.host.try_apply(&json!({"name": "ecs-api", "services": {}}), &["--prune"]).exits(2).says("kept for the ECS API");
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
    Ecs::started().python("detector");
}

fn a_request_that_is_not_rightly_signed_changes_nothing() {
    let ecs = Ecs::started();
    ecs.python("signatures");
    assert_eq!(http::get(ecs.port, "/v1/tasks").0, 403);
    assert!(!ecs.host.all_output().contains("c4nary-key"));
}
