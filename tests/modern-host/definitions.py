"""Task definitions for the tests. Their containers write what happens to them into one journal on the guest."""

from typing import Any

Json = dict[str, Any]

IMAGE = "busybox:local"
LOG_SOCKET = "unix:///run/test-logs/fluent.sock"
NOTE = """note() {
  echo "$(cut -d ' ' -f 1 /proc/uptime) $NAME $1" >>/journal/log; sync /journal/log; echo "$NAME $1"
}; """


def shell(name: str, script: str, **fields: Any) -> Json:
    """A container whose script can call `note WHAT`."""
    mounts = [{"sourceVolume": "journal", "containerPath": "/journal"}, *fields.pop("mountPoints", [])]
    command = ["sh", "-c", f"NAME={name}; {NOTE}{script}"]
    return {"name": name, "image": IMAGE, "command": command, "mountPoints": mounts, **fields}


def server(name: str, stops_in: int = 0, **fields: Any) -> Json:
    """A container that notes `start`, each `TERM`, and so many seconds after the first of those `done`."""
    script = f"trap 'note TERM' TERM; note start; : >/started; sleep 1d & wait; sleep {stops_in}; note done"
    return shell(name, script, **fields)


def checked_server(name: str) -> Json:
    """A server that is ready only once it has noted `start`. Any other is ready before its first instruction."""
    return server(name, healthCheck={"command": ["CMD", "test", "-e", "/started"]})


def task(*containers: Json, **fields: Any) -> Json:
    volumes = [{"name": "journal", "host": {"sourcePath": "/srv/journal"}}, *fields.pop("volumes", [])]
    return {"networkMode": "none", "containerDefinitions": list(containers), "volumes": volumes, **fields}


def service(definition: Json, **keys: Any) -> Json:
    """The journal is shared on purpose, so the one-writer rule is lifted."""
    return {"task": definition, "update": "overlap", **keys}


def after(container: str) -> list[Json]:
    return [{"containerName": container, "condition": "START"}]


def host_volume(name: str, path: str) -> Json:
    return {"name": name, "host": {"sourcePath": path}}


def mount(volume: str, path: str) -> Json:
    return {"sourceVolume": volume, "containerPath": path}


def builtin(name: str, *command: str, **fields: Any) -> Json:
    return {"name": name, "image": "longshore/builtin", "command": list(command), **fields}


def log_daemon() -> Json:
    """It keeps the lines of each container that has `logged()` in /srv/logs/all.log."""
    mounts = [mount("socket", "/run/test-logs"), mount("logs", "/logs")]
    sink = builtin("sink", "log-sink", "--listen", LOG_SOCKET, "--dir", "/logs", mountPoints=mounts)
    return {"task": task(sink, volumes=[host_volume("socket", "/run/test-logs"), host_volume("logs", "/srv/logs")])}


def logged() -> Json:
    return {"logDriver": "fluentd", "options": {"fluentd-address": LOG_SOCKET, "tag": "all"}}


def csi_daemon() -> Json:
    """A privileged driver in a task cgroup. Its container `disks` stops before the driver, and notes when."""
    mounts = [mount("disks", "/data")]
    driver = builtin("driver", "csi-local", "--dir", "/data", privileged=True, mountPoints=mounts)
    witness = server("disks", dependsOn=after("driver"))
    definition = task(driver, witness, memory=256, volumes=[host_volume("disks", "/srv/disks")])
    return {"csi": "both", "task": definition}
