//! Applies the stacks directory when the agent starts, and for a `reload` from another machine.

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use std::path::Path;

use crate::adapters::docker::{BuildPolicy, Connection};
use crate::engine::EngineHandle;
use crate::input::{self, NoteKind, Read};
use crate::model::api_v1::ReloadRequest;
use crate::model::{Apply, ApplyResult, ApplySource, ChangeKind, RequestError};
use crate::spec::{Config, Stack};

pub const NOT_SET: &str = "this agent has no stacks directory; set stacks.dir in its configuration, and restart it";

/// The configured stacks directory, if it exists.
pub fn find(config: &Config) -> Option<&Path> {
    config.stacks_dir.as_deref().filter(|dir| dir.exists())
}

/// Whether applying `dir` may build an image, which takes too long for the agent's start to wait.
pub fn has_builds(dir: &Path) -> bool {
    input::stacks_in(dir).is_ok_and(|found| found.iter().any(|read| !read.builds.is_empty()))
}

/// Applies all the stacks in `dir` or none of them, and logs each change.
///
/// A drained host gives [`RequestError::Drained`], after which the caller can use [`apply_after_drain`].
pub async fn apply(engine: &EngineHandle, dir: &Path) -> Result<(), RequestError> {
    let found = input::stacks_in(dir)?;
    build(&found, BuildPolicy::Missing).await?;
    let stacks = found.into_iter().map(|read| read.value).collect();
    let result = engine.apply(Apply { stacks, source: ApplySource::Startup, ..Apply::default() }).await?;
    for change in result.changes {
        if change.change != ChangeKind::Unchanged {
            tracing::info!("{change}");
        }
    }
    Ok(())
}

/// Does what the command `reload` does on the host. The reader's warnings come back as notes.
pub async fn reload(
    engine: &EngineHandle,
    dir: &Path,
    &ReloadRequest { prune, dry_run, show_values, pull, no_build }: &ReloadRequest,
    by: Option<String>,
) -> Result<ApplyResult, RequestError> {
    let found = input::stacks_in(dir)?;
    if !dry_run {
        build(&found, BuildPolicy::of(no_build, pull)).await?;
    }
    let warnings = found.iter().flat_map(|read| &read.notes).filter(|note| note.kind == NoteKind::Warning);
    let warnings: Vec<_> = warnings.map(|note| format!("warning: {}", note.about)).collect();
    let stacks = found.into_iter().map(|read| read.value).collect();
    let source = ApplySource::Reload;
    let mut result =
        engine.apply(Apply { stacks, prune, dry_run, show_values, pull, source, by, ..Apply::default() }).await?;
    result.notes.extend(warnings);
    Ok(result)
}

async fn build(found: &[Read<Stack>], policy: BuildPolicy) -> Result<(), RequestError> {
    for build in found.iter().flat_map(|read| &read.builds) {
        let built = Connection::from_environment().build(build, policy).await;
        built.map_err(|error| RequestError::Docker(error.to_string()))?;
    }
    Ok(())
}

/// Waits until the host is no longer drained, and then applies `dir`. Does nothing if the engine ends first.
pub async fn apply_after_drain(engine: &EngineHandle, dir: &Path) -> Result<(), RequestError> {
    let has_resumed = engine.snapshots().wait_for(|snapshot| snapshot.host.drain.is_none()).await.is_ok();
    if has_resumed { apply(engine, dir).await } else { Ok(()) }
}
