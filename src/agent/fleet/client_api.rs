//! The routes under `/api/v1/fleet` on the agent's socket. Most have the same JSON as the route of that name for one
//! host, which is why `--fleet` changes so little in a command.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::Value;

use super::enrolment::{self, Token};
use super::gather::Gather;
use super::images::{self, Pull};
use super::running::{self, invalid};
use crate::adapters::fleet::{Peers, seal};
use crate::model::api_v1::{
    ApiError, ApplyRequest, EXEC_PROTOCOL, ErrorCode, EventQuery, ExecRequest, ExplanationResponse, HistoryQuery,
    LogLine, LogQuery, PREFIX, RollbackRequest, ScaleRequest, StopRequest, TargetQuery, TaskUsage, TasksQuery,
    WhyQuery,
};
use crate::model::fleet::{
    Command, FleetApply, HostAction, HostRow, InitRequest, JoinRequest, LeaveRequest, Liveness, Profile,
    RecoverRequest, Revision, SecretRequest, TokenRequest,
};
use crate::model::{self, Event, FileCopy, HostStatus, Selection, Snapshot, TaskStatus};
use crate::ports::files::HostFile;
use crate::server::v1::{JsonBody, QueryParams, User, json_lines};
use crate::spec::{Problems, SecretRef, Stack, StoredFile};

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
const SECRET_BYTES_MAX: usize = 256 << 10;

type Context = State<Arc<running::Context>>;
type Answer<T> = Result<Json<T>, ApiError>;

pub fn routes(context: Arc<running::Context>) -> Router {
    let routes = Router::new()
        .route("/init", post(init))
        .route("/join", post(join))
        .route("/leave", post(leave))
        .route("/token", post(token))
        .route("/recover", post(recover))
        .route("/adopt", post(async |it: Context, User(by): User| command(it, Command::Adopt, by).await))
        .route("/backup", get(backup).post(restore))
        .route("/hosts", get(hosts))
        .route("/hosts/{name}", post(act_on_host))
        .route("/secrets", get(async |it: Context| command(it, Command::Secrets, None).await).post(set_secret))
        .route("/apply", post(apply))
        .route(
            "/rollback",
            post(async |it: Context, User(by): User, JsonBody(body): JsonBody<RollbackRequest>| {
                command(it, Command::RollBack(body), by).await
            }),
        )
        .route(
            "/scale",
            post(async |it: Context, User(by): User, JsonBody(body): JsonBody<ScaleRequest>| {
                command(it, Command::Scale(body), by).await
            }),
        )
        .route("/stop", post(remove))
        .route(
            "/history",
            get(async |it: Context, QueryParams(query): QueryParams<HistoryQuery>| {
                command(it, Command::History(query), None).await
            }),
        )
        .route("/status", get(status))
        .route("/tasks", get(tasks))
        .route("/watch", get(watch))
        .route("/resolve", get(resolve))
        .route("/why", get(why))
        .route("/usage", get(usage))
        .route("/logs", get(logs))
        .route("/events", get(events))
        .route("/exec", post(exec));
    Router::new().nest(&format!("{PREFIX}/fleet"), routes.with_state(context))
}

async fn command(State(context): Context, command: Command, by: Option<String>) -> Answer<Value> {
    context.manager().await?.command(command, by).await.map(Json)
}

async fn gather(State(context): Context) -> Result<Gather, ApiError> {
    Gather::new(context.manager().await?).await
}

/// Runs a change of the membership in a task of its own, so that a client that disconnects cannot leave it half done.
async fn to_its_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Answer<T> {
    tokio::spawn(change).await.unwrap_or_else(|_| Err(model::RequestError::Gone.into())).map(Json)
}

async fn init(State(context): Context, JsonBody(request): JsonBody<InitRequest>) -> Answer<Profile> {
    to_its_end(async move { enrolment::init(&context, request).await }).await
}

async fn join(State(context): Context, JsonBody(request): JsonBody<JoinRequest>) -> Answer<Profile> {
    to_its_end(async move { enrolment::join(&context, request).await }).await
}

async fn leave(State(context): Context, JsonBody(LeaveRequest { force }): JsonBody<LeaveRequest>) -> Answer<()> {
    let running = context.running().await?;
    let orders = context.saved.orders.borrow().clone();
    let others = orders
        .hosts
        .iter()
        .filter(|(id, host)| **id != running.member.host && host.state != model::fleet::HostState::Removed);
    if !force && (running.leading.is_none() || others.count() > 0 || !orders.workloads.is_empty()) {
        let message = "the fleet still has other hosts or workloads; \
            run `longshore host drain` and `longshore host remove` on a manager, or add --force to stop its tasks \
                here without telling it";
        return Err(ErrorCode::InUse.because(message));
    }
    to_its_end(async move { enrolment::leave(&context, &running).await }).await
}

async fn token(State(context): Context, JsonBody(request): JsonBody<TokenRequest>) -> Answer<String> {
    Token::make(&*context.manager().await?, request.manager).await.map(Json)
}

async fn recover(State(context): Context, JsonBody(request): JsonBody<Option<RecoverRequest>>) -> Answer<()> {
    to_its_end(async move {
        match request {
            Some(request) => enrolment::replace_manager(&context, request).await,
            None => enrolment::recover(&context).await,
        }
    })
    .await
}

/// A backup has the managers' keys, without which nothing could open its secrets or speak to its hosts.
async fn backup(State(context): Context) -> Answer<BTreeMap<String, Value>> {
    let running = context.manager().await?;
    let mut backup: BTreeMap<String, Value> = running.command(Command::Backup, None).await?;
    backup.insert(enrolment::KEYS_IN_BACKUP.to_owned(), serde_json::json!(running.manager()?.keys));
    Ok(Json(backup))
}

async fn restore(context: Context, JsonBody(backup): JsonBody<BTreeMap<String, Value>>) -> Answer<Value> {
    command(context, Command::Restore(backup), None).await
}

async fn hosts(context: Context) -> Answer<Vec<HostRow>> {
    let Gather { running, mut overview } = gather(context).await?;
    let mut silent = running.silent.lock().unwrap_or_else(PoisonError::into_inner);
    for host in overview.hosts.iter_mut().filter(|host| host.liveness == Liveness::Up && silent.remove(&host.id)) {
        host.liveness = Liveness::Unknown;
    }
    Ok(Json(overview.hosts))
}

async fn act_on_host(
    context: Context,
    Path(name): Path<String>,
    JsonBody(action): JsonBody<HostAction>,
) -> Answer<Value> {
    command(context, Command::Host(name, action), None).await
}

async fn set_secret(
    context: Context,
    JsonBody(SecretRequest { name, value }): JsonBody<SecretRequest>,
) -> Answer<Value> {
    let name = Revision::secret_name(&name.parse::<SecretRef>().map_err(|error| invalid(error.to_string()))?);
    let key = context.manager().await?.manager()?.keys.seal_key.public();
    let sealed = value.map(|value| {
        let value = hex::decode(value).ok().filter(|value| (1..=SECRET_BYTES_MAX).contains(&value.len()));
        value
            .and_then(|value| seal(&key, &value))
            .ok_or_else(|| invalid("a fleet's secret has from 1 byte to 256 KiB; give it on standard input"))
    });
    command(context, Command::SetSecret(name, sealed.transpose()?), None).await
}

/// The files of the stacks are on this host, so it reads them for the others.
async fn apply(context: Context, User(by): User, JsonBody(request): JsonBody<ApplyRequest>) -> Answer<Value> {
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
    let mut files = BTreeMap::new();
    for path in paths {
        let file = context.ports.files.read_source(&path, StoredFile::BYTES_MAX).await;
        let file = file
            .map_err(|error| invalid(format!("{path}: the agent cannot read it ({error}); check its access to it")))?;
        let HostFile { content, uid, gid, mode } = file
            .ok_or_else(|| invalid(format!("{path}: it is too large to be sent to other hosts; put it in an image")))?;
        files.insert(path, FileCopy { content, uid, gid, mode });
    }
    let images = images::find(&gather(context.clone()).await?, &context.callee, &request.stacks, pull).await?;
    command(context, Command::Apply(Box::new(FleetApply { request, files, images, ecs: None })), by).await
}

async fn remove(context: Context, JsonBody(request): JsonBody<StopRequest>) -> Answer<Value> {
    if !request.remove || request.force {
        return Err(invalid(
            "a fleet's workload can be removed with what needs it, or scaled to 0, but not stopped or forced",
        ));
    }
    command(context, Command::Remove([request.target].into_iter().chain(request.others).collect()), None).await
}

async fn status(context: Context) -> Answer<HostStatus> {
    Ok(Json(gather(context).await?.status()))
}

async fn tasks(context: Context, QueryParams(query): QueryParams<TasksQuery>) -> Answer<Vec<TaskStatus>> {
    Ok(Json(gather(context).await?.tasks(query).await))
}

/// Goes on through the loss of a leader.
async fn watch(context: Context) -> Result<Response, ApiError> {
    gather(context.clone()).await?;
    let snapshots = stream::unfold((context, None), |(context, last): (Context, Option<Snapshot>)| async move {
        loop {
            if let Ok(fleet) = gather(context.clone()).await {
                let tasks = fleet.tasks(TasksQuery { all: true }).await.into_iter().map(Arc::new).collect();
                let snapshot = Snapshot { host: fleet.status(), tasks };
                if last.as_ref() != Some(&snapshot) {
                    return Some((snapshot.clone(), (context, Some(snapshot))));
                }
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    });
    Ok(json_lines(snapshots.zip(pace()).map(|(snapshot, ())| snapshot)))
}

/// Yields at once, and then after each interval.
fn pace() -> impl futures::Stream<Item = ()> {
    stream::once(async {}).chain(stream::repeat(()).then(|()| tokio::time::sleep(WATCH_INTERVAL)))
}

/// A target that is none of the fleet's workloads may be a task, or something of one host's own.
async fn resolve(context: Context, QueryParams(query): QueryParams<TargetQuery>) -> Answer<Selection> {
    let fleet = gather(context).await?;
    let refusal = match fleet.running.command(Command::Resolve(query.target.clone()), None).await {
        Err(refusal) if refusal.code == ErrorCode::NotFound => refusal,
        found => return found.map(Json),
    };
    let found = fleet.json::<Selection>("resolve", query).await.into_iter().map(|(_, selection)| selection);
    let joined = found.reduce(|one, other| Selection {
        workloads: [one.workloads, other.workloads].concat(),
        tasks: [one.tasks, other.tasks].concat(),
    });
    joined.map(Json).ok_or(refusal)
}

async fn why(context: Context, QueryParams(query): QueryParams<WhyQuery>) -> Answer<Vec<ExplanationResponse>> {
    let fleet = gather(context).await?;
    let of_leader = fleet.running.command::<Vec<ExplanationResponse>>(Command::Why(query.target.clone()), None).await;
    let mut of_hosts = Vec::new();
    for (host, explanations) in fleet.json::<Vec<ExplanationResponse>>("why", &query).await {
        // A host that only serves a service's ports has nothing to say of its tasks.
        let idle = explanations.into_iter().filter(|it| !it.message.contains("has a count of 0"));
        of_hosts.extend(
            idle.map(|it| ExplanationResponse { message: format!("on host {}, {}", host.name, it.message), ..it }),
        );
    }
    match of_leader {
        Err(refusal) if of_hosts.is_empty() => Err(refusal),
        of_leader => Ok(Json(of_leader.unwrap_or_default().into_iter().chain(of_hosts).collect())),
    }
}

async fn usage(context: Context) -> Answer<Vec<TaskUsage>> {
    Ok(Json(
        gather(context)
            .await?
            .json::<Vec<TaskUsage>>("usage", ())
            .await
            .into_iter()
            .flat_map(|(_, usage)| usage)
            .collect(),
    ))
}

async fn logs(context: Context, QueryParams(query): QueryParams<LogQuery>) -> Result<Response, ApiError> {
    let streams = gather(context).await?.lines::<LogLine>("logs", &query).await?.into_iter().map(|(_, lines)| lines);
    Ok(json_lines(if query.follow {
        stream::select_all(streams).boxed()
    } else {
        stream::iter(streams).flatten().boxed()
    }))
}

async fn events(context: Context, QueryParams(query): QueryParams<EventQuery>) -> Result<Response, ApiError> {
    if query.after.is_some() {
        return Err(invalid("each host numbers its own events; use --since for a fleet"));
    }
    let fleet = gather(context).await?;
    let is_meant = match &query.target {
        Some(target) => fleet
            .running
            .command::<Selection>(Command::Resolve(target.clone()), None)
            .await
            .ok()
            .map(|it| it.workloads)
            .or(Some(Vec::new())),
        None => None,
    };
    let of_leader = move |events: Vec<Event>, since: Option<_>| -> Vec<Event> {
        let is_wanted = |it: &Event| {
            since < Some(it.at)
                && is_meant.as_ref().is_none_or(|names| it.name.as_ref().is_some_and(|name| names.contains(name)))
        };
        events.into_iter().filter(is_wanted).collect()
    };

    let mut past = of_leader(fleet.running.command(Command::Events, None).await?, query.since);
    let mut newest = past.last().map(|event| event.at).or(query.since);
    let streams = fleet.lines("events", EventQuery { follow: false, ..query.clone() }).await?;
    past.extend(named(streams).collect::<Vec<_>>().await);
    past.sort_by_key(|event| event.at);
    if !query.follow {
        return Ok(json_lines(stream::iter(past)));
    }

    // Each host's stream begins with its past again.
    let seen: BTreeMap<_, _> = past.iter().map(|event| (event.host.clone(), event.cursor)).collect();
    let streams = fleet.lines("events", query).await?;
    let of_hosts = named(streams).filter(move |event| std::future::ready(seen.get(&event.host) < Some(&event.cursor)));
    let polls = stream::repeat(fleet.running).then(async |running| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        running.command(Command::Events, None).await.unwrap_or_default()
    });
    let later = polls.flat_map(move |events| {
        let events = of_leader(events, newest);
        newest = events.last().map(|event| event.at).or(newest);
        stream::iter(events)
    });
    Ok(json_lines(stream::iter(past).chain(stream::select(of_hosts, later))))
}

/// Merges the hosts' events, each with its host's name.
fn named(streams: Vec<(HostRow, BoxStream<'static, Event>)>) -> BoxStream<'static, Event> {
    let mut all = stream::SelectAll::new();
    for (host, events) in streams {
        all.push(events.map(move |event| Event { host: Some(host.name.clone()), ..event }));
    }
    all.boxed()
}

async fn exec(
    context: Context,
    upgrade: Option<Extension<OnUpgrade>>,
    JsonBody(request): JsonBody<ExecRequest>,
) -> Result<Response, ApiError> {
    let Extension(upgrade) = upgrade.ok_or_else(|| invalid(format!("ask for an upgrade to {EXEC_PROTOCOL}")))?;
    let Json(selection) = resolve(context.clone(), QueryParams(TargetQuery { target: request.target.clone() })).await?;
    let fleet = gather(context).await?;
    let tasks = fleet.tasks(TasksQuery::default()).await;
    let running = tasks
        .iter()
        .filter(|task| task.state == model::State::Running && selection.has(task.kind, &task.name, &task.id));
    let host = running
        .max_by_key(|task| task.ready)
        .and_then(|task| fleet.overview.hosts.iter().find(|host| task.host.as_ref() == Some(&host.name)));
    let host =
        host.ok_or_else(|| ErrorCode::NotFound.because(format!("no host runs a task of {:?}", request.target)))?;

    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, EXEC_PROTOCOL)];
    let mut forwarded = fleet.running.peers.to_host(host.address, reqwest::Method::POST, &format!("{PREFIX}/exec"))?;
    for (name, value) in headers.clone() {
        forwarded = forwarded.header(name, value);
    }
    let response = Peers::send(forwarded.body(serde_json::json!(request).to_string())).await?;
    tokio::spawn(async move {
        if let (Ok(client), Ok(mut host)) = tokio::join!(upgrade, response.upgrade()) {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut host).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
