//! The tools that ECS's users deploy with, each unedited: OpenTofu, Ansible, ecs-deploy and Traefik.

use super::*;
use crate::kit::process::Finished;
use crate::kit::web::{borrowing, curl, program};

tests![
    opentofu_applies_plans_no_change_deploys_tags_and_destroys,
    opentofu_fails_for_a_release_that_was_rolled_back,
    an_ansible_play_changes_nothing_the_second_time,
    ecs_deploy_is_green_for_a_good_release_and_red_for_a_bad_one,
    traefik_serves_a_service_from_a_stack_and_one_from_the_api,
];

impl Ecs {
    #[track_caller]
    fn run(&self, program: &str, args: &[&str]) -> Finished {
        Process::spawn(self.client(program).args(args)).finish_within(LONG_TIMEOUT)
    }

    /// Starts an agent, and prepares a folder for OpenTofu. The provider is installed beside OpenTofu itself.
    fn for_tofu() -> Ecs {
        let ecs = Ecs::with("cluster = \"prod\"\n[ingress.target_groups.web]\n");
        ecs.host.write("main.tf", include_str!("main.tf"));
        let plugins = program("tofu").with_file_name("../plugins");
        ecs.run("tofu", &["init", &format!("-plugin-dir={}", plugins.display())]).exits(0);
        ecs
    }

    #[track_caller]
    fn tofu(&self, command: &str, variables: Value) -> Finished {
        let defaults =
            json!({"image": "longshore/builtin", "team": "shop", "program": std::env::current_exe().unwrap()});
        self.host.write("terraform.tfvars.json", defaults.with(variables));
        let flag = if command == "plan" { "-detailed-exitcode" } else { "-auto-approve" };
        self.run("tofu", &[command, flag, "-no-color", "-input=false"])
    }
}

fn opentofu_applies_plans_no_change_deploys_tags_and_destroys() {
    let ecs = Ecs::for_tofu();
    let host = &ecs.host;
    ecs.tofu("apply", json!({})).exits(0);
    let first = host.row("web");
    assert_eq!(first["ready"], true, "{first}");
    ecs.tofu("plan", json!({})).exits(0);

    // The same image under another name is a new image to OpenTofu and to the agent.
    let id = docker(&["inspect", "--format", "{{.Image}}", &runtime_id(&first)]);
    ecs.tofu("apply", json!({"image": id})).exits(0);
    let second = host.row("web");
    assert!(second["ready"] == true && second["containers"][0]["image"] == id, "{second}");
    assert!(!host.running().contains(&runtime_id(&first)));

    let retagged = json!({"image": id, "team": "books"});
    assert!(ecs.tofu("apply", retagged.clone()).exits(0).stdout.contains("0 added, 3 changed, 0 destroyed"));
    assert_eq!(ecs.aws("describe-services --cluster prod --services web")["services"][0]["tags"][0]["value"], "books");
    assert_eq!(host.row("web")["id"], second["id"]);
    ecs.tofu("plan", retagged.clone()).exits(0);

    ecs.tofu("destroy", retagged).exits(0);
    assert_eq!(host.running(), Vec::<String>::new());
}

fn opentofu_fails_for_a_release_that_was_rolled_back() {
    let ecs = Ecs::for_tofu();
    ecs.tofu("apply", json!({})).exits(0);
    let good = ecs.host.ready("web");
    ecs.tofu("apply", json!({"program": "/bin/false"})).exits(1).says("waiting for ECS Service");
    assert_eq!(ecs.host.ready("web")["id"], good["id"]);
}

fn an_ansible_play_changes_nothing_the_second_time() {
    let ecs = Ecs::with("cluster = \"prod\"");
    ecs.host.write("play.yml", include_str!("play.yml"));
    let play = |flags: &[&str]| {
        let mut command = ecs.client("ansible-playbook");
        command.args(["--inventory", "localhost,", "play.yml"]).args(flags).env("LC_ALL", "C.UTF-8");
        command.env("ANSIBLE_REMOTE_TMP", ecs.host.path("ansible"));
        Process::spawn(&mut command).finish_within(LONG_TIMEOUT).exits(0).stdout
    };
    let first = play(&[]);
    assert!(first.contains("changed=3 "), "{first}");
    let row = ecs.host.ready("web");
    let second = play(&[]);
    assert!(second.contains("changed=0 "), "{second}");
    assert_eq!(ecs.host.row("web")["id"], row["id"]);

    play(&["--tags", "remove"]);
    assert_eq!(ecs.host.rows("job").len(), 1);
    until("the service is gone", || !ecs.host.running().contains(&runtime_id(&row)));
}

fn ecs_deploy_is_green_for_a_good_release_and_red_for_a_bad_one() {
    let ecs = Ecs::started();
    ecs.register("web", task([sh("main", &format!("[ \"$VERSION\" != bad ] || exit 1; {IDLE}"))]));
    ecs.aws("create-service --service-name web --task-definition web --desired-count 1");
    ecs.python("sdk", "wait_for_web");
    let deploy = |version| ecs.run("ecs", &["deploy", "default", "web", "--env", "main", "VERSION", version]);

    assert!(deploy("good").exits(0).stdout.contains("Deployment successful"));
    let good = ecs.host.ready("web");
    assert_eq!(ecs.host.ok(&["exec", "web", "sh", "-c", "echo $VERSION"]).stdout.trim(), "good");

    let bad = deploy("bad").exits(1);
    assert!(!bad.stdout.contains("Deployment successful"), "{bad:?}");
    assert_eq!(ecs.host.ready("web")["id"], good["id"]);
    assert_eq!(ecs.aws("describe-task-definition --task-definition web:2")["taskDefinition"]["status"], "ACTIVE");
}

fn traefik_serves_a_service_from_a_stack_and_one_from_the_api() {
    let (ecs, port) = (Ecs::with(READER), http::free_port());
    let app = |name: &str| {
        let labels = json!({
            "traefik.enable": "true",
            format!("traefik.http.routers.{name}.rule"): format!("Host(`{name}.test`)"),
            format!("traefik.http.services.{name}.loadbalancer.server.port"): slow_app::PORT.to_string(),
        });
        let mut task = ecs.host.slow_app(name).with(json!({"networkMode": "awsvpc"}));
        task["containerDefinitions"][0]["dockerLabels"] = labels;
        task["containerDefinitions"][0]["portMappings"] = json!([{"containerPort": slow_app::PORT}]);
        task
    };
    let flags = [
        &format!("--entryPoints.web.address=127.0.0.1:{port}"),
        "--providers.ecs.clusters=default --providers.ecs.region=us-east-1 --providers.ecs.exposedByDefault=false",
        "--providers.ecs.accessKeyID=reader --providers.ecs.secretAccessKey=dummy-key --providers.ecs.refreshSeconds=1",
        // Traefik would otherwise call its makers.
        "--global.checkNewVersion=false --global.sendAnonymousUsage=false",
    ];
    let (traefik, endpoint) = (program("traefik"), ecs.endpoint());
    let script =
        format!("AWS_ENDPOINT_URL={endpoint} AWS_EC2_METADATA_DISABLED=true exec {traefik:?} {}", flags.join(" "));
    let proxy = borrowing(&script, &[&traefik]).with(json!({"networkMode": "host"}));
    ecs.host.apply(&json!({"services": {"traefik": {"task": proxy}, "blog": {"task": app("blog")}}}));
    ecs.register("shop", app("shop"));
    ecs.aws("create-service --service-name shop --task-definition shop --desired-count 1");
    for name in ["blog", "shop"] {
        until(&format!("Traefik serves {name}"), || curl(&format!("http://{name}.test:{port}/"), &[]).stdout == name);
    }
}
