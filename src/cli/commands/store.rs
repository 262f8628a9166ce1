//! `store export` and `store repair`: read or rebuild the store directly, without going through an agent.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use serde_json::{Value, json};

use crate::adapters::docker::Connection;
use crate::adapters::linux::{Linux, StateDir};
use crate::adapters::redb::{FORMAT_KEY, StoreFile};
use crate::agent::recovery;
use crate::agent::recovery::RecoveryError;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::model::hide_values;
use crate::ports::host::Host;
use crate::ports::store::{Records, StoreError};
use crate::spec::Config;

/// A read is retried, because a store that is copied while an agent commits looks damaged, and the next copy does not.
const READ_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(4);
#[derive(clap::Subcommand)]
pub enum Command {
    /// Print every record as JSON; the agent may be running
    Export {
        /// Include the values of environments, log options and volume options
        #[arg(long)]
        with_values: bool,
        /// It always is
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Rebuild a damaged, missing or outdated store from what is left and from the containers
    Repair {
        /// Print what was done as JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn run(command: Command, dir: &StateDir) -> Outcome {
    match command {
        Command::Export { with_values, .. } => export(dir, with_values).await,
        Command::Repair { json } => repair(dir, json).await,
    }
}

async fn export(dir: &StateDir, with_values: bool) -> Outcome {
    let mut records = read(dir).await.map_err(|error| Exit::Failed.because(RecoveryError::store(dir, error)))?;
    // A record that is not JSON shows as null.
    let value = |json: Vec<u8>| serde_json::from_slice::<Value>(&json).unwrap_or_default();
    let format = records.remove(FORMAT_KEY).map(value);
    let mut records: Value = records.into_iter().map(|(key, json)| (key, value(json))).collect();
    // An export tends to end up in a bug report.
    if !with_values {
        hide_values(&mut records);
    }
    Ok(output::print_json(&json!({"format": format, "hostId": dir.host_id()?, "records": records}))?)
}

async fn read(dir: &StateDir) -> Result<Records, StoreError> {
    let file = StoreFile(dir.store());
    (|| async { file.read() }).retry(READ_BACKOFF).when(|error| matches!(error, StoreError::Damaged(_))).await
}

async fn repair(dir: &StateDir, json: bool) -> Outcome {
    let boot = Linux::inspect(&Config::default(), dir.path())?.boot_id();
    crate::agent::set_private_umask();
    let notes = recovery::repair(dir, Connection::from_environment(), &boot)
        .await
        .map_err(|error| Exit::Failed.because(error))?;
    if json {
        return Ok(output::print_json(&json!({"repaired": !notes.is_empty(), "notes": notes}))?);
    }
    output::print_lines(&notes)?;
    let summary =
        if notes.is_empty() { "the store is whole; nothing was changed" } else { "repaired; start the agent" };
    Ok(output::print(summary)?)
}
