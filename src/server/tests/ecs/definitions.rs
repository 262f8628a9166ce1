//! The operations on task definitions.

use super::*;

async fn describe(agent: &Agent, reference: &str) -> Reply {
    agent.ecs("DescribeTaskDefinition", json!({"taskDefinition": reference})).await
}

async fn list(agent: &Agent, request: Value) -> Vec<Vec<String>> {
    agent.pages("ListTaskDefinitions", "taskDefinitionArns", request).await
}

#[tokio::test(start_paused = true)]
async fn a_definition_is_described_as_it_was_sent_and_outlasts_the_agent() {
    let mut agent = Agent::start().await;
    let sent = idle_task().with(json!({"family": "web", "tags": [{"key": "team", "value": "shop"}]}));
    let registered = agent.ecs("RegisterTaskDefinition", sent.clone()).await.ok();
    let definition = &registered["taskDefinition"];
    assert_eq!(definition["taskDefinitionArn"], arn("task-definition/web:1"));
    let lists =
        json!({"portMappings": [], "environment": [], "mountPoints": [], "volumesFrom": [], "systemControls": []});
    let filled = container("main").with(lists).with(json!({"cpu": 0, "essential": true}));
    assert_eq!([&definition["containerDefinitions"], &definition["volumes"]], [&json!([filled]), &json!([])]);
    assert_eq!(registered["tags"], sent["tags"]);
    assert!(definition["status"] == "ACTIVE" && definition.get("deregisteredAt").is_none());
    agent.host.restart_agent().await;
    for reference in ["web", "web:1", &arn("task-definition/web:1")] {
        assert_eq!(describe(&agent, reference).await.ok(), registered);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deregistered_revision_is_inactive_and_its_number_is_not_used_again() {
    let agent = Agent::start().await;
    for _ in 0..2 {
        agent.register("web", idle_task()).await;
    }
    let deregister =
        async |reference| agent.ecs("DeregisterTaskDefinition", json!({"taskDefinition": reference})).await;
    deregister("web").await.throws(400, "InvalidParameter", "name the revision");
    let inactive = deregister("web:2").await.ok();
    assert_eq!(inactive["taskDefinition"]["status"], "INACTIVE");
    assert_eq!(deregister("web:2").await.ok(), inactive);
    assert_eq!(describe(&agent, "web").await.ok()["taskDefinition"]["revision"], 1);
    assert_eq!(list(&agent, json!({"status": "INACTIVE"})).await, [["web:2"]]);
    agent.ecs("RunTask", json!({"taskDefinition": "web:2"})).await.throws(400, "InvalidParameter", "inactive");
    assert_eq!(agent.register("web", idle_task()).await, arn("task-definition/web:3"));
}

#[tokio::test(start_paused = true)]
async fn pages_are_in_order_and_skip_nothing_when_the_list_changes() {
    let agent = Agent::start().await;
    for family in ["web-2", "web", "web", "web"] {
        agent.register(family, idle_task()).await;
    }
    assert_eq!(list(&agent, json!({"maxResults": 2})).await, [["web:1", "web:2"], ["web:3", "web-2:1"]]);
    let descending = json!({"maxResults": 2, "familyPrefix": "web", "sort": "DESC"});
    assert_eq!(list(&agent, descending).await, [&["web:3", "web:2"][..], &["web:1"]]);

    let token = agent.ecs("ListTaskDefinitions", json!({"maxResults": 2})).await.ok()["nextToken"].take();
    agent.ecs("DeregisterTaskDefinition", json!({"taskDefinition": "web:1"})).await.ok();
    assert_eq!(list(&agent, json!({"nextToken": token})).await, [["web:3", "web-2:1"]]);
}

#[tokio::test(start_paused = true)]
async fn a_definition_that_is_invalid_or_unknown_is_a_client_error() {
    let agent = Agent::start().await;
    let family = json!({"family": "web"});
    let relative = json!({"family": "web", "volumes": [{"name": "data", "host": {"sourcePath": "."}}]});
    let cases = [
        (idle_task(), "give a family and containerDefinitions"),
        (task([container("main").with(json!({"links": ["absent"]}))]).with(family), "containerDefinitions[0].links"),
        (idle_task().with(relative), "volume data: write an absolute sourcePath"),
    ];
    for (definition, words) in cases {
        agent.ecs("RegisterTaskDefinition", definition).await.throws(400, "Client", words);
    }
    describe(&agent, "web").await.throws(400, "Client", "Unable to describe task definition web; register it");
}

#[tokio::test(start_paused = true)]
async fn the_releases_of_a_stack_are_the_revisions_of_its_definitions() {
    let agent = Agent::with_stack(small_stack()).await;
    agent.deploy(json!({"daemons": {"logs": idle()}, "services": {"web": workload(container("other"))}})).await;
    let running = agent.ecs("DescribeServices", json!({"services": ["web"]})).await.ok()["services"][0].take();
    for (reference, container) in [("web:1", "main"), ("web", "other"), (&text(&running["taskDefinition"]), "other")] {
        assert_eq!(
            describe(&agent, reference).await.ok()["taskDefinition"]["containerDefinitions"][0]["name"],
            container
        );
    }
    agent.ecs("RunTask", json!({"taskDefinition": "web"})).await.throws(400, "InvalidParameter", "register a copy");

    // A registered definition with the same family and revision is another definition.
    agent.register("web", idle_task()).await;
    agent.register("web", idle_task()).await;
    let mut copy = describe(&agent, &text(&running["taskDefinition"])).await.ok()["taskDefinition"].take();
    assert_eq!(copy["containerDefinitions"][0]["name"], "other");
    assert_eq!(agent.register("web", copy.take()).await, arn("task-definition/web:3"));
}
