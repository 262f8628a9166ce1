//! `top`: shows the dashboard of a running agent. Without a terminal, it prints one table.

use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::base::clock::Timestamp;
use crate::cli::failure::Outcome;
use crate::cli::ui::dashboard::usage::Load;
use crate::cli::ui::dashboard::{Dashboard, usage};
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::TaskStatus;
use crate::model::api_v1::LogQuery;

/// How many earlier lines are shown of each container that is running already.
pub const TAIL_LINES: u32 = 10;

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
    // This fails if there is no agent, before the dashboard takes over the terminal.
    client.status().await?;
    let dashboard = if json { None } else { Dashboard::open(client) };
    let Some(mut dashboard) = dashboard else { return print_once(json, client).await };
    let mut lines = client.logs(LogQuery { tail: Some(TAIL_LINES), follow: true, ..LogQuery::default() }).await?.fuse();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut snapshots = client.watch(None);
    loop {
        tokio::select! {
            snapshot = snapshots.try_next() => {
                if let Some(snapshot) = snapshot? {
                    dashboard.update(snapshot.into(), "q quits.");
                }
            }
            Some(line) = lines.next() => dashboard.output(&line?),
            _ = dashboard.run_until_key() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        }
    }
}

async fn print_once(json: bool, client: &Client) -> Outcome {
    // The first sample has no CPU usage.
    let loads = usage::samples(client.clone()).skip(1).boxed().next().await.unwrap_or_default();
    let with_load = |task: TaskStatus| Row { load: loads.get(&task.id).copied().unwrap_or_default(), task };
    let rows: Vec<_> = client.tasks(false).await?.into_iter().map(with_load).collect();
    if json {
        return Ok(output::print_json(&rows)?);
    }
    let header = ["ID", "NAME", "KIND", "STATE", "HEALTH", "RESTARTS", "CPU", "MEMORY", "WHY"];
    let lines = output::table(header, rows.iter().map(columns));
    Ok(output::print_lines(super::ps::with_hosts(lines, rows.iter().map(|row| &row.task)))?)
}

fn columns(Row { task, load }: &Row) -> [String; 9] {
    let [cpu, memory] = load.columns();
    [
        task.id.to_string(),
        task.name.to_string(),
        task.kind.to_string(),
        task.state.to_string(),
        output::or_empty(task.health),
        task.restarts.to_string(),
        cpu,
        memory,
        summary::why_with_progress(task, Timestamp(SystemTime::now())),
    ]
}
