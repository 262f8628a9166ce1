//! `store export` and `store repair`, which work on the state directory itself.

use std::time::Duration;

use serde_json::{Value, json};

use crate::adapters::docker::Connection;
use crate::adapters::linux::{Linux, StateDir};
use crate::adapters::redb::{FORMAT_KEY, StoreFile};
use crate::agent::recovery;
use crate::agent::recovery::RecoveryError;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::model::StopReason;
use crate::ports::host::Host;
use crate::ports::store::{Records, StoreError};
use crate::spec::Config;

/// A copy that is taken while an agent commits looks damaged, and the next one does not.
const READS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(50);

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
    if !with_values {
        hide_values(&mut records);
    }
    Ok(output::print_json(&json!({"format": format, "hostId": dir.host_id()?, "records": records}))?)
}

async fn read(dir: &StateDir) -> Result<Records, StoreError> {
    let file = StoreFile(dir.store());
    for _ in 1..READS {
        match file.read() {
            Err(StoreError::Damaged(_)) => tokio::time::sleep(PAUSE).await,
            settled => return settled,
        }
    }
    file.read()
}

/// An export tends to end up in a bug report.
fn hide_values(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_values),
        Value::Object(fields) => {
            fields.get_mut("mountFlags").into_iter().for_each(|flags| *flags = "(hidden)".into());
            // As ECS has them: a list of names and values.
            let listed = fields.get_mut("environment").and_then(Value::as_array_mut).into_iter().flatten();
            listed.filter_map(|variable| variable.get_mut("value")).for_each(|value| *value = "(hidden)".into());
            for (key, field) in fields {
                match field.as_object_mut().filter(|_| {
                    ["environment", "options", "driverOpts", "parameters", "context", "publish_context"]
                        .contains(&key.as_str())
                }) {
                    Some(private) => private.values_mut().for_each(|value| *value = "(hidden)".into()),
                    None => hide_values(field),
                }
            }
        }
        Value::String(text) => text.truncate(StopReason::without_quote(text).len()),
        _ => {}
    }
}

async fn repair(dir: &StateDir, json: bool) -> Outcome {
    let boot = Linux::inspect(&Config::default(), dir.path())?.boot_id();
    crate::agent::keep_files_private();
    let notes =
        recovery::repair(dir, Connection::from_environment(), &boot).await.map_err(|e| Exit::Failed.because(e))?;
    if json {
        return Ok(output::print_json(&json!({"repaired": !notes.is_empty(), "notes": notes}))?);
    }
    notes.iter().try_for_each(output::print)?;
    Ok(output::print(if notes.is_empty() {
        "the store is whole; nothing was changed"
    } else {
        "repaired; start the agent"
    })?)
}
