"""The base of every test: a guest with the package installed and nothing applied."""

import json
import unittest
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from definitions import Json
from guest import Guest

PACKAGE = "/root/longshore.deb"
SYSTEM_CONTAINERS = ["network", "ingress"]
LEFTOVERS = """
docker ps --all --quiet --filter label=longshore.task
find /sys/fs/cgroup /run/systemd/system /run/systemd/transient -maxdepth 2 -name '*longshore_*'
grep ' /var/lib/longshore/' /proc/mounts || true
"""


@dataclass(frozen=True)
class Setup:
    """What `run` has built."""

    disk: Path
    docker_version: str
    package: Path
    released_package: Path | None


class GuestTest(unittest.TestCase):
    """Tests share one guest, because a boot is slow. A test that fails costs the next one a new guest."""

    setup: ClassVar[Setup]
    idle_guest: ClassVar[Guest | None] = None
    guest: Guest

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult:
        result = result or unittest.TestResult()
        faults = len(result.failures) + len(result.errors)
        self.guest, GuestTest.idle_guest = GuestTest.idle_guest or Guest(self.setup.disk), None
        try:
            super().run(result)
            if faults == len(result.failures) + len(result.errors) and not result.shouldStop:
                GuestTest.idle_guest = self.guest
            elif self.guest.qemu:
                state = "longshore ps --all; longshore events; cat /srv/journal/log; journalctl -n 150 --no-pager"
                tracebacks = [trace for test, trace in result.failures + result.errors if test is self]
                report = "".join([*tracebacks, self.guest.attempt(f"set +e; {state}").stdout])
                (self.setup.disk / f"{self.id()}.log").write_text(report)
        finally:
            if not GuestTest.idle_guest:
                self.guest.discard()
        return result

    def setUp(self) -> None:
        if not self.guest.qemu:
            self.guest.power_on()
            host = self.guest.run("docker info --format '{{.ServerVersion}} {{.CgroupDriver}} {{.CgroupVersion}}'")
            self.assertRegex(host, rf"^{self.setup.docker_version}\.\S+ systemd 2$")
            self.guest.run("sh -s", (Path(__file__).parent / "prepare-guest").read_bytes())
            self.guest.write(PACKAGE, self.setup.package.read_bytes())
            self.install(PACKAGE)
            self.guest.run("sync")
        self.guest.run(": >/srv/journal/log")

    def install(self, package: str) -> None:
        self.guest.run(f"dpkg --install {package}")
        self.guest.until("longshore status")

    def clear(self) -> None:
        """Removes all that the test has made, and checks that this leaves nothing on the host."""
        self.guest.run("longshore resume")
        status = self.ask("status")
        targets = {f"family/{row['name']}" for row in self.ask("ps --all") if row["kind"] == "task"}
        targets |= {f"{row['kind']}/{row['name']}" for row in status["workloads"]}
        if targets:
            self.guest.run(f"longshore remove {' '.join(targets)}")
        for volume in status["volumes"]:
            self.guest.run(f"longshore volume forget {volume['name']}")
        self.assertEqual(self.guest.run(LEFTOVERS), "")

    def ask(self, command: str) -> Any:
        return json.loads(self.guest.run(f"longshore {command} --json"))

    def file(self, name: str, content: Json) -> str:
        """Writes a stack or a task definition, and returns its path."""
        self.guest.write(f"/root/{name}.json", json.dumps(content))
        return f"/root/{name}.json"

    def apply(self, **stack: Json) -> None:
        self.guest.run(f"longshore apply {self.file('stack', {'name': 'test', **stack})}")

    def wait_for(self, *names: str) -> None:
        self.guest.until("longshore status")
        self.guest.run("; ".join(f"longshore wait {name}" for name in names))

    def running(self) -> dict[str, str]:
        """What Docker itself runs, without the system daemons: the name of each container by its id."""
        listed = self.guest.run("""docker ps --format '{{.ID}} {{.Label "longshore.container"}}'""")
        rows = [line.split() for line in listed.splitlines()]
        return {id: name for id, name in rows if name not in SYSTEM_CONTAINERS}

    def journal(self) -> list[str]:
        """Each line is `WHO WHAT`, in the order of writing. A power cut can leave zeros in the file."""
        lines = self.guest.run("tr -d '\\0' </srv/journal/log").splitlines()
        return [line.split(" ", 1)[1] for line in lines]

    def doctor(self, program: str = "longshore") -> dict[str, Json]:
        return {finding["check"]: finding for finding in json.loads(self.guest.run(f"{program} doctor --json"))}

    def restart_docker(self, settings: Json) -> None:
        self.guest.write("/etc/docker/daemon.json", json.dumps(settings))
        self.guest.run("systemctl reset-failed docker; systemctl restart docker")
        self.guest.until("""longshore status --json | grep -q '"dockerError": *null'""")

    def assert_order(self, journal: list[str], *phases: list[str]) -> None:
        """Every line of each phase is in the journal, and before every line of the next."""
        end_of_previous = -1
        for phase in phases:
            for line in phase:
                self.assertIn(line, journal)
            places = [place for place, line in enumerate(journal) if line in phase]
            self.assertGreater(min(places), end_of_previous, f"one of {phase} is too early in {journal}")
            end_of_previous = max(places)


def each(names: list[str], what: str) -> list[str]:
    return [f"{name} {what}" for name in names]


def boots(journal: list[str]) -> list[list[str]]:
    """Splits a journal at each start of Docker."""
    parts: list[list[str]] = [[]]
    for line in journal:
        if line == "docker start":
            parts.append([])
        parts[-1].append(line)
    return parts


def most_at_once(journal: list[str], name: str) -> int:
    """The greatest number of containers whose names begin so that ran at one time."""
    most = 0
    for boot in boots(journal):
        running = 0
        for line in boot:
            if line.startswith(name):
                running += line.endswith(" start") - line.endswith(" done")
                most = max(most, running)
    return most
