//! The operations on tasks.

use super::*;
use crate::model::State;
use crate::sim::testing::Program;

/// Runs tasks of the definition `job`, and gives their ARNs.
async fn run(agent: &Agent, fields: Value) -> Vec<String> {
    let mut response = agent.ecs("RunTask", json!({"taskDefinition": "job"}).with(fields)).await.ok();
    column(&items(response["tasks"].take()), "taskArn")
}

async fn describe(agent: &Agent, reference: &str) -> Value {
    agent.ecs("DescribeTasks", json!({"tasks": [reference]})).await.ok()["tasks"][0].take()
}

#[tokio::test(start_paused = true)]
async fn a_task_is_described_from_its_start_to_its_stop() {
    let agent = Agent::start().await;
    let definition = agent.register("job", task([container("main").with(json!({"memory": 16}))])).await;
    let request = json!({"taskDefinition": "job", "startedBy": "ci", "tags": [{"key": "a", "value": "b"}]});
    let pending = agent.ecs("RunTask", request.clone()).await.ok()["tasks"][0].take();
    assert_eq!(
        [&pending["lastStatus"], &pending["desiredStatus"], &pending["group"]],
        ["PENDING", "RUNNING", "family:job"]
    );
    assert_eq!(pending["taskDefinitionArn"], definition);
    assert_eq!([&pending["startedBy"], &pending["tags"]], [&request["startedBy"], &request["tags"]]);

    let task_arn = text(&pending["taskArn"]);
    let row = agent.wait_for("job", State::Running).await;
    let running = describe(&agent, &task_arn).await;
    assert!(running["lastStatus"] == "RUNNING" && running["startedAt"].is_number(), "{running}");
    assert_eq!(running["containers"][0]["runtimeId"], row["containers"][0]["runtimeId"]);
    assert_eq!(running["containers"][0]["memory"], "16");
    assert_eq!(describe(&agent, &text(&row["id"])).await, running);

    let stopping = agent.ecs("StopTask", json!({"task": task_arn, "reason": "enough"})).await.ok()["task"].take();
    assert_eq!([&stopping["lastStatus"], &stopping["desiredStatus"]], ["STOPPING", "STOPPED"]);
    agent.wait_for("job", State::Stopped).await;
    let stopped = describe(&agent, &task_arn).await;
    assert_eq!(
        [&stopped["lastStatus"], &stopped["stopCode"], &stopped["stoppedReason"]],
        ["STOPPED", "UserInitiated", "enough"]
    );
    assert!(stopped["version"].as_u64() > running["version"].as_u64());
}

#[tokio::test(start_paused = true)]
async fn the_stop_code_says_why_a_task_has_ended() {
    let agent = Agent::start().await;
    let cases = [
        ("exits", running(Program::job(100, 7)), "EssentialContainerExited", json!(7)),
        ("unpulled", container("main").with(json!({"image": "absent:1"})), "TaskFailedToStart", json!(null)),
    ];
    for (family, main, stop_code, exit_code) in cases {
        agent.register(family, task([main])).await;
        let arns = run(&agent, json!({"taskDefinition": family})).await;
        agent.wait_for(family, State::Stopped).await;
        let task = describe(&agent, &arns[0]).await;
        assert!(task["stopCode"] == stop_code && task["containers"][0]["exitCode"] == exit_code, "{task}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_token_gives_the_same_tasks_again_and_refuses_another_request() {
    let mut agent = Agent::start().await;
    agent.register("job", idle_task()).await;
    let request = json!({"count": 3, "clientToken": "once"});
    let arns = run(&agent, request.clone()).await;
    agent.host.restart_agent().await;
    agent.register("job", idle_task()).await;
    assert_eq!(run(&agent, request.clone()).await, arns);
    for change in [json!({"startedBy": "other"}), json!({"count": 4}), json!({"taskDefinition": "job:2"})] {
        let other = json!({"taskDefinition": "job"}).with(request.clone()).with(change);
        agent.ecs("RunTask", other).await.throws(400, "Conflict", "clientToken");
    }
    assert_eq!(agent.rows("job").await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn overrides_replace_fields_and_merge_the_environment() {
    let agent = Agent::start().await;
    let own = json!({
        "environment": [{"name": "KEPT", "value": "1"}, {"name": "CHANGED", "value": "1"}],
        "secrets": [{"name": "SECRET", "valueFrom": "key"}],
    });
    agent.register("job", task([container("main").with(own)])).await;
    let environment = json!([{"name": "CHANGED", "value": "2"}, {"name": "SECRET", "value": "plain"}]);
    let change = json!({"name": "main", "command": ["ls"], "environment": environment, "environmentFiles": []});
    let overrides = json!({"memory": "64", "containerOverrides": [change]});
    let task = describe(&agent, &run(&agent, json!({"overrides": overrides})).await[0]).await;
    assert!(task["memory"] == "64" && task["overrides"] == overrides, "{task}");
    let runs = agent.host.engine.runs(None).await.unwrap();
    let main = &runs[0].assignment.task.containers[0];
    assert_eq!(json!(main.environment), json!({"KEPT": "1", "CHANGED": "2", "SECRET": "plain"}));
    assert!(main.command == ["ls"] && main.secrets.variables.is_empty());

    let cases = [
        (json!({"containerOverrides": [{"name": "other"}]}), "no container \"other\""),
        (json!({"containerOverrides": [{"name": "main", "image": "b"}]}), "image of a container"),
        (json!({"inferenceAcceleratorOverrides": [{}]}), "does not support inferenceAcceleratorOverrides"),
        (json!({"memory": "lots"}), "overrides: memory"),
    ];
    for (overrides, words) in cases {
        let request = json!({"taskDefinition": "job", "overrides": overrides});
        agent.ecs("RunTask", request).await.throws(400, "InvalidParameter", words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_cannot_be_placed_is_a_failure_and_not_an_error() {
    let agent = Agent::start().await;
    let on_port = container("main").with(json!({"portMappings": [{"containerPort": 80, "hostPort": 80}]}));
    agent.deploy(json!({"daemons": {"proxy": workload(on_port.clone())}})).await;
    let gpus = json!({"resourceRequirements": [{"type": "GPU", "value": "9"}]});
    let reason = async |definition| {
        agent.register("job", definition).await;
        let response = agent.ecs("RunTask", json!({"taskDefinition": "job"})).await.ok();
        assert_eq!(response["tasks"], json!([]));
        text(&response["failures"][0]["reason"])
    };
    assert_eq!(reason(idle_task().with(json!({"memory": "9000"}))).await, "RESOURCE:MEMORY");
    assert_eq!(reason(idle_task().with(json!({"cpu": "8192"}))).await, "RESOURCE:CPU");
    assert_eq!(reason(task([on_port])).await, "RESOURCE:PORTS");
    assert_eq!(reason(task([container("main").with(gpus)])).await, "RESOURCE:GPU");
    agent.post("drain", json!({})).await.ok();
    assert_eq!(reason(idle_task()).await, "DRAINING");
}

#[tokio::test(start_paused = true)]
async fn tasks_are_listed_by_family_service_starter_and_desired_status() {
    let agent = Agent::with_stack(small_stack()).await;
    agent.register("job", idle_task()).await;
    let arns = run(&agent, json!({"count": 3, "startedBy": "ci"})).await;
    let mut ids: Vec<_> = arns.iter().map(|arn| ecs::resource_id(arn)).collect();
    ids.sort_unstable();
    let list = async |request| agent.pages("ListTasks", "taskArns", request).await;
    assert_eq!(list(json!({"startedBy": "ci", "maxResults": 2})).await, [&ids[..2], &ids[2..]]);
    assert_eq!(list(json!({})).await[0].len(), 5);
    let of_web = list(json!({"serviceName": "web"})).await;
    let web = agent.ecs("DescribeServices", json!({"services": ["web"]})).await.ok()["services"][0].take();
    assert_eq!(list(json!({"startedBy": web["deployments"][0]["id"]})).await, of_web);
    assert_eq!(list(json!({"launchType": "FARGATE"})).await, [[""; 0]]);
    assert!(of_web[0].len() == 1 && describe(&agent, &of_web[0][0]).await["group"] == "service:web");

    agent.ecs("StopTask", json!({"task": ids[0]})).await.ok();
    assert_eq!(list(json!({"family": "job"})).await, [&ids[1..]]);
    assert_eq!(list(json!({"desiredStatus": "STOPPED"})).await, [&ids[..1]]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_been_removed_is_described_from_its_events() {
    let agent = Agent::start().await;
    agent.register("job", idle_task()).await;
    let arns = run(&agent, json!({})).await;
    agent.wait_for("job", State::Running).await;
    agent.post("stop", json!({"target": "job", "remove": true})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.tasks.is_empty()).await;
    let task = describe(&agent, &arns[0]).await;
    assert!(
        task["lastStatus"] == "STOPPED" && task["group"] == "family:job" && task["stoppedAt"].is_number(),
        "{task}"
    );
    assert_eq!(agent.ecs("StopTask", json!({"task": arns[0]})).await.ok()["task"], task);
}

#[tokio::test(start_paused = true)]
async fn unknown_tasks_and_bad_parameters_are_reported() {
    let agent = Agent::start().await;
    let unknown = arn(&format!("task/default/{:032}", 0));
    let failures =
        json!([{"arn": unknown, "reason": "MISSING"}, {"arn": arn("task/default/abc"), "reason": "MISSING"}]);
    let described = agent.ecs("DescribeTasks", json!({"tasks": [unknown, "abc"]})).await.ok();
    assert_eq!(described, json!({"tasks": [], "failures": failures}));
    let cases = [
        ("StopTask", json!({"task": unknown}), "InvalidParameter", "was not found"),
        ("DescribeTasks", json!({"tasks": []}), "InvalidParameter", "tasks: give between 1 and 100"),
        ("DescribeTasks", json!({"tasks": vec!["a"; 101]}), "InvalidParameter", "tasks: give between 1 and 100"),
        ("RunTask", json!({"taskDefinition": "job", "count": 11}), "InvalidParameter", "count"),
        ("RunTask", json!({"taskDefinition": "job"}), "Client", "register it"),
        ("ListTasks", json!({"desiredStatus": "GONE"}), "InvalidParameter", "desiredStatus"),
        ("ListTasks", json!({"containerInstance": "other"}), "InvalidParameter", "container instance not found"),
        ("ListTasks", json!({"serviceName": "web"}), "ServiceNotFound", "web"),
    ];
    for (operation, request, kind, words) in cases {
        agent.ecs(operation, request).await.throws(400, kind, words);
    }
}
