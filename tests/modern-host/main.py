"""Builds the packages and the guests' disks, and runs the tests on each version of Docker."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from kit import GuestTest, Setup

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
WORK = REPOSITORY / "target/modern-host"
DEBIAN_RELEASES = {"26": "trixie", "28": "forky"}
RELEASED_COMMIT = "c458fb3"


def build_package(source: Path, target: Path) -> Path:
    environment = {**os.environ, "CARGO_TARGET_DIR": str(target)}
    return Path(subprocess.check_output([source / "packaging/build-deb"], env=environment, text=True).strip())


def released_package() -> Path | None:
    """It is built once. A clone without that commit has none."""
    kept = WORK / f"{RELEASED_COMMIT}.deb"
    if not kept.exists():
        archive = subprocess.run(
            ["git", "-C", REPOSITORY, "archive", RELEASED_COMMIT], capture_output=True, check=False
        )
        if archive.returncode != 0:
            return None
        with tempfile.TemporaryDirectory(dir=WORK) as source:
            subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
            build_package(Path(source), Path(source) / "target").rename(kept)
    return kept


def passes(setup: Setup, patterns: list[str]) -> bool:
    GuestTest.setup = setup
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in patterns] or None
    try:
        result = unittest.TextTestRunner(verbosity=2).run(loader.discover(str(HERE)))
    finally:
        if GuestTest.idle_guest:
            GuestTest.idle_guest.discard()
        GuestTest.idle_guest = None
    if not result.wasSuccessful():
        print(f"The guest's console, and its state after each failure, are in {setup.disk}.", file=sys.stderr)
    return result.wasSuccessful() and result.testsRun > 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/modern-host/run", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the tests with one of these in their names")
    parser.add_argument("--docker", choices=DEBIAN_RELEASES, help="only this version")
    parser.add_argument("--package", type=Path, help="a .deb that is built already")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    WORK.mkdir(parents=True, exist_ok=True)
    package = arguments.package or build_package(REPOSITORY, REPOSITORY / "target")
    released, has_passed = released_package(), True
    for version in [arguments.docker] if arguments.docker else DEBIAN_RELEASES:
        disk = WORK / DEBIAN_RELEASES[version]
        if not (disk / "base.img").exists():
            subprocess.run([HERE / "build-disk", DEBIAN_RELEASES[version], disk], check=True)
        print(f"On Docker {version}:", file=sys.stderr)
        has_passed &= passes(Setup(disk, version, package, released), arguments.patterns)
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
