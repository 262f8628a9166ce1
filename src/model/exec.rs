//! The command that `exec` runs in a container.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;

/// A command to run in a running container. The API passes it to the runtime unchanged, so its fields are API JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExecCommand {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Whether the command reads input from the client.
    pub stdin: bool,
    /// The rows and columns of the command's terminal, if it is to have one.
    pub terminal: Option<[u16; 2]>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    /// More environment variables, each as `NAME=VALUE`.
    pub environment: Vec<String>,
}

/// How far a container has come, as a client that attaches to it needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum ContainerPhase {
    /// The container has never run.
    Created,
    Running,
    Exited {
        at: Option<Timestamp>,
    },
}
