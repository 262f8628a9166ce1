"""The agent and Docker are restarted under running work."""

from definitions import checked_server, server, service, shell, task
from kit import GuestTest, boots, most_at_once

# Docker writes this file early in a start, while the start can still be cancelled.
A_START_IS_UNDER_WAY = "[ -e /var/lib/docker/containers/*/hosts ]"


class Restarts(GuestTest):
    def test_of_the_agent_while_a_container_starts(self) -> None:
        for signal in ["TERM", "KILL"]:
            name = f"once-{signal}"
            definition = self.file(name, task(shell(name, "note ran"), networkMode="bridge", cpu=128))
            self.guest.run(
                f"agent=$(systemctl show --value --property MainPID longshore); longshore run --detach {definition}; "
                f"until {A_START_IS_UNDER_WAY}; do sleep 0.01; done; kill -{signal} $agent; note agent {signal}"
            )
            self.wait_for(name)
            self.assertEqual(self.journal()[-2:], [f"agent {signal}", f"{name} ran"])
            self.clear()

    def apply_a_daemon_and_a_service(self) -> None:
        self.apply(
            daemons={"router": {"task": task(checked_server("router"))}},
            services={"web": service(task(server("web"), networkMode="bridge", cpu=128, memory=64))},
        )

    def test_of_docker_without_live_restore(self) -> None:
        self.apply_a_daemon_and_a_service()
        self.restart_docker({})
        self.guest.until("[ $(grep -c 'web start' /srv/journal/log) = 2 ]")
        self.wait_for("web")
        journal = self.journal()
        self.assertEqual(boots(journal)[1], ["docker start", "router start", "web start"])
        self.assertEqual([most_at_once(journal, name) for name in ["router", "web"]], [1, 1])
        self.assertCountEqual(self.running().values(), ["router", "web"])
        self.clear()

    def test_of_docker_with_live_restore(self) -> None:
        self.restart_docker({"live-restore": True})
        self.apply_a_daemon_and_a_service()
        before = self.running()
        self.restart_docker({"live-restore": True})
        self.wait_for("router", "web")
        self.assertEqual(self.running(), before)
        self.assertEqual(self.journal()[-3:], ["web start", "docker TERM", "docker start"])
        self.clear()
        self.restart_docker({})
