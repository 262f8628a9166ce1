//! The handlers that change what a fleet runs.

use axum::Json;
use axum::extract::Path;
use axum::http::header;

use super::queries::resolve;
use super::{Context, change, gather};
use crate::adapters::docker::Connection;
use crate::adapters::fleet::{Peers, seal};
use crate::agent::fleet::image_copies;
use crate::agent::fleet::images::{self, Pull};
use crate::agent::fleet::running::invalid;
use crate::model::api_v1::{
    ApiError, ApplyRequest, EXEC_PROTOCOL, ErrorCode, ExecRequest, PREFIX, RollbackRequest, ScaleRequest,
    SpreadImageRequest, StopRequest, TargetQuery, TasksQuery,
};
use crate::model::fleet::{Command, FleetApply, HostAction, Revision, SecretRequest};
use crate::model::{self, ApplyResult, FileCopy, HostId, Selection};
use crate::ports::files::HostFile;
use crate::server::access::Caller;
use crate::server::v1::{JsonBody, JsonResult, QueryParams, Switched, Upgrade};
use crate::spec::{Name, Problems, SecretRef, Stack, StoredFile};

const SECRET_BYTES_MAX: usize = 256 << 10;

pub async fn act_on_host(
    context: Context,
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(action): JsonBody<HostAction>,
) -> JsonResult<HostId> {
    let verb = match action {
        HostAction::Label(_) => "label",
        HostAction::Drain => "drain",
        HostAction::Resume => "resume",
        HostAction::Fence | HostAction::MarkOff => "fence",
        HostAction::Remove { .. } => "remove",
    };
    change(&context, &caller, Some(format!("{verb} host {name}")), Command::Host(name, action)).await
}

pub async fn set_secret(
    context: Context,
    caller: Caller,
    JsonBody(SecretRequest { name, value }): JsonBody<SecretRequest>,
) -> JsonResult<Vec<Name>> {
    let name = Revision::secret_name(&name.parse::<SecretRef>().map_err(|error| invalid(error.to_string()))?);
    let key = context.manager().await?.manager()?.keys.seal_key.public();
    let action = format!("{} secret {name}", if value.is_some() { "set" } else { "remove" });
    let sealed = value.map(|value| {
        let value = hex::decode(value).ok().filter(|value| (1..=SECRET_BYTES_MAX).contains(&value.len()));
        value
            .and_then(|value| seal(&key, &value))
            .ok_or_else(|| invalid("a fleet's secret has from 1 byte to 256 KiB; give it on standard input"))
    });
    change(&context, &caller, Some(action), Command::SetSecret(name, sealed.transpose()?)).await
}

/// The files of the stacks that the client has not sent are on this host, which reads them for the others.
pub async fn apply(
    context: Context,
    caller: Caller,
    JsonBody(mut request): JsonBody<ApplyRequest>,
) -> JsonResult<ApplyResult> {
    let specs: Vec<_> = request.stacks.iter().flat_map(Stack::workloads).map(|(_, spec)| spec).collect();
    let mut problems = Vec::new();
    for stack in &request.stacks {
        for (name, spec) in stack.workloads() {
            let found = context.acme.check(&spec).into_iter();
            problems.extend(found.map(|problem| problem.under(&spec.field(name)).in_file(stack.file.as_deref())));
        }
    }
    Problems::fail_if_any(problems).map_err(model::RequestError::from)?;
    let pull = match (request.pull, request.dry_run) {
        (true, true) => {
            return Err(invalid("a pull changes a host's images, and a dry run changes nothing; leave one out"));
        }
        (true, false) => Pull::Always,
        (false, true) => Pull::Never,
        (false, false) => Pull::IfMissing,
    };
    let mut paths = Vec::new();
    for task in specs.iter().map(|spec| spec.task()) {
        paths.extend(task.read_only_files().chain(task.local_environment_files()).map(|(path, _)| path.clone()));
    }
    let mut files = std::mem::take(&mut request.files);
    paths.retain(|path| !files.contains_key(path));
    for path in paths {
        let file = context.ports.files.read_source(&path, StoredFile::BYTES_MAX).await;
        let file = file
            .map_err(|error| invalid(format!("{path}: the agent cannot read it ({error}); check its access to it")))?;
        let HostFile { content, uid, gid, mode } = file
            .ok_or_else(|| invalid(format!("{path}: it is too large to be sent to other hosts; put it in an image")))?;
        files.insert(path, FileCopy { content, uid, gid, mode });
    }
    let images = images::find(&gather(&context).await?, &context.callee, &request.stacks, pull).await?;
    let action = (!request.dry_run).then(|| request.action());
    change(&context, &caller, action, Command::Apply(Box::new(FleetApply { request, files, images, ecs: None }))).await
}

pub async fn roll_back(
    context: Context,
    caller: Caller,
    JsonBody(request): JsonBody<RollbackRequest>,
) -> JsonResult<ApplyResult> {
    change(&context, &caller, (!request.dry_run).then(|| request.action()), Command::RollBack(request)).await
}

pub async fn scale(
    context: Context,
    caller: Caller,
    JsonBody(request): JsonBody<ScaleRequest>,
) -> JsonResult<ApplyResult> {
    change(&context, &caller, (!request.dry_run).then(|| request.action()), Command::Scale(request)).await
}

pub async fn remove(
    context: Context,
    caller: Caller,
    JsonBody(request): JsonBody<StopRequest>,
) -> JsonResult<Selection> {
    if !request.remove || request.force {
        return Err(invalid(
            "a fleet's workload can be removed with what needs it, or scaled to 0, but not stopped or forced",
        ));
    }
    change(&context, &caller, Some(request.action()), Command::Remove(request.targets())).await
}

pub async fn spread_image(
    context: Context,
    caller: Caller,
    JsonBody(request): JsonBody<SpreadImageRequest>,
) -> JsonResult<Vec<Name>> {
    let hosts = image_copies::spread(&gather(&context).await?, &Connection::from_environment(), &request.name).await?;
    if !hosts.is_empty() {
        caller.record(&context.engine, format!("copy image {} to the fleet's hosts", request.name)).await?;
    }
    Ok(Json(hosts))
}

pub async fn exec(
    context: Context,
    caller: Caller,
    upgrade: Upgrade,
    JsonBody(request): JsonBody<ExecRequest>,
) -> Result<Switched, ApiError> {
    let switch = upgrade.to(EXEC_PROTOCOL)?;
    let Json(selection) = resolve(context.clone(), QueryParams(TargetQuery { target: request.target.clone() })).await?;
    let fleet = gather(&context).await?;
    let tasks = fleet.tasks(TasksQuery::default()).await;
    let running = tasks
        .iter()
        .filter(|task| task.state == model::State::Running && selection.has(task.kind, &task.name, &task.id));
    let host = running
        .max_by_key(|task| task.ready)
        .and_then(|task| fleet.overview.hosts.iter().find(|host| task.host.as_ref() == Some(&host.name)));
    let host =
        host.ok_or_else(|| ErrorCode::NotFound.because(format!("no host runs a task of {:?}", request.target)))?;

    let forwarded = fleet.running.peers.to_host(host.address, reqwest::Method::POST, &format!("{PREFIX}/exec"))?;
    let forwarded = forwarded.header(header::CONNECTION, "upgrade").header(header::UPGRADE, EXEC_PROTOCOL);
    let response = Peers::send(forwarded.body(serde_json::json!(request).to_string())).await?;
    caller.record(&context.engine, format!("{} on host {}", request.action(), host.name)).await?;
    Ok(switch.then(move |mut client| async move {
        let mut host = response.upgrade().await.map_err(std::io::Error::other)?;
        tokio::io::copy_bidirectional(&mut client, &mut host).await
    }))
}
