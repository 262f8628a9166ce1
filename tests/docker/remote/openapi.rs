//! schemathesis sends what the OpenAPI document allows, and what it forbids, to a real agent.

use std::process::Command;

use super::*;
use crate::kit::process::Process;

tests![the_agent_answers_as_its_document_says];

/// With these, a request that happens to be valid can fetch no image and open no port.
const HARMLESS: &str = "[images]\npull = \"never\"\n[capabilities]\ningress = \"off\"\ncni = \"off\"\n";

fn the_agent_answers_as_its_document_says() {
    let (host, port) = listening_on("127.0.0.1", HARMLESS);
    let settled = json!({"rollout": {"settle": "0s"}});
    let report = runs(sh("main", "exit 0")).with(json!({"schedule": "0 3 1 1 *"}));
    for script in ["echo one", "echo two"] {
        let web = runs(sh("main", &format!("{script}; {IDLE}"))).with(settled.clone());
        let logs = idle().with(settled.clone());
        host.apply(&json!({"daemons": {"logs": logs}, "services": {"web": web}, "jobs": {"report": report}}));
    }
    let token = create_token(&host, &["schemathesis-itself"]);
    // The routes that read go first, while there is something to read.
    for methods in [["--include-method", "GET"], ["--exclude-method", "GET"]] {
        let mut command = Command::new("schemathesis");
        command.args(["--config-file", &format!("{FOLDER}/schemathesis.toml"), "run"]).args(methods);
        command.arg(format!("http://127.0.0.1:{port}/api/v1/openapi.json")).env("TOKEN", &token).env("NO_PROXY", "*");
        Process::spawn(command.current_dir(host.path(""))).finish_within(LONG_TIMEOUT).exits(0);
    }
    assert!(!host.log().contains("panicked"), "{}", host.log());
}
