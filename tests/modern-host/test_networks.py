"""CNI and task metadata, with a newer Docker's firewall rules."""

import json

from definitions import builtin, shell, task
from kit import GuestTest

READS_METADATA = "wget -q -O - $ECS_CONTAINER_METADATA_URI_V4/task"


class Networks(GuestTest):
    def test_a_cni_task_is_reached_by_its_address_and_its_port_and_gives_the_address_back(self) -> None:
        app = builtin("app", "sample-app", "--port", "8080")
        self.apply(services={"web": {"task": task(app, networkMode="awsvpc"), "publish": ["8480:8080"]}})
        address = self.ask("ps web")[0]["containers"][0]["address"]
        self.assertRegex(address, r"^10\.88\.0\.")
        self.assertIn("Hello", self.guest.run("curl --silent --max-time 20 10.0.2.15:8480"))
        client = task(shell("client", f"hostname -i; wget -q -T 20 -O - {address}:8080"), networkMode="awsvpc")
        self.assertRegex(self.guest.run(f"longshore run {self.file('client', client)}"), r"^10\.88\.0\.\d+\nHello")
        self.clear()
        self.assertEqual(self.guest.run("find /var/lib/cni/networks/tasks -name '10.*'"), "")

    def test_a_task_reads_its_metadata_in_every_network_mode(self) -> None:
        for mode in ["bridge", "awsvpc", "host"]:
            definition = self.file(mode, task(shell("reader", READS_METADATA), networkMode=mode, memory=64))
            metadata = json.loads(self.guest.run(f"longshore run {definition}"))
            self.assertEqual((metadata["Family"], metadata["Limits"]["Memory"]), (mode, 64))
        self.clear()
