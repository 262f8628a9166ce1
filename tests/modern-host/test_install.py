"""The first steps of the manual, on the package."""

from kit import GuestTest

QUICKSTART = "/etc/longshore/stacks/quickstart"


class Install(GuestTest):
    def test_doctor_init_and_reload(self) -> None:
        warnings = [check for check, finding in self.doctor().items() if finding["level"] in ("warning", "error")]
        self.assertEqual(warnings, ["live-restore", "gpus"])
        self.assertIn("`longshore reload`", self.guest.run(f"longshore init {QUICKSTART}"))
        self.guest.run("longshore reload")
        self.assertEqual([row["ready"] for row in self.ask("ps")], [True, True])
        self.guest.run(f"rm -r {QUICKSTART}")
        self.clear()
