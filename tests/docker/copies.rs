//! A state directory that is copied, moved or restored.

use std::fs;

use crate::kit::*;

tests![a_copy_touches_nothing_and_a_move_is_taken_up];

fn a_copy_touches_nothing_and_a_move_is_taken_up() {
    let mut host = Host::started();
    host.apply(&json!({"services": {"web": idle().with(json!({"count": 2, "rollout": {"settle": 0}}))}}));
    let running = host.running();
    fs::create_dir(host.path("copy")).unwrap();
    // A commit may be under way, and a torn copy would be refused for another reason.
    host.kill();
    for file in ["store.redb", "host-id", "location"] {
        fs::copy(host.path("state").join(file), host.path("copy").join(file)).unwrap();
    }
    let (stored, start_copy) = (fs::read(host.path("copy/store.redb")).unwrap(), ["agent", "--state-dir", "copy"]);
    host.call(&start_copy).exits(78).says("is a copy of the state directory");
    host.start();
    fs::remove_file(host.path("copy/location")).unwrap();
    host.call(&start_copy).exits(78).says("is a copy of the state directory");
    host.write("copy/location", "/nowhere");
    host.call(&start_copy).exits(78).says("another agent runs on a copy");
    assert!(fs::read(host.path("copy/store.redb")).unwrap() == stored);

    host.kill();
    fs::rename(host.path("state"), host.path("moved")).unwrap();
    let moved = host.spawn(&["agent", "--state-dir", "moved"]);
    until("it has taken the tasks up", || host.call(&["wait", "web", "--state-dir", "moved"]).code == Some(0));
    drop(moved);
    fs::rename(host.path("moved"), host.path("state")).unwrap();
    assert_eq!(host.running(), running);
}
