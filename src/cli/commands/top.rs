//! `top`: the live view of a running agent. Without a terminal, one table.

use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::dashboard::usage::Load;
use crate::cli::ui::dashboard::{Dashboard, usage};
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::TaskStatus;
use crate::model::api_v1::LogQuery;

/// How much is shown of the output of containers that were running already.
pub const TAIL: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Print the rows of `ps --json` once, each with its usage
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    task: TaskStatus,
    #[serde(flatten)]
    load: Load,
}

pub async fn run(Args { json }: Args, client: &Client) -> Outcome {
    client.status().await?;
    let Some(mut dashboard) = (!json).then(|| Dashboard::open(client)).flatten() else {
        return once(json, client).await;
    };
    let mut lines = client.logs(LogQuery { tail: Some(TAIL), follow: true, ..LogQuery::default() }).await?.fuse();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut snapshots = client.watch(None);
    loop {
        tokio::select! {
            snapshot = snapshots.try_next() => snapshot?.into_iter().for_each(|it| dashboard.update(it.into(), "q quits.")),
            Some(line) = lines.next() => dashboard.output(&line?),
            _ = dashboard.attend() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        }
    }
}

async fn once(json: bool, client: &Client) -> Outcome {
    let loads = usage::samples(client.clone()).skip(1).boxed().next().await.unwrap_or_default();
    let with_load = |task: TaskStatus| Row { load: loads.get(&task.id).copied().unwrap_or_default(), task };
    let rows: Vec<_> = client.tasks(false).await?.into_iter().map(with_load).collect();
    let header = ["ID", "NAME", "KIND", "STATE", "HEALTH", "RESTARTS", "CPU", "MEMORY", "WHY"].map(String::from);
    let columns = |Row { task, load }: &Row| {
        let ([cpu, memory], why) = (load.columns(), summary::why_and_how_long(task, Timestamp(SystemTime::now())));
        let (id, name, health) = (task.id.to_string(), task.name.to_string(), listed(task.health));
        [id, name, task.kind.to_string(), task.state.to_string(), health, task.restarts.to_string(), cpu, memory, why]
    };
    let table = [header].into_iter().chain(rows.iter().map(columns));
    Ok(if json { output::print_json(&rows) } else { output::print_table(table) }?)
}
