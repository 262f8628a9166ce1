//! Releases on real Docker: what a rollback brings back, and how two copies of a stack find their own services.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::kit::docker::try_docker;
use crate::kit::*;

tests![
    a_task_gets_the_stored_copies_of_its_files_with_their_owner_and_mode,
    a_moved_tag_changes_nothing_until_an_apply_and_a_rollback_undoes_that,
    each_copy_of_a_stack_finds_its_own_services_and_never_the_others,
];

/// An image under one name that a test builds again and again. Every build is removed with it.
pub struct Tag {
    pub name: String,
    ids: Vec<String>,
}

impl Tag {
    pub fn new() -> Tag {
        Tag { name: format!("127.0.0.1:1/longshore-test:{:016x}", fastrand::u64(..)), ids: Vec::new() }
    }

    /// Moves the name to a new image that has `VERSION` in its environment, and gives that image's id.
    pub fn build(&mut self, version: &str) -> String {
        let draft = image::import(&format!("ENV VERSION={version}"));
        docker(&["tag", &draft, &self.name]);
        docker(&["rmi", &draft]);
        self.ids.push(docker(&["image", "inspect", "--format", "{{.Id}}", &self.name]));
        self.ids[self.ids.len() - 1].clone()
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        self.ids.iter().for_each(|id| drop(try_docker(&["rmi", "--force", id])));
    }
}

fn quickly(service: Value) -> Value {
    service.with(json!({"rollout": {"settle": "200ms"}}))
}

fn in_task(host: &Host, target: &str, script: &str) -> String {
    host.ok(&["exec", target, "sh", "-c", script]).stdout.trim().to_owned()
}

fn a_task_gets_the_stored_copies_of_its_files_with_their_owner_and_mode() {
    let mut host = Host::started();
    let mount = |name: &str, read_only| json!({"sourceVolume": name, "containerPath": format!("/{name}"), "readOnly": read_only});
    let names = ["conf", "large", "written"];
    let main = sh("main", IDLE).with(json!({
        "environmentFiles": [{"value": "app.env"}],
        "mountPoints": names.map(|name| mount(name, name != "written")),
    }));
    let volumes = names.map(|name| json!({"name": name, "host": {"sourcePath": name}}));
    let service = quickly(json!({"task": task([main]).with(json!({"volumes": volumes}))}));
    let write = |host: &Host, version: &str| {
        host.write("src/longshore.json", json!({"name": "shop", "services": {"web": service}}));
        host.write("src/conf", format!("conf-c4nary-{version}"));
        host.write("src/app.env", format!("MODE=env-c4nary-{version}\n"));
        fs::set_permissions(host.path("src/conf"), fs::Permissions::from_mode(0o640)).unwrap();
    };
    write(&host, "1");
    host.write("src/large", "x".repeat((4 << 20) + 1));
    host.write("src/written", "");
    let owner =
        if rustix::process::geteuid().is_root() { 1234 } else { fs::metadata(host.path("src/conf")).unwrap().uid() };
    std::os::unix::fs::chown(host.path("src/conf"), Some(owner), None).unwrap();
    host.ok(&["apply", "src", "--dry-run"]);
    assert!(!host.path("state/files").exists());
    host.ok(&["apply", "src"]).says("large live, as it is over 4 MiB");
    let seen = |host: &Host| in_task(host, "web", "echo $(cat /conf) $MODE");

    write(&host, "2");
    assert_eq!(seen(&host), "conf-c4nary-1 env-c4nary-1");
    let listed = in_task(&host, "web", "ls -ln /conf");
    assert!(listed.starts_with("-rw-r-----") && listed.contains(&format!(" {owner} ")), "{listed}");
    host.ok(&["apply", "src"]);
    assert_eq!(seen(&host), "conf-c4nary-2 env-c4nary-2");
    fs::set_permissions(host.path("src/conf"), fs::Permissions::from_mode(0o644)).unwrap();
    assert!(host.ok(&["apply", "src", "--dry-run"]).stdout.contains(r#"conf.source.mode: "0640" -> "0644""#));

    for file in ["longshore.json", "conf", "app.env"] {
        fs::remove_file(host.path("src").join(file)).unwrap();
    }
    host.ok(&["rollback", "shop"]).says("large").says("written, which a rollback does not restore");
    host.power_off();
    host.start();
    host.ok(&["wait", "web"]);
    assert_eq!(seen(&host), "conf-c4nary-1 env-c4nary-1");
    let shown = host.all_output() + &host.ok(&["history", "shop", "--diff", "3", "--show-values"]).stdout;
    assert!(!shown.contains("c4nary") && shown.contains("rollback to 1"));

    let copies = host.path("state/files");
    assert_eq!((fs::metadata(&copies).unwrap().mode() & 0o777, fs::read_dir(&copies).unwrap().count()), (0o700, 4));
    host.ok(&["remove", "shop"]);
    host.start();
    until("the copies are removed", || fs::read_dir(&copies).unwrap().count() == 0);
}

fn a_moved_tag_changes_nothing_until_an_apply_and_a_rollback_undoes_that() {
    let mut tag = Tag::new();
    let host = Host::started();
    let stack = json!({"services": {"web": quickly(runs(sh("main", IDLE).with(json!({"image": tag.name}))))}});
    let images = || host.running().iter().map(|id| text(&docker::inspect(id)["Image"]).to_owned()).collect::<Vec<_>>();
    let first = tag.build("1");
    host.apply(&stack);
    assert_eq!(docker::inspect(&host.running()[0])["Config"]["Image"], tag.name);

    let second = tag.build("2");
    host.ok(&["scale", "web=2"]);
    assert_eq!(images(), [&*first; 2]);
    assert!(host.apply(&stack).says("main.imageId").stdout.contains("service web changed"));
    assert_eq!((images(), host.ready("web")["release"].clone()), (vec![second.clone()], json!(3)));
    host.ok(&["rollback", "test"]);
    assert_eq!(images(), [&*first; 2]);
    assert!(host.ok(&["describe", "web"]).stdout.contains(&first[7..19]));
    assert!(host.ok(&["history", "test"]).stdout.contains("web to count 2"));

    host.try_apply(&stack, &["--pull"]).exits(1).says("cannot pull image").says("nothing was deployed");
    docker(&["rmi", "--force", &second]);
    host.call(&["rollback", "test", "--to", "3"]).exits(2).says("has gone from this host and came from no registry");
    assert_eq!(
        (images(), host.ok(&["history", "test", "--json"]).json().as_array().unwrap().len()),
        (vec![first; 2], 4)
    );
}

fn each_copy_of_a_stack_finds_its_own_services_and_never_the_others() {
    let host = Host::started();
    let services = json!({"db": quickly(idle()).with(json!({"aliases": ["postgres"]})), "web": quickly(idle())});
    let stack = json!({"name": "shop", "daemons": {"logs": quickly(idle())}, "services": services});
    host.apply(&stack);
    assert!(host.try_apply(&stack, &["--name", "staging"]).exits(0).stdout.contains("daemon logs is shared"));
    host.apply(&json!({"name": "blog", "services": {"reader": quickly(idle())}}));
    let address = |target| text(&host.ok(&["ps", target, "--json"]).json()[0]["containers"][0]["address"]).to_owned();
    let (original, copy) = (address("shop/db"), address("staging/db"));
    let look_up = |name: &str| format!("getent ahostsv4 {name} | while read -r address _; do echo $address; done");
    let found = |from: &str, name: &str| {
        let addresses = in_task(&host, from, &look_up(name));
        addresses.lines().collect::<std::collections::BTreeSet<_>>().into_iter().collect::<String>()
    };
    for name in ["db", "postgres", "main.db"] {
        let answers = ["shop/web", "staging/web", "reader"].map(|from| found(from, name));
        assert_eq!(answers, [&*original, &*copy, &*original], "{name}");
    }
    assert_eq!(
        [found("shop/web", "db.staging.internal"), found("staging/web", "db.shop.internal")],
        [&*copy, &*original]
    );
    assert_eq!(found("staging/web", "logs"), address("logs"));
    let one_off = host.spawn_run("look", &task([sh("main", &look_up("db"))]), &["--stack", "staging"]).finish();
    assert!(one_off.exits(0).stdout.starts_with(&copy));

    host.call(&["stop", "db"]).exits(2).says("staging/db").says("shop/db");
    host.ok(&["stop", "staging/db"]);
    assert_eq!(
        in_task(&host, "staging/web", &format!("export RES_OPTIONS='timeout:1 attempts:1'; {}", look_up("db"))),
        ""
    );
}
