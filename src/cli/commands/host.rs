//! `host`: lists the hosts of a fleet, and acts on one.

use std::time::Duration;

use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::cli::ui::progress::WaitFlags;
use crate::client::Client;
use crate::model::fleet::{HostAction, HostRow, HostState, Liveness};
use crate::spec::Name;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the hosts
    #[command(alias = "list")]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Set or remove a host's labels
    Label {
        /// The host's name in the fleet
        host: Name,
        /// KEY=VALUE sets a label, and KEY- removes one
        #[arg(required = true, value_name = "LABEL", value_parser = parse_change)]
        labels: Vec<(String, Option<String>)>,
    },
    /// Move the fleet's tasks off a host, and wait until it has none
    Drain {
        /// The host's name in the fleet
        host: Name,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Let a host that was drained or fenced take work again
    Resume {
        /// The host's name in the fleet
        host: Name,
    },
    /// Make sure that a lost host runs nothing, so that its tasks and volumes can move
    Fence {
        /// The host's name in the fleet
        host: Name,
        /// Vouch that the host is off, instead of running the fence command
        #[arg(long)]
        is_off: bool,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Take a host that was drained or fenced out of the fleet
    #[command(alias = "rm")]
    Remove {
        /// The host's name in the fleet
        host: Name,
        /// Remove it although tasks have data there, and let them start elsewhere without it
        #[arg(long)]
        force: bool,
    },
}

pub fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let label = text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    label.filter(|(key, value)| !key.is_empty() && !value.is_empty()).ok_or("write KEY=VALUE, as in zone=a")
}

fn parse_change(text: &str) -> Result<(String, Option<String>), &'static str> {
    match text.strip_suffix('-').filter(|key| !key.contains('=')) {
        Some(key) => Ok((key.to_owned(), None)),
        None => parse_label(text).map(|(key, value)| (key, Some(value))),
    }
}

pub async fn run(command: Command, client: &Client) -> Outcome {
    let (host, action, wait) = match command {
        Command::Ls { json: true } => return Ok(output::print_json(&client.hosts().await?)?),
        Command::Ls { json: false } => {
            let header = ["NAME", "ADDRESS", "ROLE", "STATE", "AGENT", "TASKS", "CPU", "MEMORY", "LABELS"];
            return Ok(output::print_lines(output::table(header, client.hosts().await?.iter().map(row)))?);
        }
        Command::Label { host, labels } => (host, HostAction::Label(labels.into_iter().collect()), None),
        Command::Drain { host, wait } => (host, HostAction::Drain, Some(wait)),
        Command::Resume { host } => (host, HostAction::Resume, None),
        Command::Fence { host, is_off, wait } => {
            (host, if is_off { HostAction::MarkOff } else { HostAction::Fence }, Some(wait))
        }
        Command::Remove { host, force } => (host, HostAction::Remove { force }, None),
    };
    let id = client.act_on_host(&host, &action).await?;
    let find = async || Outcome::Ok(client.hosts().await?.into_iter().find(|row| row.id == id));
    if let Some(wait) = wait {
        let is_under_way =
            |row: HostRow| row.state == HostState::Fencing || (row.state == HostState::Draining && !is_drained(&row));
        wait.wait_for(async {
            while find().await?.is_some_and(is_under_way) {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        })
        .await?;
    }
    Ok(output::print(format!("host {host} is {}", find().await?.as_ref().map_or("removed".to_owned(), state)))?)
}

fn is_drained(row: &HostRow) -> bool {
    row.state == HostState::Draining && row.is_current && row.tasks == 0
}

fn state(row: &HostRow) -> String {
    if is_drained(row) { "drained".to_owned() } else { row.state.to_string() }
}

fn row(host: &HostRow) -> [String; 9] {
    let role = match (host.is_leader, host.is_manager) {
        (true, _) => "leader",
        (false, true) => "manager",
        (false, false) => "worker",
    };
    [
        host.name.to_string(),
        host.address.to_string(),
        role.to_owned(),
        state(host),
        host.liveness.to_string(),
        if host.liveness == Liveness::Up { host.tasks.to_string() } else { "?".to_owned() },
        output::or_empty(host.capacity.map(|all| format!("{}/{}", host.reserved.cpu.0, all.cpu.0))),
        output::or_empty(host.capacity.map(|all| format!("{}/{}", host.reserved.memory.0, all.memory.0))),
        listed(host.labels.iter().map(|(key, value)| format!("{key}={value}"))),
    ]
}

/// Says which hosts are missing from an answer about the fleet, if it is about one.
pub async fn note_silent_hosts(client: &Client) -> Outcome {
    if client.is_for_fleet() {
        for host in
            client.hosts().await?.iter().filter(|host| host.liveness != Liveness::Up && host.state != HostState::Fenced)
        {
            output::eprint(format!("note: host {} does not answer, so what it runs is not shown", host.name));
        }
    }
    Ok(())
}
