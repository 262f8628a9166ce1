//! `events`: prints the host's past events, and can follow new ones.

use futures::TryStreamExt;

use super::logs;
use crate::base::clock::Timestamp;
use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::api_v1::EventQuery;
use crate::model::{Event, EventKind, Subject};

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, volume, task family, stack, or the start of a task id [default: the whole host]
    target: Option<String>,
    /// Go on with new events, also through a restart of the agent
    #[arg(short, long)]
    follow: bool,
    /// Resume after the event with this number
    #[arg(long, visible_alias = "cursor", value_name = "CURSOR")]
    after: Option<u64>,
    /// Only those since so long ago, as in 10m, or since a time, as in 2030-01-31T08:00:00Z
    #[arg(long, value_parser = logs::parse_time, value_name = "WHEN")]
    since: Option<Timestamp>,
    /// Print each as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { target, follow, after, since, json }: Args, client: &Client) -> Outcome {
    let mut events = client.events(EventQuery { target, after, since, follow }).await?;
    while let Some(event) = events.try_next().await? {
        if json {
            output::print_json_line(&event)?;
        } else {
            let [at, subject, message] = columns(&event);
            let source = match &event.host {
                _ if !client.is_for_fleet() => format!("{:>5}", event.cursor),
                host => format!("{:<8}", host.as_ref().map_or("fleet", |host| host.as_str())),
            };
            output::print(format!("{source}  {at}  {subject:<28}  {message}"))?;
        }
    }
    Ok(())
}

/// Gives the time of an event, its subject and its message.
pub fn columns(event: &Event) -> [String; 3] {
    let Event { kind, event: event_kind, message, .. } = event;
    let subject = match (&event.name, event.task.as_ref().zip(event.attempt)) {
        (None, _) => kind.to_string(),
        (Some(name), None) => format!("{kind} {name}"),
        (Some(name), Some((_, attempt))) if *kind == Subject::Daemon => format!("{kind} {name} #{attempt}"),
        (Some(name), Some((id, _))) => format!("{kind} {name} {id:.6}"),
    };
    let message = match event_kind {
        EventKind::Applied | EventKind::RolledBack | EventKind::Stopping | EventKind::Stopped => {
            format!("{event_kind}: {message}")
        }
        _ => message.clone(),
    };
    [humantime::format_rfc3339_millis(event.at.0).to_string(), subject, message]
}
