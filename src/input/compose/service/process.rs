//! Reads what a service runs, as whom, how it is stopped, and where its output goes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::Draft;
use crate::input::compose::values::{api_fields, text_map};
use crate::input::compose::words;
use crate::input::field::{Field, Object};
use crate::spec::LogConfiguration;

/// Docker's default, which is a third of ECS's.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub fn read(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    let (command, entry_point) = (keys.get("command"), keys.get("entrypoint"));
    draft.hide_if_interpolated("command", &command);
    draft.hide_if_interpolated("entryPoint", &entry_point);

    let container = &mut draft.container;
    container.command = words_of(&command);
    container.entry_point = words_of(&entry_point);
    if container.entry_point.is_empty() && !entry_point.node().is_null() {
        draft.options.request.insert("Entrypoint".to_owned(), json!([]));
    }
    container.working_directory = keys.get("working_dir").trimmed_text();
    container.user = keys.get("user").trimmed_text();
    container.linux.has_init = keys.get("init").is_true();
    container.linux.has_stdin = keys.get("stdin_open").is_true();
    container.linux.has_terminal = keys.get("tty").is_true();
    container.stop_timeout = Some(keys.get("stop_grace_period").duration().unwrap_or(STOP_TIMEOUT));
    container.log_configuration = keys.get("logging").object(|logging| {
        Some(LogConfiguration {
            log_driver: logging.get("driver").trimmed_text().unwrap_or_default(),
            options: text_map(&logging.get("options")),
            secret_options: BTreeMap::new(),
        })
    });
    draft.options.request.extend(api_fields(json!({"StopSignal": keys.get("stop_signal").trimmed_text()})));
}

fn words_of(field: &Field<'_>) -> Vec<String> {
    if !field.is_text() {
        return field.list(Field::text);
    }
    match words::split(&field.text().unwrap_or_default()) {
        Ok((words, is_cut)) => {
            if is_cut {
                field.warn("as in Compose, no shell runs this, and it ends at its first operator; write sh -c \"...\"");
            }
            words
        }
        Err(message) => field.reject(message).unwrap_or_default(),
    }
}
