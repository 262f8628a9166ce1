//! `GET /logs`: merges the output of a target's containers into one stream of lines.

mod follower;
mod gaps;
mod lines;
mod sources;
mod target;

use std::sync::Arc;

use futures::{StreamExt, stream};

use self::lines::{Lines, read_container, read_kept};
use self::sources::Sources;
use crate::archive::ArchivingRuntime;
use crate::engine::EngineHandle;
use crate::model::api_v1::LogQuery;
use crate::model::{RequestError, Runs};
use crate::ports::runtime::LogOptions;

/// Gives the lines that the query asks for. Docker and the archive are read no faster than the stream is, so a slow
/// client costs no memory.
pub async fn read(
    engine: EngineHandle,
    runtime: Arc<ArchivingRuntime>,
    query: LogQuery,
) -> Result<Lines, RequestError> {
    let mut snapshots = engine.snapshots();
    snapshots.mark_unchanged();
    let mut sources = sources::find(&engine, runtime.archive(), &query).await?;
    // The plain logs of the whole host leave out the runs that had ended before the request.
    let skips_ended = query.target.is_none() && query.selector().runs == Runs::Latest;
    let skipped = sources.on_record.sources.extract_if(.., |source| skips_ended && source.run_has_ended).collect();
    if query.list {
        return Ok(stream::iter(gaps::list(&runtime, &query, sources).await).boxed());
    }

    let Sources { on_record, kept, .. } = sources;
    let options = LogOptions { tail: query.tail, follow: query.follow, after: query.since, before: query.until };
    let later = if query.follow {
        follower::follow(engine, runtime.clone(), query, snapshots, on_record, skipped)
    } else {
        let runtime = runtime.clone();
        stream::iter(on_record.sources).flat_map(move |source| read_container(&runtime, source, options)).boxed()
    };
    let earlier = stream::iter(kept).flat_map(move |log| read_kept(runtime.archive(), &log, options));
    Ok(earlier.chain(later).boxed())
}
