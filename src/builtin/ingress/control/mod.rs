//! Puts each table in force, reports to the agent, and ends the proxy. Nothing here runs for a single request.

mod checks;
mod listeners;
mod targets;
mod threads;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::listeners::{Listeners, Tried};
use self::targets::Targets;
use self::threads::Threads;
use super::shared::{Phase, Shared, lock};
use crate::builtin::agent_link::{AgentLink, Received};

const TRAFFIC_INTERVAL: Duration = Duration::from_millis(500);

/// How long an ending proxy waits for its last lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

/// Serves until `stop` has completed and the last connection has ended.
pub async fn run(shared: Arc<Shared>, mut link: AgentLink, stop: impl Future<Output = ()>) -> io::Result<()> {
    let mut stop = pin!(stop);
    let mut targets = Targets::new(shared.clone());
    let report_is_due = targets.report_is_due();
    let (threads, mut workers_ended) = Threads::new(shared.clone());

    let mut in_force = link.tables.borrow_and_update().clone();
    targets.follow(&in_force.table);
    let (to_listeners, tables) = watch::channel(in_force.clone());
    let (to_control, mut tried) = watch::channel(Tried::default());
    // The threads are told that no connection will follow when the listeners' task ends and drops them.
    let mut to_listeners = Some(to_listeners);
    let mut tasks = JoinSet::new();
    tasks.spawn(Listeners::new(shared.clone(), threads).run(tables, to_control));
    tasks.spawn(send_traffic(shared.clone(), link.clone()));
    tasks.spawn(watch_certificates(shared.clone()));

    loop {
        tokio::select! {
            Ok(()) = link.tables.changed() => {
                in_force = link.tables.borrow_and_update().clone();
                targets.follow(&in_force.table);
                if let Some(listeners) = &to_listeners {
                    listeners.send_replace(in_force.clone());
                }
            }
            Ok(()) = tried.changed() => {}
            () = report_is_due.notified() => {}
            () = &mut stop, if to_listeners.is_some() => to_listeners = None,
            ended = workers_ended.recv() => match ended {
                Some(error) => return Err(error),
                None => break,
            },
            Some(Err(panic)) = tasks.join_next() => return Err(panic.into()),
        }
        let tried = tried.borrow_and_update().clone();
        if to_listeners.is_none() {
            advance_phase(&shared, &link, &in_force);
            link.report(&in_force, |report| targets.describe(report));
        } else if Arc::ptr_eq(&tried.table, &in_force.table) {
            link.report(&in_force, |report| {
                targets.describe(report);
                report.listen_errors = tried.errors;
            });
        }
    }
    let last_words = async { tokio::join!(shared.log.flush(), send_last_traffic(&shared, &link)) };
    let _ = timeout(FLUSH_TIMEOUT, last_words).await;
    Ok(())
}

/// Decides how a proxy that has been told to stop treats its connections.
fn advance_phase(shared: &Shared, link: &AgentLink, in_force: &Received) {
    let has_successor = in_force.table.proxies.iter().any(|run| *run != link.run);
    let next = if has_successor { Phase::HandingOver } else { Phase::Stopping };
    if next > *shared.phase.borrow() {
        shared.phase.send_replace(next);
    }
}

async fn send_traffic(shared: Arc<Shared>, link: AgentLink) {
    loop {
        shared.has_traffic.notified().await;
        let Some(permit) = link.reserve_traffic().await else { return };
        let tally = std::mem::take(&mut *lock(&shared.tally));
        if !tally.is_empty() {
            permit.send(tally.into_traffic());
            sleep(TRAFFIC_INTERVAL).await;
        }
    }
}

async fn send_last_traffic(shared: &Shared, link: &AgentLink) {
    let tally = std::mem::take(&mut *lock(&shared.tally));
    if !tally.is_empty()
        && let Some(permit) = link.reserve_traffic().await
    {
        permit.send(tally.into_traffic());
        // There is room again once the link has taken the message.
        link.reserve_traffic().await;
    }
}

async fn watch_certificates(shared: Arc<Shared>) {
    let mut routings = shared.routing.subscribe();
    while routings.wait_for(|routing| routing.tls_hosts().next().is_some()).await.is_ok() {
        sleep(shared.limits.interval / 2).await;
        // The borrow keeps a new table out meanwhile, whose hosts this would otherwise forget.
        let routing = routings.borrow();
        shared.certificates.refresh(&shared.folder, routing.tls_hosts(), &shared.log);
    }
}
