"""Calls every operation in botocore's model, and holds the outcome to the verdict that the manual gives it.

The agent has a stack with the daemon `logs` and the service `api`, and the target group `web`.
"""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path

import boto3
from botocore import xform_name
from botocore.config import Config

from client import IDLE, Json, answered, container, ecs, longshore, refused, register, service, task, wait

MANUAL = Path(__file__).parents[3] / "docs" / "ecs.md"
ACCOUNT = "us-east-1:123456789012"
TAGS = [{"key": "team", "value": "shop"}]
NETWORK = {"awsvpcConfiguration": {"subnets": ["subnet-1"], "securityGroups": ["sg-1"], "assignPublicIp": "ENABLED"}}


def until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def assert_echoed(sent: Json, described: Json) -> None:
    for key, value in sent.items():
        if isinstance(value, dict):
            assert_echoed(value, described[key])
        else:
            assert described[key] == value, (key, described)


def check_tags(arn: str) -> None:
    ecs.tag_resource(resourceArn=arn, tags=[{"key": "cost", "value": "1"}, *TAGS])
    ecs.untag_resource(resourceArn=arn, tagKeys=["cost"])
    assert ecs.list_tags_for_resource(resourceArn=arn)["tags"] == TAGS, arn


def cluster() -> str:
    group = {"autoScalingGroupArn": f"arn:aws:autoscaling:{ACCOUNT}:autoScalingGroup:1:autoScalingGroupName/a"}
    provider = ecs.create_capacity_provider(name="pool", autoScalingGroupProvider=group)["capacityProvider"]
    ecs.update_capacity_provider(name="pool", autoScalingGroupProvider={"managedDraining": "DISABLED"})
    [described] = ecs.describe_capacity_providers(capacityProviders=["pool"])["capacityProviders"]
    assert_echoed(group | {"managedDraining": "DISABLED"}, described["autoScalingGroupProvider"])

    settings = [{"name": "containerInsights", "value": "enabled"}]
    strategy = [{"capacityProvider": "pool", "weight": 1, "base": 0}]
    providers = {"capacityProviders": ["pool"], "defaultCapacityProviderStrategy": strategy}
    arn = ecs.create_cluster(clusterName="default")["cluster"]["clusterArn"]
    ecs.update_cluster(cluster=arn, serviceConnectDefaults={"namespace": "prod"})
    ecs.update_cluster_settings(cluster=arn, settings=settings)
    ecs.put_cluster_capacity_providers(cluster=arn, **providers)
    assert_echoed(providers | {"settings": settings}, ecs.describe_clusters()["clusters"][0])
    assert ecs.list_clusters()["clusterArns"] == [arn]

    [instance] = ecs.list_container_instances()["containerInstanceArns"]
    ecs.update_container_instances_state(containerInstances=[instance], status="ACTIVE")
    assert ecs.describe_container_instances(containerInstances=[instance])["containerInstances"][0]["agentConnected"]
    for tagged in arn, instance, provider["capacityProviderArn"]:
        check_tags(tagged)
    return provider["capacityProviderArn"]


def definitions_and_tasks() -> None:
    arn = register("job")["taskDefinitionArn"]
    check_tags(arn)
    assert ecs.list_task_definition_families()["families"] == ["job"]
    instances = ecs.list_container_instances()["containerInstanceArns"]
    started = ecs.start_task(taskDefinition=arn, containerInstances=instances)["tasks"][0]["taskArn"]
    ran = ecs.run_task(taskDefinition=arn, propagateTags="TASK_DEFINITION", launchType="FARGATE")["tasks"][0]
    assert (ran["tags"], ran["launchType"]) == (TAGS, "FARGATE"), ran
    check_tags(started)

    ecs.deregister_task_definition(taskDefinition=arn)
    ecs.delete_task_definitions(taskDefinitions=[arn])
    assert ecs.list_task_definitions(status="DELETE_IN_PROGRESS")["taskDefinitionArns"] == [arn]
    for each in started, ran["taskArn"]:
        ecs.stop_task(task=each)
    wait("tasks_stopped", tasks=[started, ran["taskArn"]])
    refused("ClientException", "Unable to describe", ecs.describe_task_definition, taskDefinition=arn)

    of_stack = ecs.describe_task_definition(taskDefinition=service("api")["taskDefinition"])["taskDefinition"]
    assert (of_stack["revision"], of_stack["volumes"]) == (1, []), of_stack


def services() -> None:
    def revision(script: str) -> str:
        main = container(script) | {"portMappings": [{"name": "http", "containerPort": 80}]}
        request = {"family": "web", "networkMode": "awsvpc", "containerDefinitions": [main]}
        return ecs.register_task_definition(**request)["taskDefinition"]["taskDefinitionArn"]

    def latest() -> Json:
        arn = ecs.list_service_deployments(service="web")["serviceDeployments"][0]["serviceDeploymentArn"]
        return ecs.describe_service_deployments(serviceDeploymentArns=[arn])["serviceDeployments"][0]

    good = revision(IDLE)
    sent = {
        "serviceName": "web",
        "taskDefinition": good,
        "desiredCount": 1,
        "launchType": "FARGATE",
        "platformVersion": "1.4.0",
        "networkConfiguration": NETWORK,
        "propagateTags": "SERVICE",
        "enableECSManagedTags": True,
        "enableExecuteCommand": True,
        "availabilityZoneRebalancing": "ENABLED",
        "placementStrategy": [{"type": "spread", "field": "instanceId"}],
        "serviceRegistries": [{"registryArn": f"arn:aws:servicediscovery:{ACCOUNT}:service/srv-1"}],
        "deploymentConfiguration": {
            "alarms": {"alarmNames": [], "enable": False, "rollback": False},
            "bakeTimeInMinutes": 0,
            "deploymentCircuitBreaker": {"enable": True, "rollback": True},
        },
    }
    arn = ecs.create_service(**sent, serviceConnectConfiguration={"enabled": True})["service"]["serviceArn"]
    wait("services_stable", services=["web"])
    assert_echoed(sent, service("web"))
    assert any("enableExecuteCommand" in event["message"] for event in service("web")["events"])
    assert ecs.list_services_by_namespace(namespace="prod")["serviceArns"] == [arn]
    assert ecs.list_services(launchType="FARGATE")["serviceArns"] == [arn]
    check_tags(arn)

    [running] = ecs.list_tasks(serviceName="web")["taskArns"]
    details = {each["name"]: each["value"] for each in task(running)["attachments"][0]["details"]}
    assert details["privateIPv4Address"] == task(running)["containers"][0]["networkInterfaces"][0]["privateIpv4Address"]
    assert task(running)["tags"] == TAGS
    for is_on in True, False:
        ecs.update_task_protection(cluster="default", tasks=[running], protectionEnabled=is_on)
        [found] = ecs.get_task_protection(cluster="default", tasks=[running])["protectedTasks"]
        assert found["protectionEnabled"] == is_on

    ecs.update_service(service="web", taskDefinition=revision("exit 1"))
    until(lambda: latest()["status"] == "ROLLBACK_SUCCESSFUL")
    revisions = [latest()["rollback"]["serviceRevisionArn"]]
    assert (
        ecs.describe_service_revisions(serviceRevisionArns=revisions)["serviceRevisions"][0]["taskDefinition"] == good
    )

    # Nothing listens on the port, so the new task never becomes ready.
    group = {"targetGroupArn": f"arn:aws:elasticloadbalancing:{ACCOUNT}:targetgroup/web/1"}
    balancers = [group | {"containerName": "main", "containerPort": 80}]
    deaf = {"taskDefinition": revision(IDLE), "loadBalancers": balancers}
    assert_echoed(deaf, ecs.update_service(service="web", **deaf)["service"])
    ecs.stop_service_deployment(serviceDeploymentArn=latest()["serviceDeploymentArn"], stopType="ROLLBACK")
    until(lambda: latest()["status"] == "ROLLBACK_SUCCESSFUL")
    assert service("web")["loadBalancers"] == []
    assert len(json.loads(longshore("history", "web", "--json").stdout)) == 3

    refused("ClusterContainsServicesException", "web", ecs.delete_cluster, cluster="default")
    ecs.delete_service(service="web", force=True)
    wait("services_inactive", services=["web"])


def daemons(provider: str) -> None:
    def revision() -> str:
        request = {"family": "agent", "containerDefinitions": [container()]}
        return ecs.register_daemon_task_definition(**request)["daemonTaskDefinitionArn"]

    def deployed(arn: str) -> Json:
        return ecs.describe_daemon_deployments(daemonDeploymentArns=[arn])["daemonDeployments"][0]

    first, on = revision(), {"capacityProviderArns": [provider]}
    created = ecs.create_daemon(daemonName="agent", daemonTaskDefinitionArn=first, **on)
    arn = created["daemonArn"]
    until(lambda: deployed(created["deploymentArn"])["status"] == "SUCCESSFUL")
    assert [row["kind"] for row in json.loads(longshore("ps", "--json", "agent").stdout)] == ["daemon"]
    check_tags(arn)
    second = revision()
    updated = ecs.update_daemon(daemonArn=arn, daemonTaskDefinitionArn=second, **on)
    until(lambda: deployed(updated["deploymentArn"])["status"] == "SUCCESSFUL")
    assert len(ecs.list_daemon_deployments(daemonArn=arn)["daemonDeployments"]) == 2

    arns = [each["daemonArn"] for each in ecs.list_daemons()["daemonSummariesList"]]
    assert [each.split("/")[-1] for each in arns] == ["agent", "logs"]
    for each in arns:
        [current] = ecs.describe_daemon(daemonArn=each)["daemon"]["currentRevisions"]
        [found] = ecs.describe_daemon_revisions(daemonRevisionArns=[current["arn"]])["daemonRevisions"]
        described = ecs.describe_daemon_task_definition(daemonTaskDefinition=found["daemonTaskDefinitionArn"])
        assert described["daemonTaskDefinition"]["containerDefinitions"][0]["image"] == container()["image"]
    ecs.delete_daemon_task_definition(daemonTaskDefinition=first)
    assert [each["arn"] for each in ecs.list_daemon_task_definitions()["daemonTaskDefinitions"]] == [second]
    refused("InvalidParameterException", "stack test", ecs.delete_daemon, daemonArn=arns[1])
    ecs.delete_daemon(daemonArn=arn)


def verdicts() -> dict[str, str]:
    """Reads the table of operations, whose first column is the verdict."""
    section = MANUAL.read_text().split("## Operations")[1].split("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("| ")]
    return {name: row[1].strip() for row in rows for name in re.findall(r"`(\w+)`", row[2])}


def main() -> None:
    provider = cluster()
    definitions_and_tasks()
    services()
    daemons(provider)
    ecs.delete_capacity_provider(capacityProvider="pool")
    assert ecs.delete_cluster(cluster="default")["cluster"]["status"] == "INACTIVE"

    listed = verdicts()
    assert set(listed) == set(ecs.meta.service_model.operation_names), set(listed) ^ set(
        ecs.meta.service_model.operation_names
    )
    served = {name for name, verdict in listed.items() if verdict != "refused"}
    assert answered == served, answered ^ served
    lax = boto3.client("ecs", config=Config(parameter_validation=False))
    for name in listed.keys() - served:
        refused("UnknownOperationException", name, getattr(lax, xform_name(name)))

    for name, operation in [("sts", "get_caller_identity"), ("ec2", "describe_vpcs"), ("logs", "describe_log_groups")]:
        refused("UnsupportedOperation", "serves only ECS", getattr(boto3.client(name), operation))


main()
