//! An agent with the ECS API, and the way to run a client of it.

pub mod sdk;
pub mod tools;
pub mod upgrade;

use std::process::Command;

use crate::kit::process::Process;
use crate::kit::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docker/ecs");
const KEYS: &str = "access_key_id = \"deploy\"\nsecret_access_key = \"c4nary-key\"";
const READER: &str = "[ecs.keys.reader]\nsecret_access_key = \"dummy-key\"\nread_only = true\n";

pub struct Ecs {
    pub host: Host,
    port: u16,
}

impl Ecs {
    fn started() -> Ecs {
        Ecs::with("")
    }

    /// `config` follows the keys under `[ecs]`.
    fn with(config: &str) -> Ecs {
        Ecs::on(Host::new(), http::free_port(), config)
    }

    pub fn on(host: Host, port: u16, config: &str) -> Ecs {
        Ecs { host: host.configured(&format!("[ecs]\nlisten = \"127.0.0.1:{port}\"\n{KEYS}\n{config}")), port }
    }

    fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A client that has dummy keys, and the agent as its only endpoint.
    fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.host.path(""));
        command
            .env("HOME", self.host.path(""))
            .env("TMPDIR", self.host.path(""))
            .env("AWS_ENDPOINT_URL", self.endpoint());
        command.envs([
            ("AWS_ACCESS_KEY_ID", "deploy"),
            ("AWS_SECRET_ACCESS_KEY", "c4nary-key"),
            ("AWS_DEFAULT_REGION", "eu-west-3"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("IMAGE", image::name()),
            ("LONGSHORE", env!("CARGO_BIN_EXE_longshore")),
        ]);
        command.env("LONGSHORE_STATE_DIR", self.host.path("state"));
        command
    }

    fn script(&self, name: &str, function: &str) -> Command {
        let mut command = self.client("python3");
        command.args(["-B", &format!("{FOLDER}/{name}.py"), function]);
        command
    }

    #[track_caller]
    pub fn python(&self, name: &str, function: &str) {
        Process::spawn(&mut self.script(name, function)).finish_within(LONG_TIMEOUT).exits(0);
    }

    /// Runs `aws ecs` with the arguments in `line`, which is split at spaces.
    #[track_caller]
    fn aws(&self, line: &str) -> Value {
        let printed = Process::spawn(self.client("aws").arg("ecs").args(line.split(' '))).finish().exits(0).stdout;
        serde_json::from_str(&printed).unwrap_or_default()
    }

    fn register(&self, family: &str, task: Value) {
        let file = format!("{family}.json");
        self.host.write(&file, task.with(json!({"family": family})));
        self.aws(&format!("register-task-definition --cli-input-json file://{file}"));
    }
}
