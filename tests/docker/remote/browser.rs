//! The dashboard in headless Chromium. `browser.py` has the steps, and `LONGSHORE_SCREENSHOTS` names a folder in which
//! it keeps a picture of each.

use std::process::Command;

use super::*;
use crate::kit::process::Process;
use crate::kit::sshd::Sshd;

tests![a_good_deploy_a_bad_one_and_a_drain, text_stays_text_and_other_sites_stay_out, a_thousand_tasks];

/// Serves the dashboard as this machine's user would, and runs a function of the script against it.
pub fn browse(machine: &Host, scenario: &str, arguments: &[&str]) {
    let ui = machine.spawn(&["ui", "--no-open"]);
    let link = eventually("the link is printed", || ui.stdout().strip_suffix('\n').map(str::to_owned));
    let mut script = Command::new("python3");
    script.args([&format!("{FOLDER}/browser.py"), scenario, &link]).args(arguments).current_dir(machine.path(""));
    script.env("LONGSHORE", env!("CARGO_BIN_EXE_longshore")).env("LONGSHORE_STATE_DIR", machine.path("state"));
    Process::spawn(
        script.env("TMPDIR", machine.path("")).env("PYTHONDONTWRITEBYTECODE", "1").envs(&machine.environment),
    )
    .finish_within(LONG_TIMEOUT)
    .exits(0);
}

fn a_good_deploy_a_bad_one_and_a_drain() {
    let (host, sshd, port) = (Host::started(), Sshd::start(), http::free_port().to_string());
    let laptop = sshd.laptop_for(&host);
    host.copy_example("shop", "/var/tmp/longshore-shop");
    for file in ["logs.json", "db.json", "migrate.json", "web.json"] {
        laptop.write(&format!("shop/{file}"), host.read(file));
    }
    laptop.write("shop/longshore.yaml", host.read("longshore.yaml").replace("8480", &port));
    browse(&laptop, "deploys", &[&port]);
}

fn text_stays_text_and_other_sites_stay_out() {
    let (host, port) = listening_on(NOT_KNOWN_AS_LOOPBACK, "");
    let markup = r#"<img src=x onerror=alert(1)><script>alert(2)</script>"#;
    let script = format!(r"echo '{markup}'; printf '\033[31mred\033[0m \342\200\256txet\n'; seq 5000; {IDLE}");
    let web = |value: &str| {
        let labels = json!({markup: value.len().to_string()});
        runs(
            sh("main", &script).with(json!({"environment": [{"name": "KEY", "value": value}], "dockerLabels": labels})),
        )
    };
    let failing = runs(sh("main", &format!("echo '{markup}'; exit 1")));
    host.apply(&json!({"services": {"web": web("c4nary")}}));
    host.apply(&json!({"services": {"web": web("c4nary-too")}}));
    host.apply_detached(&json!({"name": "other", "jobs": {"failing": failing}}));
    browse(
        &host,
        "safety",
        &[markup, &format!("https://127.0.0.1:{port}/"), &create_token(&host, &["viewer", "--read-only"])],
    );
}

/// The tasks wait for a job that never ends, so they need no containers.
fn a_thousand_tasks() {
    let host = Host::started();
    host.apply_detached(
        &json!({"jobs": {"gate": idle()}, "services": {"web": idle().with(json!({"count": 1000, "needs": ["gate"]}))}}),
    );
    browse(&host, "large", &[]);
}
