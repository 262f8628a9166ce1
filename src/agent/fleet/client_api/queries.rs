//! The handlers that read the state of a fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use axum::Json;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};

use super::{Context, ask_leader, gather};
use crate::agent::fleet::gather::Gather;
use crate::agent::fleet::running::invalid;
use crate::model::api_v1::{
    ApiError, ErrorCode, EventQuery, ExplanationResponse, HistoryQuery, LogLine, LogQuery, StatusUpdate, TargetQuery,
    TaskUsage, TasksQuery, TrafficSummary, UsageQuery, WhyQuery,
};
use crate::model::fleet::{Command, HostRow, Liveness};
use crate::model::{
    Event, HostStatus, Needs, ReleaseSummary, Selection, Snapshot, TaskStatus, WorkloadState, WorkloadStatus,
    WorkloadView,
};
use crate::server::access::Caller;
use crate::server::v1::{JsonResult, Lines, QueryParams, updates_of};
use crate::spec::Name;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// A page can stay open for days, and each look asks every host.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

pub async fn hosts(context: Context) -> JsonResult<Vec<HostRow>> {
    let Gather { running, mut overview } = gather(&context).await?;
    let mut silent = running.silent.lock().unwrap_or_else(PoisonError::into_inner);
    for host in overview.hosts.iter_mut().filter(|host| host.liveness == Liveness::Up && silent.remove(&host.id)) {
        host.liveness = Liveness::Unknown;
    }
    Ok(Json(overview.hosts))
}

pub async fn secrets(context: Context) -> JsonResult<Vec<String>> {
    ask_leader(&context, Command::Secrets, None).await
}

pub async fn history(
    context: Context,
    caller: Caller,
    QueryParams(query): QueryParams<HistoryQuery>,
) -> JsonResult<Vec<ReleaseSummary>> {
    if query.show_values {
        caller.require_full_access("see values")?;
    }
    ask_leader(&context, Command::History(query), None).await
}

pub async fn status(context: Context) -> JsonResult<HostStatus> {
    Ok(Json(gather(&context).await?.status()))
}

pub async fn tasks(context: Context, QueryParams(query): QueryParams<TasksQuery>) -> JsonResult<Vec<TaskStatus>> {
    Ok(Json(gather(&context).await?.tasks(query).await))
}

pub async fn watch(context: Context) -> Result<Lines<Arc<Snapshot>>, ApiError> {
    gather(&context).await?;
    Ok(Lines::of(snapshots(context, WATCH_INTERVAL, false)))
}

pub async fn updates(context: Context) -> Result<Lines<StatusUpdate>, ApiError> {
    gather(&context).await?;
    Ok(updates_of(snapshots(context, UPDATE_INTERVAL, true)))
}

/// Asks every host after each interval, and gives each snapshot that differs from the last. Without a leader it waits
/// for the next one, or else ends, so that a page does not show an old state as the present one.
fn snapshots(context: Context, interval: Duration, needs_leader: bool) -> impl Stream<Item = Arc<Snapshot>> {
    stream::unfold((context, None::<Arc<Snapshot>>), move |(context, last)| async move {
        if last.is_some() {
            tokio::time::sleep(interval).await;
        }
        loop {
            match gather(&context).await {
                Ok(fleet) => {
                    let tasks = fleet.tasks(TasksQuery { all: true }).await.into_iter().map(Arc::new).collect();
                    let snapshot = Arc::new(Snapshot { host: fleet.status(), tasks });
                    if last.as_ref() != Some(&snapshot) {
                        return Some((snapshot.clone(), (context, Some(snapshot))));
                    }
                }
                Err(_) if needs_leader => return None,
                Err(_) => {}
            }
            tokio::time::sleep(interval).await;
        }
    })
}

/// A target that is none of the fleet's workloads may be a task, or something of one host's own.
pub async fn resolve(context: Context, QueryParams(query): QueryParams<TargetQuery>) -> JsonResult<Selection> {
    let fleet = gather(&context).await?;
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

pub async fn why(context: Context, QueryParams(query): QueryParams<WhyQuery>) -> JsonResult<Vec<ExplanationResponse>> {
    let fleet = gather(&context).await?;
    let of_leader = fleet.running.command::<Vec<ExplanationResponse>>(Command::Why(query.target.clone()), None).await;
    // A host that only serves a service's ports has nothing to say of its tasks.
    let mut without_tasks = BTreeSet::new();
    for (host, status) in fleet.json::<HostStatus>("status", ()).await {
        let unplaced = status.workloads.iter().filter(|it| it.count == 0);
        without_tasks.extend(unplaced.map(|it| (host.id.clone(), vec![it.name.to_string()])));
    }
    let mut of_hosts = Vec::new();
    for (host, explanations) in fleet.json::<Vec<ExplanationResponse>>("why", &query).await {
        let telling =
            explanations.into_iter().filter(|it| !without_tasks.contains(&(host.id.clone(), it.chain.clone())));
        of_hosts.extend(
            telling.map(|it| ExplanationResponse { message: format!("on host {}, {}", host.name, it.message), ..it }),
        );
    }
    match of_leader {
        Err(refusal) if of_hosts.is_empty() => Err(refusal),
        of_leader => Ok(Json(of_leader.unwrap_or_default().into_iter().chain(of_hosts).collect())),
    }
}

/// A host knows only the workloads that it has been given, so the leader adds those that still wait for a place.
pub async fn needs(context: Context) -> JsonResult<Needs> {
    let fleet = gather(&context).await?;
    let workloads: Vec<WorkloadView> = fleet.running.command(Command::Workloads, None).await?;
    let is_down = |name: &&Name| {
        let is_up =
            |it: &WorkloadStatus| it.serving > 0 || matches!(it.state, WorkloadState::Finished | WorkloadState::Idle);
        !workloads.iter().any(|other| other.status.name == **name && is_up(&other.status))
    };
    let mut graph = Needs::default();
    for WorkloadView { status, spec, .. } in &workloads {
        graph.needs.insert(status.name.clone(), spec.needs().iter().cloned().collect());
        let awaited = spec.needs().iter().find(is_down).filter(|_| status.state == WorkloadState::Converging);
        graph.chains.extend(awaited.map(|need| vec![status.name.clone(), need.clone()]));
    }
    for (_, of_host) in fleet.json::<Needs>("needs", ()).await {
        for (name, needs) in of_host.needs {
            graph.needs.entry(name).and_modify(|known| known.extend(needs));
        }
        graph.chains.extend(of_host.chains.into_iter().filter(|chain| chain.len() > 1));
    }
    Ok(Json(graph))
}

pub async fn usage(context: Context, QueryParams(query): QueryParams<UsageQuery>) -> JsonResult<Vec<TaskUsage>> {
    let answers = gather(&context).await?.json::<Vec<TaskUsage>>("usage", query).await;
    Ok(Json(answers.into_iter().flat_map(|(_, usage)| usage).collect()))
}

pub async fn traffic(context: Context) -> JsonResult<Vec<TrafficSummary>> {
    let mut all = Vec::new();
    for (host, rows) in gather(&context).await?.json::<Vec<TrafficSummary>>("traffic", ()).await {
        all.extend(rows.into_iter().map(|row| TrafficSummary { host: Some(host.name.clone()), ..row }));
    }
    Ok(Json(all))
}

pub async fn logs(context: Context, QueryParams(query): QueryParams<LogQuery>) -> Result<Lines<LogLine>, ApiError> {
    let streams = gather(&context).await?.lines::<LogLine>("logs", &query).await?.into_iter().map(|(_, lines)| lines);
    Ok(Lines::of(if query.follow {
        stream::select_all(streams).boxed()
    } else {
        stream::iter(streams).flatten().boxed()
    }))
}

pub async fn events(context: Context, QueryParams(query): QueryParams<EventQuery>) -> Result<Lines<Event>, ApiError> {
    if query.after.is_some() {
        return Err(invalid("each host numbers its own events; use --since for a fleet"));
    }
    let fleet = gather(&context).await?;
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
        return Ok(Lines::of(stream::iter(past)));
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
    Ok(Lines::of(stream::iter(past).chain(stream::select(of_hosts, later))))
}

/// Merges the hosts' events, each with its host's name.
fn named(streams: Vec<(HostRow, BoxStream<'static, Event>)>) -> BoxStream<'static, Event> {
    let mut all = stream::SelectAll::new();
    for (host, events) in streams {
        all.push(events.map(move |event| Event { host: Some(host.name.clone()), ..event }));
    }
    all.boxed()
}
