"""boto3 against a fleet of two hosts. The second has the label `disk=ssd`, and the fleet has the secret `word`."""

import sys

from client import IDLE, Json, ecs, longshore, refused, register, wait

SSD = [{"type": "memberOf", "expression": "attribute:disk == ssd"}]


def tasks(service: str) -> list[Json]:
    return ecs.describe_tasks(tasks=ecs.list_tasks(serviceName=service)["taskArns"])["tasks"]


def describe(service: str) -> Json:
    return ecs.describe_services(services=[service], include=["TAGS"])["services"][0]


def before_the_fleet() -> None:
    register("old")
    ecs.create_service(serviceName="old", taskDefinition="old", desiredCount=1)
    wait("services_stable", services=["old"])


def in_the_fleet() -> None:
    arns = ecs.list_container_instances()["containerInstanceArns"]
    instances = ecs.describe_container_instances(containerInstances=arns)["containerInstances"]
    first, second = (it["containerInstanceArn"] for it in sorted(instances, key=lambda it: len(it["attributes"])))
    assert ecs.describe_clusters()["clusters"][0]["registeredContainerInstancesCount"] == 2

    register("web")
    tags = [{"key": "team", "value": "shop"}]
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=2, tags=tags)
    wait("services_stable", services=["web"])
    assert {task["containerInstanceArn"] for task in tasks("web")} == {first, second}
    assert describe("web")["tags"] == tags and len(ecs.list_services()["serviceArns"]) == 2
    assert "ecs-api-web" in longshore("status", "--fleet", "--json").stdout

    register("web", "exit 1")
    breaker = {"deploymentCircuitBreaker": {"enable": True, "rollback": True}}
    before = {task["taskArn"] for task in tasks("web")}
    ecs.update_service(service="web", taskDefinition="web", deploymentConfiguration=breaker)
    wait("services_stable", services=["web"])
    statuses = [it["status"] for it in ecs.list_service_deployments(service="web")["serviceDeployments"]]
    assert statuses == ["ROLLBACK_SUCCESSFUL", "SUCCESSFUL"], statuses
    assert {task["taskArn"] for task in tasks("web")} == before

    ecs.update_service(service="web", forceNewDeployment=True, placementConstraints=SSD)
    wait("services_stable", services=["web"])
    moved = tasks("web")
    assert [task["containerInstanceArn"] for task in moved] == [second] * 2
    assert {task["startedBy"] for task in moved} == {describe("web")["deployments"][0]["id"]}
    other = [{"type": "memberOf", "expression": "task:group == web"}]
    refused("UnsupportedFeatureException", "placement", ecs.update_service, service="web", placementConstraints=other)

    register("once", f'[ "$WORD" = open ] && {{ {IDLE}; }}', secrets=[{"name": "WORD", "valueFrom": "word"}])
    request = {"taskDefinition": "once", "clientToken": "once", "placementConstraints": SSD}
    (task,), (again,) = (ecs.run_task(**request)["tasks"] for _ in range(2))
    assert (again["taskArn"], task["containerInstanceArn"]) == (task["taskArn"], second)
    wait("tasks_running", tasks=[task["taskArn"]])
    ecs.stop_task(task=task["taskArn"])
    wait("tasks_stopped", tasks=[task["taskArn"]])
    assert ecs.describe_tasks(tasks=[task["taskArn"]])["tasks"][0]["stopCode"] == "UserInitiated"

    drained = ecs.update_container_instances_state(containerInstances=[second], status="DRAINING")
    assert drained["containerInstances"][0]["status"] == "DRAINING"
    assert ecs.run_task(taskDefinition="once", placementConstraints=SSD)["failures"][0]["reason"] == "ATTRIBUTE"
    for service in ("web", "old"):
        ecs.delete_service(service=service, force=True)
    wait("services_inactive", services=["web", "old"])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
