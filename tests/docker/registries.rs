//! Logins, pull policies and the collection of images, against a real registry with a password.

use std::os::unix::fs::PermissionsExt;

use crate::kit::image::{self, exists};
use crate::kit::servers::{PASSWORD, PrivateRegistry, USER};
use crate::kit::*;

tests![
    a_login_comes_from_the_task_or_from_dockers_config_or_its_helper,
    each_pull_policy_does_what_it_says,
    a_release_keeps_its_image_and_pulls_it_by_its_digest_once_it_has_gone,
    only_pulled_images_that_nobody_needs_are_collected_by_age,
    a_low_disk_makes_unused_images_go_at_once,
    it_is_the_disk_of_the_images_that_counts,
];

fn from(image: &str) -> Value {
    sh("main", "echo $VERSION").with(json!({"image": image}))
}

fn logged_in(registry: &PrivateRegistry, config: &str) -> Host {
    let host = Host::new().configured(config);
    host.write("docker/config.json", registry.config_json());
    host
}

fn a_login_comes_from_the_task_or_from_dockers_config_or_its_helper() {
    let mut registry = PrivateRegistry::start();
    let [own, configured, helped] = ["own", "configured", "helped"].map(|name| registry.push(name, name));
    let mut host = Host::new();
    host.environment.insert("PATH", format!("{}:{}", host.path("bin").display(), std::env::var("PATH").unwrap()));
    host.start();
    host.run("job", &task([from(&own)])).exits(125).says("no basic auth credentials").says("run `docker login`");

    let with_login = task([from(&own).with(json!({"repositoryCredentials": {"credentialsParameter": "login"}}))]);
    host.write("state/secrets/login", json!({"username": USER, "password": "c4nary-wrong"}));
    host.run("job", &with_login).exits(125).says("unauthorized");
    host.write("state/secrets/login", json!({"username": USER, "password": PASSWORD}));
    assert_eq!(host.run("job", &with_login).exits(0).stdout, "own\n");

    host.write("docker/config.json", format!("\u{FEFF}{}", registry.config_json()));
    assert_eq!(host.run("job", &task([from(&configured)])).exits(0).stdout, "configured\n");

    host.write("docker/config.json", json!({"credHelpers": {&registry.address: "test"}}));
    host.run("job", &task([from(&helped)])).exits(125).says("is not on the agent's PATH");
    let answer = json!({"Username": USER, "Secret": PASSWORD});
    host.write(
        "bin/docker-credential-test",
        format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{answer}'\n", registry.address),
    );
    std::fs::set_permissions(host.path("bin/docker-credential-test"), std::fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(host.run("job", &task([from(&helped)])).exits(0).stdout, "helped\n");
    assert!(!host.all_output().contains("c4nary"));
}

fn each_pull_policy_does_what_it_says() {
    let mut registry = PrivateRegistry::start();
    let job = task([from(&registry.push("app", "1"))]);
    let host = logged_in(&registry, "[images]\npull = \"never\"\n");
    let version = |policy| host.spawn_run("job", &job, &["--pull", policy]).finish().exits(0).stdout;
    host.run("job", &job).exits(125).says("the pull policy is never");
    assert_eq!(version("missing"), "1\n");
    registry.push("app", "2");
    assert_eq!([version("missing"), version("always")], ["1\n", "2\n"]);
    registry.stop();
    assert_eq!(version("always"), "2\n");
    assert!(host.log().contains("is used as it is on the host"));
}

fn a_release_keeps_its_image_and_pulls_it_by_its_digest_once_it_has_gone() {
    let mut registry = PrivateRegistry::start();
    let web = runs(sh("main", IDLE).with(json!({"image": registry.push("app", "1")})));
    let stack = json!({"services": {"web": web.with(json!({"rollout": {"settle": "200ms"}}))}});
    let host = logged_in(&registry, "[images]\ncollect_every = \"200ms\"\nkeep_unused = \"0s\"\n");
    let version = || host.ok(&["exec", "web", "sh", "-c", "echo $VERSION"]).stdout;
    host.apply(&stack);
    let first = text(&host.ready("web")["containers"][0]["imageId"]).to_owned();
    registry.push("app", "2");
    assert_eq!((host.apply(&stack).stdout, version()), ("service web unchanged\n".to_owned(), "1\n".to_owned()));
    host.try_apply(&stack, &["--pull"]).exits(0);
    assert_eq!(version(), "2\n");
    registry.push("app", "3");
    host.ok(&["restart", "web", "--pull"]);
    assert_eq!(version(), "3\n");

    // The collector spares the first image although no container has it, and the user then removes it.
    until("its last container has gone", || {
        docker(&["ps", "-aq", "--filter", &format!("ancestor={first}")]).is_empty()
    });
    docker(&["rmi", &first]);
    host.ok(&["rollback", "test", "--to", "1"]);
    assert_eq!(version(), "1\n");
    registry.stop();
    host.ok(&["rollback", "test", "--to", "2"]);
    assert_eq!(version(), "2\n");
}

fn only_pulled_images_that_nobody_needs_are_collected_by_age() {
    let mut registry = PrivateRegistry::start();
    let [spent, applied, kept, theirs] = ["spent", "applied", "kept", "theirs"].map(|name| registry.push(name, name));
    let mut host = logged_in(&registry, "[images]\nmin_free = 0\ncollect_every = \"200ms\"\n");
    docker(&["--config", host.path("docker").to_str().unwrap(), "pull", &theirs]);
    for (family, image) in [("spent", &spent), ("applied", &applied), ("kept", &kept), ("theirs", &theirs)] {
        host.spawn_run(family, &task([from(image)]), &["--pull", "always"]).finish().exits(0);
    }
    host.apply(&json!({"services": {"web": runs(from(&applied)).with(json!({"count": 0}))}}));
    for family in ["theirs", "applied", "spent"] {
        host.ok(&["remove", family]);
    }
    until("it is noted as unused", || host.ok(&["store", "export"]).stdout.contains("\"unused_since\": \""));
    assert!(exists(&spent));

    host.write("config.toml", "[images]\nmin_free = 0\ncollect_every = \"200ms\"\nkeep_unused = \"1s\"\n");
    host.start();
    until("it is collected", || !exists(&spent));
    assert!([&applied, &kept, &theirs, image::name()].into_iter().all(exists));
    host.ok(&["remove", "web"]);
    until("the next is collected", || !exists(&applied));
    assert!(exists(&kept) && exists(&theirs));
}

/// Checks that with these settings under `[images]`, an unused image is collected at once because the disk is low.
fn assert_disk_is_low(settings: &str) {
    let mut registry = PrivateRegistry::start();
    let image = registry.push("app", "1");
    let host = logged_in(&registry, &format!("[images]\ncollect_every = \"200ms\"\n{settings}"));
    host.run("job", &task([from(&image)])).exits(0);
    host.ok(&["remove", "job"]);
    until("it is collected", || !exists(&image) && host.log().contains("the disk is low"));
}

fn a_low_disk_makes_unused_images_go_at_once() {
    assert_disk_is_low("min_free = \"900PiB\"");
}

/// No space is ever free in `/proc`.
fn it_is_the_disk_of_the_images_that_counts() {
    assert_disk_is_low("disk = \"/proc\"\nmin_free = \"1KiB\"");
}
