//! The operations on clusters and container instances.

use super::*;
use crate::model::State;

async fn instances(agent: &Agent, request: Value) -> Vec<String> {
    agent.pages("ListContainerInstances", "containerInstanceArns", request).await.concat()
}

#[tokio::test(start_paused = true)]
async fn the_host_is_one_cluster_with_one_instance() {
    let web = container("main")
        .with(json!({"cpu": 96, "memory": 192, "portMappings": [{"containerPort": 80, "hostPort": 8080}]}));
    let agent = Agent::with_stack(json!({"daemons": {"logs": idle()}, "services": {"web": workload(web)}})).await;
    assert_eq!(agent.ecs("ListClusters", json!({})).await.ok(), json!({"clusterArns": [arn("cluster/default")]}));
    let cluster = agent.ecs("DescribeClusters", json!({})).await.ok()["clusters"][0].take();
    assert_eq!(
        [&cluster["runningTasksCount"], &cluster["pendingTasksCount"], &cluster["activeServicesCount"]],
        [2, 0, 2]
    );
    let named = agent.ecs("DescribeClusters", json!({"clusters": [arn("cluster/default"), "other"]})).await.ok();
    assert_eq!(named, json!({"clusters": [cluster], "failures": [{"arn": arn("cluster/other"), "reason": "MISSING"}]}));

    let ids = instances(&agent, json!({})).await;
    assert!(ids.len() == 1 && ids[0].len() == 32, "{ids:?}");
    let described =
        agent.ecs("DescribeContainerInstances", json!({"containerInstances": [ids[0], "other"]})).await.ok();
    assert_eq!(described["failures"][0]["arn"], arn("container-instance/default/other"));
    let instance = &described["containerInstances"][0];
    let (registered, remaining) = (&instance["registeredResources"], &instance["remainingResources"]);
    assert_eq!([&registered[0]["integerValue"], &registered[1]["integerValue"]], [4_096, 8_192]);
    assert_eq!([&remaining[0]["integerValue"], &remaining[1]["integerValue"]], [4_000, 8_000]);
    assert_eq!([&remaining[2]["stringSetValue"], &remaining[3]["stringSetValue"]], [&json!(["8080"]), &json!([])]);
}

#[tokio::test(start_paused = true)]
async fn the_state_of_the_instance_drains_and_resumes_the_host() {
    let agent = Agent::with_stack(small_stack()).await;
    let id = instances(&agent, json!({"status": "ACTIVE"})).await.remove(0);
    let set = async |ids: &[&str], status| {
        agent.ecs("UpdateContainerInstancesState", json!({"containerInstances": ids, "status": status})).await
    };
    set(&[&id], "REGISTERING").await.throws(400, "InvalidParameter", "write ACTIVE or DRAINING");
    set(&[], "DRAINING").await.throws(400, "InvalidParameter", "between 1 and 10");
    assert_eq!(set(&["other"], "DRAINING").await.ok()["failures"][0]["reason"], "MISSING");
    assert!(instances(&agent, json!({"status": "DRAINING"})).await.is_empty());

    assert_eq!(set(&[&id], "DRAINING").await.ok()["containerInstances"][0]["status"], "DRAINING");
    assert_eq!(instances(&agent, json!({"status": "DRAINING"})).await, [id.as_str()]);
    agent.wait_for("logs", State::Stopped).await;
    assert_eq!(set(&[&id], "ACTIVE").await.ok()["containerInstances"][0]["status"], "ACTIVE");
    agent.wait_for("web", State::Running).await;
}
