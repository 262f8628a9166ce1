//! Applies the stacks directory when the agent starts.

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use std::path::Path;

use crate::adapters::docker::{BuildPolicy, Connection};
use crate::engine::EngineHandle;
use crate::input;
use crate::model::{Apply, ApplySource, ChangeKind, RequestError};
use crate::spec::Config;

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
    for build in found.iter().flat_map(|read| &read.builds) {
        let built = Connection::from_environment().build(build, BuildPolicy::Missing).await;
        built.map_err(|error| RequestError::Docker(error.to_string()))?;
    }
    let stacks = found.into_iter().map(|read| read.value).collect();
    let result = engine.apply(Apply { stacks, source: ApplySource::Startup, ..Apply::default() }).await?;
    for change in result.changes {
        if change.change != ChangeKind::Unchanged {
            tracing::info!("{change}");
        }
    }
    Ok(())
}

/// Waits until the host is no longer drained, and then applies `dir`. Does nothing if the engine ends first.
pub async fn apply_after_drain(engine: &EngineHandle, dir: &Path) -> Result<(), RequestError> {
    let has_resumed = engine.snapshots().wait_for(|snapshot| snapshot.host.drain.is_none()).await.is_ok();
    if has_resumed { apply(engine, dir).await } else { Ok(()) }
}
