"""A shutdown drains the host in order, and a boot brings it back in the reverse order."""

from definitions import after, checked_server, csi_daemon, log_daemon, logged, mount, server, service, task
from kit import GuestTest, boots, each

# systemd's own stop timeout is 90 s.
SLOW_STOP = 100
SERVICES = ["plain", "weighted", "pair", "vpc"]
TASK_CONTAINERS = ["plain", "weighted", "side", "app", "vpc"]
DAEMON_CONTAINERS = ["router", "router-side", "disks"]
# The guest gets its address only after this script.
BEFORE_NETWORK = f"""
until longshore status; do sleep 1; done
for name in {" ".join(SERVICES)}; do longshore wait $name; done
note eth0 "$(cat /sys/class/net/eth0/operstate)"
rm /etc/before-network
"""


class Reboot(GuestTest):
    def apply_every_shape(self) -> None:
        logs = logged()
        app = server("app", SLOW_STOP, stopTimeout=120, dependsOn=after("side"), mountPoints=[mount("data", "/data")])
        app["command"][-1] += "; echo stopped >>/data/file"
        pair = task(
            server("side", logConfiguration=logs),
            {**app, "logConfiguration": logs},
            memory=64,
            volumes=[{"name": "data", "configuredAtLaunch": True}],
        )
        vpc = task(server("vpc", logConfiguration=logs), cpu=128, networkMode="awsvpc", pidMode="task")
        self.apply(
            daemons={
                "logs": log_daemon(),
                "router": {"task": task(checked_server("router"), checked_server("router-side"), memory=64)},
                "disks": csi_daemon(),
            },
            services={
                "plain": service(task(server("plain", logConfiguration=logs), networkMode="bridge")),
                "weighted": service(task(server("weighted", logConfiguration=logs), cpu=128, memory=64)),
                "pair": service(pair, volumes={"data": "kept"}),
                "vpc": service(vpc),
            },
            volumes={"kept": {"driver": "disks", "size": "100MiB"}},
        )
        self.guest.run(f"longshore run --detach {self.file('once', task(server('once', logConfiguration=logs)))}")
        self.guest.until("grep -q 'once start' /srv/journal/log")

    def test_every_shape_of_task_stops_and_starts_in_order(self) -> None:
        # Nothing may reload systemd between this and the reboot, for that can hide a slice's dependencies.
        self.apply_every_shape()
        doctor = self.doctor()
        self.assertEqual([doctor[check]["level"] for check in ["units", "task units", "shutdown"]], ["ok"] * 3, doctor)
        self.guest.write("/etc/before-network", BEFORE_NETWORK)
        self.guest.reboot()

        down, up = boots(self.journal())
        stopping = [*TASK_CONTAINERS, "once"]
        for line in each(stopping + DAEMON_CONTAINERS, "TERM"):
            self.assertEqual(down.count(line), 1, f"{line} in {down}")
        daemons = each(DAEMON_CONTAINERS, "TERM") + each(DAEMON_CONTAINERS, "done")
        self.assert_order(down, each(stopping, "done"), daemons, ["docker TERM"])
        self.assert_order(down, ["app done"], ["side TERM"], ["side done"], ["volume umount"], daemons)
        delivered = self.guest.run("cat /srv/logs/all.log")
        for line in each(stopping, "done"):
            self.assertIn(line, delivered)

        tasks = each(TASK_CONTAINERS, "start")
        self.assert_order(up, ["docker start"], ["router start", "router-side start"], tasks, ["eth0 down"])
        self.assert_order(up, ["volume mount"], ["side start"], ["app start"])
        self.assertCountEqual(
            [line for line in up if line.endswith(" start")],
            ["docker start", *tasks, *each(DAEMON_CONTAINERS, "start")],
        )
        app = next(id for id, name in self.running().items() if name == "app")
        self.assertEqual(self.guest.run(f"docker exec {app} cat /data/file"), "stopped")

        # The same stop need not be waited for again.
        self.guest.run(f"longshore stop --detach pair; docker kill {app}")
        self.clear()
