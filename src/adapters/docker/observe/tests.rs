//! Each test gives JSON in the shape of Docker's responses, and checks the port's value.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::adapters::docker::testing::{container, merged, owner};

const NEVER: &str = "0001-01-01T00:00:00Z";
const STARTED: &str = "1970-01-01T00:01:40Z";
const FINISHED: &str = "1970-01-01T01:02:10+01:00";

fn parse<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn at(seconds: u64) -> Option<Timestamp> {
    Some(Timestamp(UNIX_EPOCH + Duration::from_secs(seconds)))
}

fn our_labels() -> Value {
    json!(owner().container_labels(&container(json!({}), &[json!({})])))
}

#[test]
fn a_container_has_exited_only_if_it_has_run() {
    let failed = |error: &str| json!({"Status": "created", "StartedAt": NEVER, "ExitCode": 128, "Error": error});
    let created = |failure| Status::Created { failure };
    let ran = |fields| merged(json!({"Status": "exited", "StartedAt": STARTED, "FinishedAt": FINISHED}), fields);
    let exited = |code, oom| Status::Exited { code, oom, at: at(130), ran_for: Duration::from_secs(30) };
    let no_collector = "failed to initialize logging driver: refused";
    let cases = [
        (failed(""), created(None)),
        (failed("no such user"), created(Some(RuntimeError::Refused("no such user".into())))),
        (failed(no_collector), created(Some(RuntimeError::LogDriver(no_collector.into())))),
        (ran(json!({"StartedAt": NEVER, "ExitCode": 127})), created(None)),
        (ran(json!({"Status": "created", "ExitCode": 128})), created(None)),
        (ran(json!({"ExitCode": 0})), exited(0, false)),
        (ran(json!({"ExitCode": 137, "OOMKilled": true})), exited(137, true)),
        (ran(json!({"Status": "dead"})), exited(-1, false)),
    ];
    for (state, expected) in cases {
        let state = merged(json!({"Running": false}), state);
        assert_eq!(status(parse(json!({"State": state}))), Ok(expected), "{state}");
    }
}

#[test]
fn a_running_container_shows_its_latest_health_check() {
    let log = json!([{"End": STARTED, "Output": "old"}, {"End": FINISHED, "Output": "new"}]);
    let checked = |health| RunningInfo {
        health,
        health_check: Some(HealthCheck::default().with_defaults().into()),
        checked_at: at(130),
        health_output: "new".into(),
        ..Default::default()
    };
    let cases = [
        (json!({"Pid": 7, "Paused": true}), RunningInfo { pid: Some(7), is_paused: true, ..Default::default() }),
        (json!({"Health": {"Status": "starting", "Log": log}}), checked(None)),
        (json!({"Health": {"Status": "healthy", "Log": log}}), checked(Some(Health::Healthy))),
        (json!({"Health": {"Status": "unhealthy", "Log": log}}), checked(Some(Health::Unhealthy))),
    ];
    for (state, expected) in cases {
        let state = merged(json!({"Running": true}), state);
        assert_eq!(status(parse(json!({"State": state}))), Ok(Status::Running(expected)));
    }
}

#[test]
fn a_port_on_every_address_is_reported_once() {
    let cases = [
        (
            json!([{"HostIp": "::", "HostPort": "9001"}, {"HostIp": "0.0.0.0", "HostPort": "9000"}]),
            vec!["0.0.0.0 9000"],
        ),
        (json!([{"HostIp": "::", "HostPort": "9001"}]), vec![":: 9001"]),
        (json!([{"HostIp": "", "HostPort": "9000"}]), vec!["0.0.0.0 9000"]),
        (Value::Null, vec![]),
    ];
    for (bindings, expected) in cases {
        let ports = published_ports(parse(json!({"53/udp": bindings})));
        assert!(ports.iter().all(|port| port.container_port == 53 && port.protocol == Protocol::Udp));
        let shown: Vec<_> = ports.iter().map(|port| format!("{} {}", port.host_address, port.host_port)).collect();
        assert_eq!(shown, expected);
    }
}

#[test]
fn an_incomplete_answer_is_retried_and_a_foreign_container_is_refused() {
    let whole = json!({"Id": "abc", "Config": {"Labels": our_labels()}, "State": {"Running": true}});
    let inspect = |fields| inspection(parse(merged(whole.clone(), fields)), &owner());
    assert_eq!(
        inspect(json!({})),
        Ok(Inspection { id: "abc".into(), status: Status::Running(RunningInfo::default()), image: None })
    );
    for fields in [json!({"Id": null}), json!({"Config": null}), json!({"State": null}), json!({"State": {}})] {
        assert_eq!(inspect(fields), Err(incomplete()));
    }
    for labels in [json!({}), json!({"longshore.host": "000000000000"})] {
        assert!(matches!(inspect(json!({"Config": {"Labels": labels}})), Err(RuntimeError::Refused(_))));
    }
}

#[test]
fn a_list_entry_has_a_state_and_a_health() {
    let cases = [
        (json!("created"), "Created", ListedState::Created),
        (json!("running"), "Up 2 seconds (health: starting)", ListedState::Running(None)),
        (json!("running"), "Up 2 seconds (healthy)", ListedState::Running(Some(Health::Healthy))),
        (json!("running"), "Up 2 seconds (unhealthy)", ListedState::Running(Some(Health::Unhealthy))),
        (json!("stopping"), "", ListedState::Running(None)),
        (json!("paused"), "Up 2 seconds (Paused)", ListedState::Paused),
        (json!("dead"), "Dead", ListedState::Exited),
        (Value::Null, "", ListedState::Exited),
    ];
    for (state, status, expected) in cases {
        let entry = json!({"Id": "abc", "Labels": our_labels(), "State": state, "Status": status});
        assert_eq!(listed_container(parse(entry)).unwrap().seen, expected, "{state} {status}");
    }
    let sample = json!({"Id": "abc", "Labels": owner().sample_labels(), "State": "created"});
    assert_eq!(listed_container(parse(sample)), None);
}

#[test]
fn an_event_names_its_container_and_what_happened() {
    let cases = [
        ("kill", json!({"signal": "15"}), Change::Signalled),
        ("die", json!({"exitCode": "3"}), Change::Died { code: Some(3) }),
        ("die", json!({}), Change::Died { code: None }),
        ("health_status: healthy", json!({}), Change::Other),
    ];
    for (action, attributes, expected) in cases {
        let message = json!({"Action": action, "Actor": {"ID": "abc", "Attributes": merged(our_labels(), attributes)}});
        let Event { identity, change } = event(parse(message)).unwrap();
        assert_eq!((identity.container.as_str(), identity.id.as_str(), change), ("c0", "abc", expected));
    }
}

#[test]
fn recovery_reads_back_private_values_but_never_a_secret() {
    let volume = json!({"name": "data", "dockerVolumeConfiguration": {"driverOpts": {"o": "soft"}}});
    let fields = json!({
        "environment": [{"name": "PLAIN", "value": "a=b"}],
        "secrets": [{"name": "TOKEN", "valueFrom": "token"}],
        "mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}],
        "logConfiguration": {
            "logDriver": "splunk",
            "options": {"splunk-url": "https://logs.test"},
            "secretOptions": [{"name": "splunk-token", "valueFrom": "splunk"}],
        },
    });
    let app = container(json!({"volumes": [volume]}), &[fields]);
    let response = json!({
        "Id": "abc",
        "Created": STARTED,
        "State": {"Running": true},
        "Config": {"Labels": owner().container_labels(&app), "Env": ["PLAIN=a=b", "TOKEN=hush"]},
        "HostConfig": {
            "LogConfig": {"Config": {"splunk-url": "https://logs.test", "splunk-token": "hush"}},
            "Mounts": [{"Target": "/data", "VolumeOptions": {"DriverConfig": {"Options": {"o": "soft"}}}}],
        },
    });

    let recovered = recovered_container(parse(response)).unwrap();
    assert!(recovered.values.values().all(|value| value != "hush"));
    let mut task = (*recovered.assignment.task).clone();
    assert!(task.put_back_private_values(&recovered.values));
    assert_eq!(task, *app.assignment.task);
}
