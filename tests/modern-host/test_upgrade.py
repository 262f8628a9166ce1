"""The released package is upgraded under running tasks."""

from definitions import after, server, task
from kit import PACKAGE, GuestTest, boots

RELEASED = "/root/released.deb"
NEW_PROGRAM = "/root/unpacked/usr/bin/longshore"


class Upgrade(GuestTest):
    def test_it_disturbs_nothing_and_the_older_tasks_are_drained_in_order(self) -> None:
        if not self.setup.released_package:
            self.skipTest("there is no released package")
        self.guest.write(RELEASED, self.setup.released_package.read_bytes())
        self.guest.run("dpkg --remove longshore; find /var/lib/longshore -mindepth 1 ! -name removed -delete")
        self.install(RELEASED)
        pair = task(server("side"), server("app", stops_in=3, dependsOn=after("side")), memory=64)
        self.apply(
            daemons={"router": {"task": task(server("router"), server("router-side"), memory=64)}},
            services={"pair": {"task": pair}},
        )
        before = self.running()

        self.guest.run(f"dpkg --extract {PACKAGE} /root/unpacked")
        units = self.doctor(NEW_PROGRAM)["task units"]
        self.assertEqual(units["level"], "warning")
        self.assertRegex(units["message"], r"would stop pair, router before the drain")

        # The package reloads systemd, which fixes those units too. So first the program alone is replaced.
        self.guest.run(f"install {NEW_PROGRAM} /usr/bin/longshore; systemctl restart longshore")
        self.assertEqual(self.doctor()["task units"]["level"], "ok")
        self.install(PACKAGE)
        self.wait_for("router", "pair")
        self.assertEqual(self.running(), before)

        self.guest.reboot()
        self.wait_for("pair")
        down = [line for line in boots(self.journal())[0] if not line.endswith(" start")]
        self.assertEqual(down[:4], ["app TERM", "app done", "side TERM", "side done"])
        self.assertCountEqual(down[4:8], ["router TERM", "router done", "router-side TERM", "router-side done"])
        self.assertEqual(down[8:], ["docker TERM"])
        self.clear()
