"""boto3 and OpenTelemetry's detector against an agent. `sdk.rs` runs one function, named in the arguments."""

import json
import os
import sys
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from unittest import mock

import boto3
import botocore.auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import WaiterError
from opentelemetry.sdk.extension.aws.resource.ecs import AwsEcsResourceDetector

from client import ecs, longshore, pages, refused, register, service, task, wait

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]


def definitions() -> None:
    arns = [register("web")["taskDefinitionArn"] for _ in range(3)] + [register("web-2")["taskDefinitionArn"]]
    assert arns[2] == "arn:aws:ecs:us-east-1:000000000000:task-definition/web:3"
    assert pages("list_task_definitions", "taskDefinitionArns") == [arns[:2], arns[2:]]
    assert pages("list_task_definitions", "taskDefinitionArns", familyPrefix="web", sort="DESC") == [
        [arns[2], arns[1]],
        [arns[0]],
    ]
    assert ecs.deregister_task_definition(taskDefinition="web:3")["taskDefinition"]["status"] == "INACTIVE"
    assert ecs.describe_task_definition(taskDefinition="web")["taskDefinition"]["revision"] == 2
    assert ecs.list_task_definitions(status="INACTIVE")["taskDefinitionArns"] == [arns[2]]
    assert register("web")["revision"] == 4
    refused("InvalidParameterException", "inactive", ecs.run_task, taskDefinition=arns[2])
    refused("ClientException", "Unable to describe", ecs.describe_task_definition, taskDefinition="nope")
    refused("ClientException", "containerDefinitions[0].links", register, family="bad", links=["absent"])
    refused("ClusterNotFoundException", "cluster default", ecs.list_tasks, cluster="other")
    refused("InvalidParameterException", "nextToken", ecs.list_tasks, nextToken="?")
    refused("InvalidParameterException", "set ecs.cluster", ecs.create_cluster, clusterName="other")


def tasks() -> None:
    register("job", environment=[{"name": "CODE", "value": "1"}], portMappings=[{"containerPort": 80}])
    request = {"taskDefinition": "job", "count": 3, "clientToken": "once", "startedBy": "ci", "launchType": "EC2"}
    arns = [each["taskArn"] for each in ecs.run_task(**request)["tasks"]]
    assert [each["taskArn"] for each in ecs.run_task(**request)["tasks"]] == arns
    refused("ConflictException", "clientToken", ecs.run_task, **request | {"startedBy": "other"})
    wait("tasks_running", tasks=arns)
    assert pages("list_tasks", "taskArns", startedBy="ci") == [sorted(arns)[:2], sorted(arns)[2:]]
    assert task(arns[0])["containers"][0]["networkBindings"][0]["hostPort"] > 0
    assert "is running" in longshore("why", arns[0].split("/")[-1]).stdout

    assert ecs.stop_task(task=arns[0], reason="enough")["task"]["desiredStatus"] == "STOPPED"
    wait("tasks_stopped", tasks=arns[:1])
    assert (task(arns[0])["stopCode"], task(arns[0])["stoppedReason"]) == ("UserInitiated", "enough")
    assert ecs.list_tasks(desiredStatus="STOPPED")["taskArns"] == arns[:1]

    change = {"name": "main", "command": ["sh", "-c", "exit $CODE"], "environment": [{"name": "CODE", "value": "7"}]}
    overridden = ecs.run_task(taskDefinition="job", overrides={"containerOverrides": [change]})["tasks"][0]["taskArn"]
    wait("tasks_stopped", tasks=[overridden])
    ended = task(overridden)
    assert (ended["containers"][0]["exitCode"], ended["stopCode"]) == (7, "EssentialContainerExited")
    assert ended["overrides"]["containerOverrides"] == [change]

    too_big = ecs.run_task(taskDefinition="job", overrides={"memory": "100000000"})
    assert (too_big["tasks"], too_big["failures"][0]["reason"]) == ([], "RESOURCE:MEMORY")
    assert ecs.describe_tasks(tasks=["0" * 32])["failures"][0]["reason"] == "MISSING"


def services() -> None:
    register("web")
    request = {"serviceName": "web", "taskDefinition": "web", "desiredCount": 2, "clientToken": "once"}
    assert (
        ecs.create_service(**request)["service"]["createdAt"] == ecs.create_service(**request)["service"]["createdAt"]
    )
    refused("InvalidParameterException", "not idempotent", ecs.create_service, **request | {"clientToken": "other"})
    wait("services_stable", services=["web"])
    assert [row["kind"] for row in json.loads(longshore("ps", "--json").stdout) if row["name"] == "web"] == [
        "service"
    ] * 2

    good = register("web")["taskDefinitionArn"]
    updated = ecs.update_service(service="web", taskDefinition=good, desiredCount=1)["service"]
    assert len(updated["deployments"]) == 2
    assert any("applied: " in event["message"] for event in updated["events"]), updated
    wait("services_stable", services=["web"])
    [first] = ecs.list_tasks(serviceName="web")["taskArns"]
    assert (task(first)["taskDefinitionArn"], task(first)["group"]) == (good, "service:web")

    ecs.update_service(service="web", taskDefinition=register("web", "exit 1")["taskDefinitionArn"])
    refusal = "did not fail"
    try:
        wait("services_stable", services=["web"], attempts=75)
    except WaiterError as error:
        refusal = str(error)
    assert "Max attempts exceeded" in refusal, refusal
    back = service("web")
    assert [each["rolloutState"] for each in back["deployments"]] == ["COMPLETED", "FAILED"], back
    assert back["taskDefinition"] == good and any("rolled-back" in event["message"] for event in back["events"]), back
    ecs.update_service(service="web", forceNewDeployment=True)
    wait("services_stable", services=["web"])
    [last] = ecs.list_tasks(serviceName="web")["taskArns"]
    assert last != first

    # The test has applied a stack with these two.
    names = [[arn.split("/")[-1] for arn in page] for page in pages("list_services", "serviceArns")]
    assert names == [["api", "logs"], ["web"]] and service("logs")["schedulingStrategy"] == "DAEMON"
    refused("InvalidParameterException", "stack test", ecs.update_service, service="api", desiredCount=0)
    refused("InvalidParameterException", "stack test", ecs.create_service, **request | {"serviceName": "api"})

    refused("InvalidParameterException", "scaled above 0", ecs.delete_service, service="web")
    assert ecs.delete_service(service="web", force=True)["service"]["status"] == "DRAINING"
    wait("services_inactive", services=["web"])
    wait("tasks_stopped", tasks=[last])
    refused("ServiceNotActiveException", "deleted", ecs.update_service, service="web", desiredCount=1)
    refused("ServiceNotFoundException", "nope", ecs.delete_service, service="nope")

    [[instance]] = pages("list_container_instances", "containerInstanceArns")
    assert (
        ecs.describe_container_instances(containerInstances=[instance])["containerInstances"][0]["runningTasksCount"]
        == 2
    )
    [[cluster]] = pages("list_clusters", "clusterArns")
    assert ecs.describe_clusters(clusters=[cluster, "other"])["failures"][0]["reason"] == "MISSING"


def wait_for_web() -> None:
    wait("services_stable", services=["web"])


def read_only() -> None:
    register("web", environment=[{"name": "PASSWORD", "value": "hunter2"}])
    reader = boto3.client("ecs", aws_access_key_id="reader", aws_secret_access_key="dummy-key")
    described = reader.describe_task_definition(taskDefinition="web")["taskDefinition"]
    assert "PASSWORD" in str(described) and "hunter2" not in str(described), described
    refused("AccessDeniedException", "read-only", reader.run_task, taskDefinition="web")
    assert ecs.list_tasks()["taskArns"] == []


def signed(body, operation="RegisterTaskDefinition", key=None, secret=None, age=0):
    headers = {"X-Amz-Target": f"AmazonEC2ContainerServiceV20141113.{operation}"}
    request = AWSRequest("POST", ENDPOINT + "/", data=body, headers=headers)
    keys = Credentials(key or os.environ["AWS_ACCESS_KEY_ID"], secret or os.environ["AWS_SECRET_ACCESS_KEY"])
    with mock.patch.object(botocore.auth, "get_current_datetime", lambda: datetime.now(UTC) - timedelta(seconds=age)):
        botocore.auth.SigV4Auth(keys, "ecs", "eu-west-3").add_auth(request)
    return dict(request.headers)


def outcome(body, headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(ENDPOINT + "/", body, headers)) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["__type"]


def signatures() -> None:
    body = json.dumps({"family": "a", "containerDefinitions": [{"name": "a", "image": "a"}]}).encode()
    right, wrong = signed(body), (403, "InvalidSignatureException")
    unsigned = {"X-Amz-Target": right["X-Amz-Target"]}
    assert outcome(body, unsigned) == (403, "MissingAuthenticationTokenException")
    assert outcome(body, signed(body, key="other")) == (403, "UnrecognizedClientException")
    assert outcome(body, signed(body, secret="other")) == wrong
    assert outcome(body.replace(b'"a"', b'"b"'), right) == wrong
    assert outcome(body, signed(body, "ListTasks") | unsigned) == wrong
    assert outcome(body, signed(body, age=400)) == outcome(body, signed(body, age=-400)) == wrong
    assert outcome(body, signed(body, age=400) | {"X-Amz-Date": right["X-Amz-Date"]}) == wrong
    assert ecs.list_task_definitions()["taskDefinitionArns"] == []
    assert outcome(body, signed(body, age=200)) == 200


def detector() -> None:
    register("traced")
    arns = [each["taskArn"] for each in ecs.run_task(taskDefinition="traced", count=2)["tasks"]]
    wait("tasks_running", tasks=arns)
    for arn in arns:
        given = longshore("exec", arn.split("/")[-1], "sh", "-c", "echo $ECS_CONTAINER_METADATA_URI_V4").stdout
        os.environ["ECS_CONTAINER_METADATA_URI_V4"] = given.strip()
        found = AwsEcsResourceDetector(raise_on_error=True).detect().attributes
        assert [found[f"aws.ecs.task.{key}"] for key in ("arn", "family", "revision")] == [arn, "traced", "1"]
        assert found["aws.ecs.container.arn"] == task(arn)["containers"][0]["containerArn"]
        assert found["aws.ecs.cluster.arn"] == task(arn)["clusterArn"]


globals()[sys.argv[1]]()
