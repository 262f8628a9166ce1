//! `run` under a throwaway agent.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::kit::docker::labelled;
use crate::kit::process::Process;
use crate::kit::*;

tests![
    without_an_agent_run_just_works_and_leaves_nothing,
    where_an_agent_was_set_up_run_needs_it_or_the_flag,
    the_next_run_clears_up_after_one_that_was_killed,
];

/// The state directories of the throwaway agents.
fn dirs(host: &Host) -> Vec<PathBuf> {
    let all = fs::read_dir(host.path("")).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.to_string_lossy().contains("longshore-standalone-")).collect()
}

/// A task with one of everything that an agent makes, which exits with 7 when it is told to.
fn begin(host: &Host) -> (Process, String) {
    host.write("state/secrets/key", "value");
    let fields = json!({"secretFiles": [{"name": "key", "valueFrom": "key"}], "mountPoints": [{"sourceVolume": "own", "containerPath": "/own"}]});
    let main =
        sh("main", "trap 'exit 0' TERM; cat /run/secrets/key; echo; until [ -e /own/go ]; do sleep 0.1; done; exit 7")
            .with(fields);
    let job = task([main]).with(json!({"networkMode": "awsvpc", "cpu": "64 vCPU", "volumes": [{"name": "own"}]}));
    let before = dirs(host);
    let run = host.spawn_run("job", &job, &[]);
    until("it runs", || run.stdout() == "value\n");
    let dir = dirs(host).into_iter().find(|dir| !before.contains(dir)).unwrap();
    let id = fs::read_to_string(dir.join("host-id")).unwrap().trim().to_owned();
    assert_eq!(leftovers(&id), [2, 1, 1, 1, 1]);
    (run, id)
}

/// Counts the containers, networks, volumes, images and folders of secret files that belong to this host id.
fn leftovers(id: &str) -> [usize; 5] {
    let count = |list: &[&str]| labelled(list, &format!("longshore.host={id}")).len();
    let files = PathBuf::from(format!("/dev/shm/longshore-{id}")).exists().into();
    [count(&["ps", "--all"]), count(&["network", "ls"]), count(&["volume", "ls"]), count(&["images"]), files]
}

fn without_an_agent_run_just_works_and_leaves_nothing() {
    let mut host = Host::new();
    // The tests themselves may run under `nohup`.
    host.launcher = ["env", "--default-signal=HUP"].map(String::from).into();
    let (run, id) = begin(&host);
    let main = labelled(&["ps", "--filter", "label=longshore.container=main"], &format!("longshore.host={id}"));
    docker(&["exec", "--detach", &main[0], "mkdir", "/own/go"]);
    run.finish().exits(7);
    assert_eq!((leftovers(&id), dirs(&host).len()), ([0; 5], 0));

    for signal in [Signal::INT, Signal::HUP] {
        let (run, id) = begin(&host);
        run.signal(signal);
        run.finish().exits(125).says("stopped by request");
        assert_eq!((leftovers(&id), dirs(&host).len()), ([0; 5], 0));
    }
    assert!(!host.path("state/store.redb").exists());
}

fn where_an_agent_was_set_up_run_needs_it_or_the_flag() {
    let (mut host, job) = (Host::started(), task([sh("main", "echo hello")]));
    assert_eq!(host.spawn_run("job", &job, &["--standalone"]).finish().exits(0).stdout, "hello\n");
    assert_eq!(host.rows("job").len(), 0);
    host.kill();
    host.run("job", &job).exits(125).says("no agent is running").says("--standalone");
}

fn the_next_run_clears_up_after_one_that_was_killed() {
    let host = Host::new();
    let ((killed, killed_id), (living, living_id)) = (begin(&host), begin(&host));
    drop(killed);
    host.run("next", &task([sh("main", "")])).exits(0);
    assert_eq!((leftovers(&killed_id), leftovers(&living_id), dirs(&host).len()), ([0; 5], [2, 1, 1, 1, 1], 1));
    living.signal(Signal::TERM);
    living.finish().exits(125);
}
