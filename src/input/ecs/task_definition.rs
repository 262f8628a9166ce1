//! Reads the task-level fields of a task definition.

use super::{container, values, volumes};
use crate::input::field::{Field, Object};
use crate::spec::{Name, NetworkMode, TaskDefinition};

/// The note on every `taskRoleArn`. A reader does not know the agent's configuration.
pub const ROLE_NEEDS_A_SOURCE: &str = "has no effect unless the agent has a source of credentials in roles.source";

/// Reads a definition as `RegisterTaskDefinition` takes it. `default_family` is used if it has no `family`.
pub fn read(field: &Field<'_>, default_family: Name) -> Option<TaskDefinition> {
    field.object(|task| Some(fields(task, default_family)))
}

fn fields(task: &mut Object<'_, '_>, default_family: Name) -> TaskDefinition {
    task.accept_aws_only(&[
        "executionRoleArn",
        "requiresCompatibilities",
        "placementConstraints",
        "runtimePlatform",
        "tags",
        "ephemeralStorage",
        "enableFaultInjection",
        "proxyConfiguration",
        "inferenceAccelerators",
        "trustedExecutionConfiguration",
        "taskDefinitionArn",
        "revision",
        "status",
        "requiresAttributes",
        "compatibilities",
        "registeredAt",
        "registeredBy",
        "deregisteredAt",
        "deleteRequestedAt",
    ]);
    let containers = task.get("containerDefinitions").required().list(container::read);
    let definition = TaskDefinition {
        family: task.get("family").parse().unwrap_or(default_family),
        revision: 0,
        role: role(&task.get("taskRoleArn")),
        aliases: Vec::new(),
        cpu: values::cpu(&task.get("cpu")),
        memory: values::memory(&task.get("memory")),
        network_mode: network_mode(&task.get("networkMode")).unwrap_or_default(),
        pid_mode: task.get("pidMode").keyword(),
        ipc_mode: task.get("ipcMode").keyword(),
        max_runtime: values::duration(&task.get("maxRuntime")),
        publish: Vec::new(),
        interfaces: Vec::new(),
        volumes: task.get("volumes").objects(volumes::volume),
        containers,
    };
    task.record_honoured();
    definition
}

/// A role is taken as it is written, even if that is a placeholder, because it matters only on a host that gives roles.
fn role(field: &Field<'_>) -> Option<String> {
    if !field.is_specified() {
        return None;
    }
    let Some(role) = field.node().text() else {
        field.note_mapped("has no effect, as only CloudFormation can work it out; write the role's ARN");
        return None;
    };
    field.note_mapped(ROLE_NEEDS_A_SOURCE);
    Some(role.trim().to_owned())
}

fn network_mode(field: &Field<'_>) -> Option<NetworkMode> {
    let is_default = field.is_text() && field.text()?.trim().eq_ignore_ascii_case("default");
    let mode = if is_default { NetworkMode::Bridge } else { field.keyword()? };
    if mode == NetworkMode::Awsvpc {
        field.note_mapped(
            "the containers share one address, from CNI or else on this host's Docker network; `publish` gives \
             their ports to the host",
        );
    }
    Some(mode)
}
