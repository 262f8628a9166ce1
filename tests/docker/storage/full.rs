//! The state directory on a small file system that fills up. Mounting one takes root.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::kit::*;

tests![
    a_refused_request_frees_the_space_that_it_took,
    on_a_full_disk_new_work_is_refused_and_the_rest_goes_on,
    without_any_store_a_drain_still_keeps_its_order
];

struct Tmpfs(PathBuf);

impl Tmpfs {
    fn mount(path: PathBuf) -> Tmpfs {
        fs::create_dir(&path).unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"])
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        Tmpfs(path)
    }

    fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        while filler.write_all(&[0; 4096]).is_ok() {}
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn stack() -> Value {
    json!({"daemons": {"logs": idle()}, "services": {"web": runs(sh("main", SLOW_TO_STOP))}})
}

fn on_a_full_disk_new_work_is_refused_and_the_rest_goes_on() {
    let mut host = Host::new();
    let disk = Tmpfs::mount(host.path("state"));
    host.start();
    host.apply(&stack());
    disk.fill();
    host.run("job", &task([sh("main", "")])).exits(125).says("No space left");
    host.try_apply(&json!({"services": {"more": idle()}}), &[]).exits(1).says("No space left");
    assert!(host.ok(&["why"]).stdout.contains("the store is in trouble"));
    assert!(host.ok(&["status"]).stdout.contains("degraded") && host.running().len() == 2);

    docker(&["kill", &runtime_id(&host.row("logs"))]);
    host.row_when("logs", |row| row["ready"] == true && row["restarts"] == 1);
    disk.fill();
    host.ok(&["drain"]);
    assert!(host.events.times(1, "die", "web")[0] < host.events.times(2, "kill", "logs")[1]);
    host.start();
    until("the drain is seen to have lasted", || host.status()["drain"]["state"] == "drained");

    disk.free();
    until("the status is clear", || host.status()["storeError"].is_null());
    host.ok(&["resume"]);
    host.run("job", &task([sh("main", "")])).exits(0);
    assert!(host.rows("more").is_empty() && host.rows("job").len() == 1);
}

fn a_refused_request_frees_the_space_that_it_took() {
    let mut host = Host::new();
    let _disk = Tmpfs::mount(host.path("state"));
    host.write("state/filler", "0".repeat(1 << 20));
    host.start();
    let variables: Value = (0..30).map(|n| json!({"name": format!("V{n}"), "value": "x".repeat(60_000)})).collect();
    let big = json!({"services": {"big": runs(sh("main", IDLE).with(json!({"environment": variables})))}});
    for (name, restarts) in [("small", false), ("other", true)] {
        host.try_apply(&big, &[]).exits(1).says("No space left");
        if restarts {
            host.start();
        }
        host.apply_detached(&json!({"services": {name: idle()}}));
        host.ready(name);
    }
    assert!(host.rows("big").is_empty() && host.status()["storeError"].is_null());
}

fn without_any_store_a_drain_still_keeps_its_order() {
    let mut host = Host::started();
    host.apply(&stack());
    host.limit_file_size(Some(1024));
    host.call(&["drain"]).exits(1).says("not durable");
    host.events.assert_order(&["die web", "kill logs"]);
    assert!(host.running().is_empty());

    host.limit_file_size(None);
    until("the drain is stored after all", || host.status()["durable"] == true);
    host.start();
    until("the drain is seen to have lasted", || host.status()["drain"]["state"] == "drained");
}
