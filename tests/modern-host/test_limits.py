"""A task's limits hold on cgroup v2, whatever its shape, and the reason for a kill is true."""

from definitions import Json, server, service, shell, task
from kit import SYSTEM_CONTAINERS, GuestTest

SPIN = "while :; do :; done"


def takes(mebibytes: int) -> str:
    return f"dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1"


class Limits(GuestTest):
    def cgroups(self) -> dict[str, str]:
        """For each container, the cgroup by which it is weighed against the rest of the system slice."""
        template = '{{index .Config.Labels "longshore.container"}} {{.State.Pid}}'
        script = f"""docker inspect --format '{template}' $(docker ps --quiet) | while read name pid; do
            echo $name /sys/fs/cgroup/$(cut -d / -f 2,3 /proc/$pid/cgroup); done"""
        rows = [line.split() for line in self.guest.run(script).splitlines()]
        return {name: cgroup for name, cgroup in rows if name not in SYSTEM_CONTAINERS}

    def assert_out_of_memory(self, definition: Json) -> None:
        done = self.guest.attempt(f"longshore run {self.file('hog', definition)}")
        self.assertEqual(done.returncode, 137, done.stderr)
        self.assertIn("ran out of memory", done.stderr)

    def test_the_cpu_weight_follows_the_reservation_and_not_the_shape(self) -> None:
        services = {
            "one": task(server("one"), cpu=128),
            "own": task(server("own", cpu=128)),
            "two": task(server("two"), server("two-side"), cpu=128),
            "large": task(server("large"), cpu=512),
        }
        self.apply(services={name: service(definition) for name, definition in services.items()})
        weights = {name: self.guest.run(f"cat {cgroup}/cpu.weight") for name, cgroup in self.cgroups().items()}
        self.assertEqual(weights, {"one": "12", "own": "12", "two": "12", "two-side": "12", "large": "50"})
        self.clear()

    def test_two_busy_containers_share_the_tasks_cpu(self) -> None:
        spinners = [shell(name, SPIN, stopTimeout=1) for name in ["a", "b"]]
        self.apply(services={"busy": service(task(*spinners, cpu=256))})
        sample = f"awk '/usage_usec/ {{print $2 / 1e6}}' {self.cgroups()['a']}/cpu.stat; cut -d ' ' -f 1 /proc/uptime"
        used, began, used_later, ended = map(float, self.guest.run(f"{sample}; sleep 4; {sample}").split())
        self.assertAlmostEqual((used_later - used) / (ended - began), 0.25, delta=0.05)
        self.clear()

    def test_every_oom_kill_is_named_and_no_other_kill(self) -> None:
        for _ in range(10):
            self.assert_out_of_memory(task(shell("hog", f"exec {takes(80)}", memory=32)))
        self.guest.attempt(f"longshore run {self.file('liar', task(shell('liar', 'exit 137', memory=32)))}")
        self.assertEqual(self.ask("ps --all liar")[0]["stopReason"]["code"], "exited")
        self.clear()

    def test_swap_does_not_get_past_a_tasks_memory(self) -> None:
        self.guest.run("fallocate --length 256M /swap; chmod 600 /swap; mkswap /swap; swapon /swap")
        self.assert_out_of_memory(task(shell("alone", f"exec {takes(80)}"), memory=48))
        # Each would fit by itself.
        holder = shell("holder", "dd if=/dev/zero of=/dev/shm/held bs=1M count=30; note full; sleep 1d", stopTimeout=1)
        second = shell("second", f"until grep -q full /journal/log; do sleep 0.2; done; exec {takes(30)}")
        self.assert_out_of_memory(task(holder, second, memory=48))
        allowed = shell("allowed", takes(60), linuxParameters={"maxSwap": 64})
        self.guest.run(f"longshore run {self.file('allowed', task(allowed, memory=48, cpu=1024))}")
        self.guest.run("swapoff /swap; rm /swap")
        self.clear()

    def test_a_field_that_the_kernel_lacks_is_not_dropped_in_silence(self) -> None:
        definition = self.file(
            "job", task(shell("job", "true", memory=32, linuxParameters={"maxSwap": 8, "swappiness": 0}))
        )
        for command in ["check", "run"]:
            self.assertIn(
                "swappiness has no effect on this host", self.guest.run(f"longshore {command} {definition} 2>&1")
            )
        self.clear()
