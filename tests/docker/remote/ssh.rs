//! `--host ssh://`, against a real sshd.

use super::*;
use crate::kit::sshd::Sshd;

tests![
    every_command_works_through_ssh,
    a_compose_project_and_a_reload,
    an_image_for_another_architecture_is_refused,
    a_shutdown_keeps_to_the_budget_of_the_host,
    a_failure_says_which_side_it_is_on,
];

fn every_command_works_through_ssh() {
    let (mut host, sshd) = (Host::started(), Sshd::start());
    let mut laptop = sshd.laptop_for(&host);
    laptop.apply(&json!({"name": "first", "services": {"first": idle().with(json!({"rollout": {"settle": "0s"}}))}}));
    assert_eq!(sshd.logins(), 1, "a command logs in once");
    laptop.ok(&["remove", "first"]);

    // A terminal sends Ctrl-C to ssh too, and the task must still be stopped and its last words shown.
    laptop.write("job.json", task([sh("main", "trap 'echo bye; exit 0' TERM; echo hello; sleep 1000 & wait")]));
    let terminal = Terminal::running(&laptop, "run job.json");
    terminal.shows("hello");
    terminal.tmux(&["send-keys", "C-c"]);
    assert!(terminal.shows("ended with 125").contains("bye"));
    drop(terminal);

    works_from_afar(&mut host, &mut laptop, "developer");
}

fn a_compose_project_and_a_reload() {
    let host = Host::new();
    fs::create_dir(host.path("stacks")).unwrap();
    let (host, sshd) = (host.configured("[stacks]\ndir = \"stacks\"\n"), Sshd::start());
    let laptop = sshd.laptop_for(&host);
    let project = |data: &str| {
        let volumes = ["./conf:/conf:ro", "${PWD}/motd:/motd:ro", data];
        let command = ["sh", "-c", &IDLE.replace('$', "$$")];
        let app = json!({"image": image::name(), "command": command, "volumes": volumes, "secrets": ["key"]});
        let name = format!("p{}", host.read("state/host-id").trim());
        json!({"name": name, "services": {"app": app}, "secrets": {"key": {"file": "key.txt"}}})
    };
    for (file, content) in [("shop/conf/a", "a"), ("shop/motd", "b"), ("shop/key.txt", "c")] {
        laptop.write(file, content);
    }
    laptop.write("shop/compose.yaml", project("./data:/data"));
    laptop.call(&["apply", "shop"]).exits(2).says("shop/data is on this machine");
    laptop.write("shop/compose.yaml", project(&format!("{}:/data", host.shared("").display())));
    laptop.ok(&["apply", "shop"]);
    fs::remove_dir_all(laptop.path("shop")).unwrap();
    laptop.ok(&["exec", "app", "--", "sh", "-c", "cat /conf/a /motd /run/secrets/key >/data/seen"]);
    assert_eq!(host.read("shared/seen"), "abc");

    host.write("stacks/base.json", json!({"daemons": {"logs": idle()}}));
    assert!(laptop.ok(&["reload", "--dry-run"]).stdout.contains("daemon logs would be created"));
    assert!(laptop.ok(&["reload"]).stdout.contains("daemon logs created"));
}

fn an_image_for_another_architecture_is_refused() {
    let (host, sshd) = (Host::started(), Sshd::start());
    let (laptop, image) = (sshd.laptop_for(&host), image::Temporary(format!("{}-s390x", image::name())));
    laptop.write("image/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n");
    docker(&["build", "--platform", "linux/s390x", "--tag", &image.0, laptop.path("image").to_str().unwrap()]);
    let web = json!({"task": task([sh("main", IDLE).with(json!({"image": image.0}))])});
    laptop.try_apply(&json!({"services": {"web": web}}), &["--push-images"]).exits(2).says("is for s390x");
    assert!(!laptop.ok(&["ps"]).stdout.contains("web"));
}

fn a_shutdown_keeps_to_the_budget_of_the_host() {
    let (host, sshd) = (Host::new().configured("[shutdown]\nbudget = \"4s\"\n"), Sshd::start());
    let deaf = sh("main", "trap '' TERM; sleep 999").with(json!({"stopTimeout": 60}));
    host.apply(&json!({"services": {"web": runs(deaf)}}));
    sshd.laptop_for(&host).call(&["shutdown"]).exits(4).says("killed at the deadline: web");
}

fn a_failure_says_which_side_it_is_on() {
    let (host, sshd) = (Host::new(), Sshd::start());
    let laptop = sshd.laptop_for(&host);
    laptop.call(&["ps"]).exits(3).says("on box, no agent is running on");
    // The shell on the host must take the path for one word, whatever is in it.
    let odd = host.path("it's $(echo) `odd`");
    laptop.call(&["ps", "--state-dir", odd.to_str().unwrap()]).exits(3).says("it's $(echo) `odd`");
    laptop
        .call(&["ps", "--host", &sshd.address().replace("root", "stranger")])
        .exits(3)
        .says("Permission denied")
        .says("ssh cannot log in to box");
    laptop.run("job", &task([sh("main", "exit 0")])).exits(125).says("no agent is running");
    laptop.call(&["ps", "--host", "root@box"]).exits(2).says("--host: write ssh://USER@HOST");
}
