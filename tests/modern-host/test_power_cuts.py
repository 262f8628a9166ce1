"""The power fails at several points of a request. What was acknowledged is carried out, and nothing is doubled."""

from definitions import Json, csi_daemon, mount, server, service, shell, task
from kit import GuestTest, boots, most_at_once

CONTAINER_COUNT = "$(ls /var/lib/docker/containers | wc -l)"


def web(version: int) -> Json:
    """It has a task cgroup and a single-writer volume."""
    container = server(f"web-{version}", stops_in=3, mountPoints=[mount("data", "/data")])
    definition = task(container, cpu=128, volumes=[{"name": "data", "configuredAtLaunch": True}])
    return service(definition, volumes={"data": "kept"})


class PowerCuts(GuestTest):
    def stack(self, version: int) -> str:
        volumes = {"kept": {"driver": "disks", "size": "100MiB"}}
        stack = {"name": "test", "daemons": {"disks": csi_daemon()}, "services": {"web": web(version)}}
        return self.file("stack", {**stack, "volumes": volumes})

    def cut_power_when(self, requests: str, condition: str) -> None:
        self.guest.run(f"{requests}; until {condition}; do sleep 0.05; done")
        self.guest.cut_power()
        self.guest.power_on()
        self.guest.until("longshore status")

    def test_in_a_first_apply_and_a_rollout(self) -> None:
        self.guest.run(f"longshore apply {self.stack(0)}")
        points = {
            "acknowledged": "true",
            "old task stopping, and first container made": (
                f"grep -q 'web-1 TERM' /srv/journal/log && [ {CONTAINER_COUNT} -gt $before ]"
            ),
            "new task running": "grep -q 'web-3 start' /srv/journal/log",
        }
        for version, (point, condition) in enumerate(points.items(), start=1):
            new, once = f"new-{version}", f"once-{version}"
            first = self.file(new, {"name": new, "services": {new: service(task(server(new), cpu=128))}})
            one_off = self.file(once, task(shell(once, "note ran")))
            self.cut_power_when(
                f"before={CONTAINER_COUNT}; longshore apply --detach {self.stack(version)} {first}; "
                f"longshore run --detach {one_off}",
                condition,
            )
            self.wait_for("web", new, f"--for stopped {once}")

            journal, message = self.journal(), f"after a cut at: {point}"
            self.assertCountEqual(self.running().values(), ["driver", "disks", f"web-{version}", new], message)
            self.assertEqual([most_at_once(journal, name) for name in ["disks", "web", new]], [1, 1, 1], message)
            [row] = self.ask(f"ps --all {once}")
            outcome = (row["stopReason"]["code"], journal.count(f"{once} ran"))
            self.assertIn(outcome, [("exited", 1), ("rebooted", 0), ("rebooted", 1)], message)
            self.assertNotIn("mount is gone", self.guest.run("longshore events"), message)
            self.guest.run(f"longshore remove stack/{new}")
        self.clear()

    def test_in_a_drain(self) -> None:
        self.guest.run(f"longshore apply {self.stack(0)}")
        for point in ["web-0 TERM", "disks TERM"]:
            self.guest.run(": >/srv/journal/log")
            self.cut_power_when("longshore drain --detach", f"grep -q '{point}' /srv/journal/log")
            self.guest.until("""longshore status --json | grep -q '"state": *"drained"'""")
            self.assertEqual(self.running(), {}, point)
            self.assertEqual(self.guest.run("grep -c ' /var/lib/longshore/mounts' /proc/mounts || true"), "0", point)
            self.assertNotIn("web-0 start", boots(self.journal())[-1], point)

            self.guest.run("longshore resume")
            self.wait_for("web")
            self.assertCountEqual(self.running().values(), ["driver", "disks", "web-0"], point)
        self.clear()
