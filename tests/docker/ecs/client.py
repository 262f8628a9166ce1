"""A boto3 client whose every answer is held to botocore's model, and what the scripts that use it share."""

import json
import os
import subprocess
from collections.abc import Callable
from typing import Any

import boto3
from botocore.exceptions import ClientError
from botocore.validate import ParamValidator

IDLE = "trap 'exit 0' TERM; while :; do sleep 1000 & wait $!; done"

Json = dict[str, Any]

ecs = boto3.client("ecs")
answered: set[str] = set()


def has_known_words(value: Any, shape: Any) -> bool:
    if shape.type_name == "structure":
        return all(has_known_words(inner, shape.members[key]) for key, inner in value.items())
    if shape.type_name == "list":
        return all(has_known_words(inner, shape.member) for inner in value)
    return value in (getattr(shape, "enum", None) or [value])


def validate(http_response: Any, model: Any, **_: Any) -> None:
    """Holds the raw answer to the model. boto3 itself would drop what does not fit, in silence."""
    if http_response.status_code == 200:
        body = json.loads(http_response.content)
        report = ParamValidator().validate(body, model.output_shape)
        assert not report.has_errors(), f"{model.name}: {report.generate_report()}"
        assert has_known_words(body, model.output_shape), body
        answered.add(model.name)


ecs.meta.events.register("after-call.ecs.*", validate)


def container(script: str = IDLE) -> Json:
    return {"name": "main", "image": os.environ["IMAGE"], "command": ["sh", "-c", script], "memory": 16}


def register(family: str, script: str = IDLE, **fields: Any) -> Json:
    containers = [container(script) | fields]
    return ecs.register_task_definition(family=family, containerDefinitions=containers)["taskDefinition"]


def wait(waiter: str, attempts: int = 400, **which: Any) -> None:
    ecs.get_waiter(waiter).wait(WaiterConfig={"Delay": 0.2, "MaxAttempts": attempts}, **which)


def pages(operation: str, field: str, **filters: Any) -> list[list[str]]:
    paginator = ecs.get_paginator(operation)
    return [page[field] for page in paginator.paginate(PaginationConfig={"PageSize": 2}, **filters)]


def refused(code: str, words: str, call: Callable[..., Any], **request: Any) -> None:
    try:
        call(**request)
    except ClientError as error:
        assert error.response["Error"]["Code"] == code and words in str(error), error
    else:
        raise AssertionError(f"{request} was not refused")


def longshore(*args: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([os.environ["LONGSHORE"], *args], capture_output=True, text=True, check=True)


def task(arn: str) -> Json:
    return ecs.describe_tasks(tasks=[arn])["tasks"][0]


def service(name: str) -> Json:
    return ecs.describe_services(services=[name])["services"][0]
