"""Docker's containerd image store, with a real registry on the guest's loopback."""

from definitions import IMAGE, builtin, service, task
from kit import GuestTest

REMOTE = "127.0.0.1:5000/busybox:1"
REGISTRY = "version: 0.1\nstorage: {filesystem: {rootdirectory: /srv/registry}}\nhttp: {addr: '127.0.0.1:5000'}\n"
# After their first 200 kB, the registry's large packets are dropped. Manifests still arrive, and a layer stalls.
LARGE_PACKETS = "INPUT -i lo -p tcp --sport 5000 -m length --length 8000:65535"
STALL = f"iptables -A {LARGE_PACKETS} -m quota --quota 200000 -j ACCEPT; iptables -A {LARGE_PACKETS} -j DROP"


class ContainerdStore(GuestTest):
    def test_the_built_in_image_a_pull_and_a_pull_that_stalls(self) -> None:
        self.restart_docker({"features": {"containerd-snapshotter": True}})
        self.assertIn("snapshotter", self.guest.run("docker info --format '{{.DriverStatus}}'"))
        self.guest.write("/root/registry.yml", REGISTRY)
        self.guest.write("/etc/default/longshore", "AWS_EC2_METADATA_DISABLED=true\nLONGSHORE_IMAGES_STALL_TIMEOUT=5s")
        self.guest.run("systemd-run --unit registry docker-registry serve /root/registry.yml")
        self.guest.run("systemctl restart longshore")
        self.guest.until("curl --silent 127.0.0.1:5000/v2/")
        self.guest.run(f"docker import /root/busybox.tar {REMOTE}; docker push {REMOTE}; docker rmi {REMOTE}")
        self.assertNotIn(IMAGE, self.guest.run("docker images --format '{{.Repository}}:{{.Tag}}'"))
        self.assertIn("containerd", self.doctor()["image disk"]["message"])

        pulled = self.file("pulled", task({"name": "main", "image": REMOTE, "command": ["echo", "pulled"]}))
        self.guest.run(STALL)
        stalled = self.guest.attempt(f"timeout 120 longshore run {pulled}")
        self.assertEqual(stalled.returncode, 125, stalled.stderr)
        self.assertRegex(stalled.stderr, "stall|no progress")
        self.guest.run("iptables -F INPUT")
        self.assertEqual(self.guest.run(f"longshore run {pulled}"), "pulled")

        self.apply(services={"web": service(task(builtin("app", "sample-app")))})
        self.assertEqual(list(self.running().values()), ["app"])
        self.clear()
        self.guest.write("/etc/default/longshore", "AWS_EC2_METADATA_DISABLED=true\n")
        self.restart_docker({})
        self.guest.run("systemctl stop registry; systemctl restart longshore")
