//! Finds out whether Docker may have rotated a part of a log away.
//!
//! Docker's API does not tell, so this looks at the log's files. That works only for an agent that may read Docker's
//! folders, and only for a log of at least two files.

use std::path::Path;

use bollard::models::ContainerInspectResponse;

use super::observe;

/// How many files the `local` driver keeps by default, and so does the copy that Docker keeps for any other driver.
const DEFAULT_FILES: u32 = 5;

/// Whether the log has as many files as it may have. From then on, each rotation deletes the oldest.
pub async fn has_all_its_files(response: &ContainerInspectResponse) -> bool {
    let Some(oldest) = oldest_file(response) else { return false };
    for path in [format!("{oldest}.gz"), oldest] {
        if tokio::fs::try_exists(path).await.unwrap_or(false) {
            return true;
        }
    }
    false
}

/// The path that the log's oldest file has once the log has all its files.
fn oldest_file(response: &ContainerInspectResponse) -> Option<String> {
    let id = response.id.as_ref()?;
    let (file, option) = match response.host_config.as_ref()?.log_config.as_ref()?.typ.as_deref()? {
        "json-file" => (format!("{id}-json.log"), "max-file"),
        "local" => ("local-logs/container.log".to_owned(), "max-file"),
        _ => ("container-cached.log".to_owned(), "cache-max-file"),
    };
    let files = match observe::log_options(response).find(|(key, _)| *key == option) {
        Some((_, count)) => count.parse().ok()?,
        None => DEFAULT_FILES,
    };
    // The file with the host name may be in the folder of another container, whose network this one shares.
    let containers = Path::new(response.hostname_path.as_ref()?).parent()?.parent()?;
    Some(format!("{}/{id}/{file}.{}", containers.display(), files.checked_sub(1)?))
}
