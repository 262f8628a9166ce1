"""A throwaway machine in QEMU. Its network has no route out, and one forward from loopback to its ssh."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

BOOT_TIMEOUT = 900
COMMAND_TIMEOUT = 900
KERNEL_ARGUMENTS = "root=/dev/vda console=ttyS0 net.ifnames=0 mitigations=off init_on_alloc=0 loglevel=4"
SSH_OPTIONS = [
    "IdentitiesOnly=yes",
    "BatchMode=yes",
    "LogLevel=ERROR",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "ConnectTimeout=10",
    "ServerAliveInterval=30",
    # All commands share one connection, because a handshake is slow under emulation.
    "ControlMaster=auto",
    "ControlPersist=10m",
]


class Guest:
    """`built` is a folder that `build-disk` has filled. The guest works on a copy of the disk in it."""

    def __init__(self, built: Path) -> None:
        self.built = built
        self.console = built / "console.log"
        self.folder = Path(tempfile.mkdtemp(prefix="longshore-guest-"))
        self.qemu: subprocess.Popen[bytes] | None = None
        self.console.write_text("")
        subprocess.run(["cp", "--sparse=always", built / "base.img", self.folder / "disk.img"], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]

    def power_on(self) -> None:
        program, environment = self._qemu()
        options = {
            "-machine": "q35",
            "-accel": "tcg",
            "-cpu": "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16",
            "-m": "2048",
            # The guest's clock counts instructions, so a slow or busy machine trips none of its timeouts.
            "-icount": "shift=0",
            "-display": "none",
            "-kernel": str(self.built / "kernel"),
            "-initrd": str(self.built / "initrd"),
            "-append": KERNEL_ARGUMENTS,
            "-drive": f"file={self.folder / 'disk.img'},format=raw,if=virtio",
            "-netdev": f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self.port}-:22",
            "-chardev": f"file,id=console,path={self.console},append=on",
            "-serial": "chardev:console",
        }
        devices = ["-nodefaults", "-device", "virtio-rng-pci", "-device", "virtio-net-pci,netdev=net,romfile="]
        arguments = [word for option in options.items() for word in option]
        self.qemu = subprocess.Popen([*program, *arguments, *devices], env=environment, stdin=subprocess.DEVNULL)
        self._await_boot(other_than="")

    def cut_power(self) -> None:
        """The guest loses whatever it has not handed to its disk."""
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
        self.qemu = None
        self._hang_up()

    def reboot(self) -> None:
        boot = self.run("cat /proc/sys/kernel/random/boot_id")
        self.attempt("systemctl reboot")
        self._await_boot(other_than=boot)

    def discard(self) -> None:
        self.cut_power()
        shutil.rmtree(self.folder)

    def attempt(self, script: str, stdin: bytes = b"") -> subprocess.CompletedProcess[str]:
        """Runs a shell script as root, whatever its exit code."""
        command = [*self._ssh(), f"set -e; {script}"]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=COMMAND_TIMEOUT, check=False)
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        return subprocess.CompletedProcess(script, done.returncode, stdout, stderr)

    def run(self, script: str, stdin: bytes = b"") -> str:
        """Runs a shell script that must succeed, and returns what it has printed."""
        done = self.attempt(script, stdin)
        if done.returncode != 0:
            raise AssertionError(f"exit code {done.returncode} from: {script}\n{done.stdout}{done.stderr}")
        return done.stdout.strip()

    def write(self, path: str, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        self.run(f"mkdir -p {shlex.quote(str(Path(path).parent))}; cat >{shlex.quote(path)}", data)

    def until(self, condition: str, seconds: int = 180) -> None:
        """Waits for a shell command to succeed, for at most so many of the guest's seconds."""
        self.run(f"timeout {seconds} sh -c {shlex.quote(f'until {condition}; do sleep 0.1; done')}")

    def _qemu(self) -> tuple[list[str], dict[str, str]]:
        unpacked = self.built.parent / "qemu/usr"
        if not unpacked.exists():
            return ["qemu-system-x86_64"], dict(os.environ)
        libraries = unpacked / "lib/x86_64-linux-gnu"
        loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)]
        firmware = ["-L", f"{unpacked}/share/qemu", "-L", f"{unpacked}/share/seabios"]
        program = [*loader, f"{unpacked}/bin/qemu-system-x86_64", *firmware]
        return program, {**os.environ, "QEMU_MODULE_DIR": f"{libraries}/qemu"}

    def _ssh(self, *flags: str) -> list[str]:
        options = [f"-o{option}" for option in [*SSH_OPTIONS, f"ControlPath={self.folder}/ssh"]]
        key = str(self.built / "key")
        return ["ssh", "-F", "none", "-p", str(self.port), "-i", key, *options, *flags, "root@127.0.0.1"]

    def _hang_up(self) -> None:
        subprocess.run(self._ssh("-O", "exit"), capture_output=True, check=False)

    def _await_boot(self, other_than: str) -> None:
        deadline = time.monotonic() + BOOT_TIMEOUT
        while self.attempt("cat /proc/sys/kernel/random/boot_id").stdout.strip() in ("", other_than):
            self._hang_up()
            if not self.qemu or self.qemu.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"the guest does not boot; see {self.console}")
            time.sleep(3)
        self.attempt("systemctl is-system-running --wait")
