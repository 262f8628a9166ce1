//! The Debian package, unpacked rather than installed.

use std::fs;
use std::process::Command;

use crate::kit::process::Process;
use crate::kit::*;

tests![the_package_has_sound_units_and_runs_the_quick_start];

fn the_package_has_sound_units_and_runs_the_quick_start() {
    let host = Host::new();
    let run = |words: &[&str]| {
        Process::spawn(Command::new(words[0]).args(&words[1..]).current_dir(host.path(""))).finish().exits(0)
    };
    let deb = run(&[concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build-deb"), env!("CARGO_BIN_EXE_longshore"), "."])
        .stdout;
    run(&["dpkg-deb", "--extract", deb.trim(), "root"]);
    assert!(run(&["dpkg-deb", "--field", deb.trim(), "Depends"]).stdout.contains("libc6"));
    assert!(run(&["zcat", "root/usr/share/man/man1/longshore-reload.1.gz"]).stdout.contains("prune"));
    assert!(host.read("root/usr/share/bash-completion/completions/longshore").contains("doctor"));

    let (executable, units) =
        (host.path("root/usr/bin/longshore").display().to_string(), ["longshore.service", "longshore-drain.service"]);
    for unit in units {
        host.write(
            unit,
            host.read(&format!("root/lib/systemd/system/{unit}")).replace("/usr/bin/longshore", &executable),
        );
    }
    let said =
        run(&["systemd-analyze", "verify", "--man=no", "./longshore.service", "./longshore-drain.service"]).stderr;
    assert!(!said.contains("longshore"), "{said}");

    run(&[&executable, "init", "stack"]);
    let logs = host.shared("").display().to_string();
    for file in ["stack/logs.json", "stack/web.json"] {
        host.write(file, host.read(file).replace("/run/longshore-quickstart", &logs));
    }
    let agent = ["agent", "--state-dir", "state", "--config", "root/etc/longshore/config.toml"];
    let _agent =
        Process::spawn(Command::new(&executable).args(agent).current_dir(fs::canonicalize(host.path("")).unwrap()));
    until("it answers", || host.call(&["status"]).code == Some(0));
    run(&[&executable, "apply", "--state-dir", "state", "stack"]);
    assert_eq!(host.running().len(), 2);
}
