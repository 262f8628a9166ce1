//! What load balancers, Service Connect, registries and volumes become.

use std::time::Duration;

use super::services::{describe, service, update};
use super::*;
use crate::model::State;
use crate::sim::testing::Program;

fn mounting(program: Program, volume: Value) -> Value {
    let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]});
    task([running(program).with(mount)]).with(json!({"volumes": [volume.with(json!({"name": "data"}))]}))
}

async fn with_driver(volumes: Value) -> Agent {
    Agent::with_stack(json!({"daemons": {"disks": idle().with(json!({"csi": "both"}))}, "volumes": volumes})).await
}

async fn volumes(agent: &Agent) -> Vec<String> {
    column(&items(agent.get("volumes").await.ok()), "name")
}

#[tokio::test(start_paused = true)]
async fn balancers_connections_and_registries_become_ports_routes_and_aliases() {
    let agent = Agent::with_ingress().await;
    let mapping = json!({"portMappings": [{"name": "http", "containerPort": 8080, "appProtocol": "http"}]});
    agent.register("web", task([container("main").with(mapping)])).await;
    let balancer = |name| {
        let arn = format!("arn:aws:elasticloadbalancing:us-east-1:1:targetgroup/{name}/1");
        json!({"loadBalancers": [{"targetGroupArn": arn, "containerName": "main", "containerPort": 8080}]})
    };
    let connected = json!([{"portName": "http", "clientAliases": [{"port": 80}]}]);
    let names = json!({
        "serviceConnectConfiguration": {"enabled": true, "namespace": "prod", "services": connected},
        "serviceRegistries": [{"registryArn": "arn:aws:servicediscovery:us-east-1:1:service/srv-1"}],
    });
    let unknown = agent.ecs("CreateService", service("web", 1).with(balancer("blog"))).await;
    unknown.throws(400, "InvalidParameter", "[ingress.target_groups.blog]");
    agent.ecs("CreateService", service("web", 1).with(balancer("shop")).with(names.clone())).await.ok();
    agent.settle().await;

    let spec = async || {
        json!(agent.host.engine.workload("web".parse().unwrap()).await.unwrap().unwrap().spec)["service"].take()
    };
    let made = spec().await;
    assert_eq!(
        [&made["ports"]["port-80"]["to"], &made["ports"]["port-8080"]["check"]],
        [&json!(8080), &json!("/healthz")]
    );
    assert_eq!([&made["routes"][0]["host"], &made["routes"][0]["port"]], ["shop.test", "port-8080"]);
    assert_eq!(made["task"]["aliases"], json!(["http.prod", "web.prod.local"]));

    let twin = service("web", 1).with(names).with(json!({"serviceName": "twin"}));
    assert!(agent.ecs("CreateService", twin).await.text.contains("leads to service web already"));
    update(&agent, "web", json!({"loadBalancers": []})).await.ok();
    assert_eq!(
        (spec().await["routes"].take(), describe(&agent, "web").await["loadBalancers"].take()),
        (json!(null), json!([]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_services_volume_outlasts_it_and_a_tasks_volume_does_not() {
    let agent = with_driver(json!({})).await;
    let ebs = |more| {
        json!({
            "volumeConfigurations": [{"name": "data", "managedEBSVolume": json!({"sizeInGiB": 1}).with(more)}],
        })
    };
    agent.register("db", mounting(Program::server(10), json!({"configuredAtLaunch": true}))).await;
    agent.ecs("CreateService", service("db", 1)).await.throws(400, "InvalidParameter", "give it volumeConfigurations");
    agent.ecs("CreateService", service("db", 1).with(ebs(json!({})))).await.ok();
    agent.wait_for("db", State::Running).await;
    agent.ecs("DeleteService", json!({"service": "db", "force": true})).await.ok();

    agent.register("job", mounting(Program::job(5_000, 0), json!({"configuredAtLaunch": true}))).await;
    for deletes in [true, false] {
        let policy = json!({"terminationPolicy": {"deleteOnTermination": deletes}});
        agent.ecs("RunTask", ebs(policy).with(json!({"taskDefinition": "job"}))).await.ok();
    }
    assert_eq!(volumes(&agent).await.len(), 3);
    tokio::time::sleep(Duration::from_secs(120)).await;
    let left = volumes(&agent).await;
    assert!(left.len() == 2 && left[0] == "db-data" && left[1].starts_with("job-"), "{left:?}");
}

#[tokio::test(start_paused = true)]
async fn an_efs_volume_is_the_csi_volume_for_its_file_system() {
    let agent = with_driver(json!({"fs-1": {"driver": "disks", "size": "1GiB"}})).await;
    let efs = |id| mounting(Program::server(10), json!({"efsVolumeConfiguration": {"fileSystemId": id}}));
    agent.register("web", efs("fs-2")).await;
    agent.ecs("CreateService", service("web", 1)).await.throws(400, "InvalidParameter", "has the id fs-2");
    agent.register("web", efs("fs-1")).await;
    agent.ecs("CreateService", service("web", 1)).await.ok();
    agent.wait_for("web", State::Running).await;
    assert_eq!(column(&items(agent.get("volumes").await.ok()), "state"), ["published"]);
}
