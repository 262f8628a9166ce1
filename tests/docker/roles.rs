//! Task roles, with boto3 and the `aws` command in containers and moto in the place of STS. The agent adds a link-local
//! address to its host, so these tests have a host of their own.

use std::path::Path;

use crate::kit::lan::Lan;
use crate::kit::web::{borrowing_python, program};
use crate::kit::*;

tests![a_container_gets_its_own_role_through_a_restart_of_the_agent];

const CONFIG: &str = "[roles]\nsource = \"sts\"\nallow = [\"arn:aws:iam::123456789012:role/app-*\"]\n";

/// moto listens on each of the host's addresses, which are loopback, the bridges' and this one.
const STS: &str = "http://169.254.170.2:5000";

/// Prints who boto3 is to STS, and the secrets that it has been given.
const WHO_AM_I: &str = "import boto3; session = boto3.Session(); given = session.get_credentials(); \
    print(session.client('sts').get_caller_identity()['Arn'], given.secret_key, given.token) \
    if given else print('nobody')";

fn service(role: Option<&str>) -> Value {
    let mut task = borrowing_python(|_| IDLE.to_owned(), &[]);
    let variables =
        [("AWS_ENDPOINT_URL", STS), ("AWS_DEFAULT_REGION", "us-east-1"), ("AWS_EC2_METADATA_DISABLED", "true")];
    task["containerDefinitions"][0]["environment"] =
        json!(variables.map(|(name, value)| json!({"name": name, "value": value})));
    let role = role.map(|name| format!("arn:aws:iam::123456789012:role/{name}"));
    json!({"task": task.with(json!({"taskRoleArn": role})), "rollout": {"settle": 0}})
}

fn a_container_gets_its_own_role_through_a_restart_of_the_agent() {
    let mut lan = Lan::start(1);
    let moto = lan.spawn(0, &[servers::MOTO, "-H", "0.0.0.0", "-p", "5000"]);
    until("moto listens", || moto.stderr().contains("Running on"));
    let host = &mut lan.hosts[0];
    let variables = [
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:5000"),
        ("AWS_ACCESS_KEY_ID", "agent"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
    ];
    host.environment.extend(variables.map(|(name, value)| (name, value.to_owned())));
    host.write("config.toml", CONFIG);
    host.start();

    let mut mailer = service(Some("app-mailer"));
    mailer["task"]["networkMode"] = json!("awsvpc");
    let stack = json!({"services": {"web": service(Some("app-web")), "mailer": mailer, "plain": service(None)}});
    host.apply(&stack);
    let bin = program("aws").parent().map(Path::to_owned).unwrap();
    let (python, aws) = (bin.join("python3"), bin.join("aws"));
    let who = |host: &Host, name| host.ok(&["exec", name, python.to_str().unwrap(), "-c", WHO_AM_I]).stdout;
    let web = who(host, "web");
    assert!(web.contains(":assumed-role/app-web/"), "{web}");
    assert_eq!(who(host, "plain").trim(), "nobody");
    let mailer = host.ok(&["exec", "mailer", aws.to_str().unwrap(), "sts", "get-caller-identity"]).json();
    assert!(text(&mailer["Arn"]).contains(":assumed-role/app-mailer/"), "{mailer}");

    // A container with no token of its own gets nothing from the endpoint.
    let url = host.ok(&["exec", "web", "sh", "-c", "echo $AWS_CONTAINER_CREDENTIALS_FULL_URI"]).stdout;
    let script = format!("AWS_CONTAINER_CREDENTIALS_FULL_URI={} exec {aws:?} sts get-caller-identity", url.trim());
    let refused = host.call(&["exec", "plain", "sh", "-c", &script]);
    assert!(refused.code != Some(0) && refused.stderr.contains("403"), "{refused:?}");

    let admin = json!({"services": {"admin": service(Some("admin"))}});
    host.try_apply(&admin, &[]).exits(2).says("roles.allow");

    let id = host.row("web")["id"].take();
    host.start();
    until("the endpoint is back", || {
        host.call(&["exec", "web", python.to_str().unwrap(), "-c", WHO_AM_I]).code == Some(0)
    });
    let again = who(host, "web");
    assert!(again.contains(":assumed-role/app-web/") && host.row("web")["id"] == id, "{again}");
    let output = host.all_output();
    for secret in [&web, &again].into_iter().flat_map(|printed| printed.split_whitespace().skip(1)) {
        assert!(!output.contains(secret));
    }
}
