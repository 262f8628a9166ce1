//! What all operations have in common: signatures, the format of errors, and the fields that are ignored or refused.

use std::time::Duration;

use super::*;
use crate::sim::testing::{DiskSpace, Fault};

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_rightly_signed_changes_nothing() {
    let agent = Agent::start().await;
    let body = idle_task().with(json!({"family": "web"})).to_string();
    let now = SystemTime::now();
    let sign = |key_id, secret_key, at| signed(key_id, secret_key, at, "RegisterTaskDefinition", &body);
    let mut unsigned = sign(KEY_ID, SECRET_KEY, now);
    unsigned.headers_mut().remove("authorization");
    let other_body = sign(KEY_ID, SECRET_KEY, now).map(|_| Body::from(body.replace("web", "api")));
    let cases = [
        (unsigned, "MissingAuthenticationToken"),
        (sign("other", SECRET_KEY, now), "UnrecognizedClient"),
        (sign(KEY_ID, "other", now), "InvalidSignature"),
        (sign(KEY_ID, SECRET_KEY, now - Duration::from_secs(3_600)), "InvalidSignature"),
        (other_body, "InvalidSignature"),
    ];
    for (request, kind) in cases {
        agent.send_to_ecs(request).await.throws(403, kind, "");
    }
    let without_keys = agent.ecs_routes(&Config::default());
    call(without_keys, sign(KEY_ID, SECRET_KEY, now)).await.throws(403, "UnrecognizedClient", "no keys");
    assert_eq!(agent.ecs("ListTaskDefinitions", json!({})).await.ok(), json!({"taskDefinitionArns": []}));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_served_says_why() {
    let agent = Agent::start().await;
    let send =
        async |body: &str| agent.send_to_ecs(signed(KEY_ID, SECRET_KEY, SystemTime::now(), "ListTasks", body)).await;
    let empty = send("").await;
    assert_eq!(empty.ok(), json!({"taskArns": []}));
    assert!(
        empty.headers["content-type"] == "application/x-amz-json-1.1" && empty.headers.contains_key("x-amzn-requestid")
    );
    for body in ["{", "[]"] {
        send(body).await.throws(400, "Serialization", "not a JSON object");
    }
    let mut too_large = signed(KEY_ID, SECRET_KEY, SystemTime::now(), "ListTasks", "");
    *too_large.body_mut() = Body::from(vec![0; (1 << 20) + 1]);
    agent.send_to_ecs(too_large).await.throws(400, "Client", "1 MiB");

    let cases = [
        ("CreateTaskSet", json!({}), "UnknownOperation", "CreateTaskSet"),
        ("ListTasks", json!({"cluster": "other"}), "ClusterNotFound", "this host is cluster default"),
        ("ListTasks", json!({"colour": "a"}), "UnsupportedFeature", "colour in ListTasks"),
        ("ListTasks", json!({"maxResults": "many"}), "InvalidParameter", "ListTasks: invalid type"),
        ("ListTasks", json!({"maxResults": 0}), "InvalidParameter", "between 1 and 100"),
        ("ListTasks", json!({"maxResults": 101}), "InvalidParameter", "between 1 and 100"),
        ("ListTasks", json!({"nextToken": "?"}), "InvalidParameter", "nextToken"),
        ("StopTask", json!({}), "InvalidParameter", "missing field `task`"),
    ];
    for (operation, request, kind, words) in cases {
        agent.ecs(operation, request).await.throws(400, kind, words);
    }
}

#[tokio::test(start_paused = true)]
async fn fields_that_are_empty_or_only_for_aws_are_accepted() {
    let agent = Agent::start().await;
    agent.register("web", idle_task()).await;
    let request = json!({
        "serviceName": "web",
        "taskDefinition": "web",
        "desiredCount": 0,
        "cluster": arn("cluster/default"),
        "launchType": "FARGATE",
        "loadBalancers": [],
        "serviceConnectConfiguration": {"enabled": false},
        "deploymentController": {"type": "ECS"},
    });
    let blue_green = request.clone().with(json!({"deploymentController": {"type": "CODE_DEPLOY"}}));
    agent.ecs("CreateService", blue_green).await.throws(400, "UnsupportedFeature", "deploymentController");
    assert_eq!(agent.ecs("CreateService", request).await.ok()["service"]["launchType"], "FARGATE");
    agent.ecs("RunTask", json!({"taskDefinition": "web", "overrides": {"taskRoleArn": "a"}})).await.ok();
    agent.ecs("DescribeServices", json!({"services": ["web"], "include": ["TAGS"], "cluster": ""})).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_and_a_dead_engine_are_errors_that_a_client_retries() {
    let agent = Agent::start().await;
    agent.register("web", idle_task()).await;
    agent.host.inject(Fault::Disk(DiskSpace::None, LONG)).await;
    agent.ecs("RunTask", json!({"taskDefinition": "web"})).await.throws(500, "Server", "free some space");
    let definition = idle_task().with(json!({"family": "web"}));
    agent.ecs("RegisterTaskDefinition", definition).await.throws(500, "Server", "free some space");
    agent.host.kill_agent();
    agent.ecs("ListTasks", json!({})).await.throws(500, "Server", "shutting down");
}

#[tokio::test(start_paused = true)]
async fn a_read_only_key_changes_nothing_and_sees_no_values() {
    let agent = Agent::start().await;
    let password =
        json!({"environment": [{"name": "PASSWORD", "value": "hunter2"}], "dockerLabels": {"rule": "shown"}});
    agent.register("web", task([container("main").with(password)])).await;
    let request = json!({"taskDefinition": "web"}).to_string();
    let send = async |operation| {
        agent.send_to_ecs(signed(READER_ID, SECRET_KEY, SystemTime::now(), operation, &request)).await
    };
    let described = send("DescribeTaskDefinition").await.ok().to_string();
    assert!(described.contains("shown") && !described.contains("hunter2"), "{described}");
    for operation in ["RunTask", "DeregisterTaskDefinition", "TagResource"] {
        send(operation).await.throws(400, "AccessDenied", "read-only");
    }
}
