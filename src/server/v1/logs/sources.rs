//! Chooses the containers that a query reads: those that the engine has on record, and those in the archive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::target::{Mention, Target, Typed};
use crate::archive::{Archive, KeptLog};
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::engine::EngineHandle;
use crate::model::api_v1::LogQuery;
use crate::model::{Event, EventKind, LogSources, RequestError, RunId, Runs, Snapshot};
use crate::spec::Name;

#[derive(Default)]
pub struct Sources {
    pub on_record: LogSources,
    /// The logs of removed containers, oldest run first.
    pub kept: Vec<Arc<KeptLog>>,
    /// For each name, the last run that the query asks for and whose output is not all there.
    pub lost: Vec<LostRun>,
}

pub struct LostRun {
    pub name: Name,
    pub run: RunId,
    pub ended_at: Timestamp,
}

/// All that is known of past runs.
struct Past {
    events: Vec<Arc<Event>>,
    snapshot: Arc<Snapshot>,
    /// The runs on record. The snapshot has only the last of each daemon.
    recorded_runs: BTreeSet<RunId>,
    logs: Vec<Arc<KeptLog>>,
}

pub async fn find(engine: &EngineHandle, archive: &Archive, query: &LogQuery) -> Result<Sources, RequestError> {
    let runs = query.selector().runs;
    let typed = query.target.as_deref().map(Typed::new);
    let mut on_record = engine.log_sources(query.selector()).await;
    let is_enough = |found: &LogSources| match typed {
        Some(typed) => !found.sources.is_empty() && typed.is_on_record(&engine.snapshot()),
        None => true,
    };
    if runs != Runs::All && on_record.as_ref().is_ok_and(is_enough) {
        return Ok(Sources { on_record: on_record?, ..Sources::default() });
    }

    let past = Past::read(engine, archive).await?;
    let (target, is_gone) = match &query.target {
        Some(text) => past.resolve(engine, text).await?,
        None => (Target::Host, false),
    };
    if is_gone {
        on_record = Ok(LogSources::default());
    }
    if runs != Runs::All && on_record.as_ref().is_ok_and(|found| !found.sources.is_empty()) {
        return Ok(Sources { on_record: on_record?, ..Sources::default() });
    }

    let mut kept: Vec<_> = past.logs.iter().filter(|log| target.includes(Mention::of_log(log))).cloned().collect();
    let mut lost = past.lost_runs(&target);
    if kept.is_empty() && !lost.is_empty() && (is_gone || (runs == Runs::Previous && on_record.is_err())) {
        let target = query.target.as_deref().unwrap_or("this host");
        return Err(RequestError::NotFound(format!(
            "the output of {target} is no longer kept; the settings logs.max_age and logs.max_size limit what is"
        )));
    }
    if let Some(container) = &query.container {
        let known: BTreeSet<_> = kept.iter().map(|log| &log.container).collect();
        if is_gone && !known.contains(container) {
            let known = listed(known);
            return Err(RequestError::NotFound(format!("there is no container {container}; choose among [{known}]")));
        }
        kept.retain(|log| log.container == *container);
    }
    let on_record = if kept.is_empty() { on_record? } else { on_record.unwrap_or_default() };

    // A container is on record for a moment after its output has been copied.
    let recorded_ids: BTreeSet<_> = on_record.sources.iter().map(|source| &source.id).collect();
    kept.retain(|log| !recorded_ids.contains(&log.runtime_id));
    let mut kept_runs = oldest_run_first(&kept);
    let mut since = query.since;
    if runs != Runs::All {
        kept_runs = last_of_each_slot(kept_runs);
        since = since.max(kept_runs.iter().copied().flatten().map(|log| log.ended_at()).min());
    }
    // A log can have entries that were stamped just after its container's exit, but none from after it was copied.
    let kept = kept_runs.into_iter().flatten().filter(|log| Some(log.kept_at) >= query.since).cloned().collect();
    lost.retain(|lost| Some(lost.ended_at) >= since);
    Ok(Sources { on_record, kept, lost })
}

/// Groups logs by their run. Those of one run must be adjacent.
fn oldest_run_first(logs: &[Arc<KeptLog>]) -> Vec<&[Arc<KeptLog>]> {
    let mut runs: Vec<_> = logs.chunk_by(|one, next| one.run == next.run).collect();
    runs.sort_by_key(|run| run.iter().map(|log| log.ended_at()).max());
    runs
}

fn last_of_each_slot(runs: Vec<&[Arc<KeptLog>]>) -> Vec<&[Arc<KeptLog>]> {
    let by_slot: BTreeMap<_, _> =
        runs.into_iter().map(|run| ((run[0].kind, &run[0].name, run[0].replica), run)).collect();
    by_slot.into_values().collect()
}

impl Past {
    /// A run is on record before it has an event, and in the archive before it leaves the record. Reading in this order
    /// therefore takes no run for lost that is not.
    async fn read(engine: &EngineHandle, archive: &Archive) -> Result<Past, RequestError> {
        let events = engine.history().await.borrow().events.iter().cloned().collect();
        let recorded_runs = engine.runs(None).await?.into_iter().map(|run| run.assignment.run).collect();
        Ok(Past { events, snapshot: engine.snapshot(), recorded_runs, logs: archive.logs().await })
    }

    /// Returns what the target stands for, and whether the engine has forgotten that.
    async fn resolve(&self, engine: &EngineHandle, text: &str) -> Result<(Target, bool), RequestError> {
        let typed = Typed::new(text);
        let selected = engine.resolve(text.to_owned()).await.map(|selection| typed.widen(&selection, &self.snapshot));
        let mut mentions: Vec<_> = self.logs.iter().map(|log| Mention::of_log(log)).collect();
        mentions.extend(self.events.iter().filter_map(|event| Mention::of_event(event)));
        mentions.extend(self.snapshot.tasks.iter().map(|task| Mention::of_task(task)));

        let may_be_gone = !typed.is_on_record(&self.snapshot);
        if may_be_gone && let Some(target) = typed.find_by_name(&mentions)? {
            return Ok((target, true));
        }
        match selected {
            Ok(Some(target)) => Ok((target, false)),
            Ok(None) => Err(RequestError::NotFound(format!("{text} has just changed; try again"))),
            Err(error) if may_be_gone => Ok((typed.find_by_id(&mentions)?.ok_or(error)?, true)),
            Err(error) => Err(error),
        }
    }

    /// Finds the lost runs by the events, and by the kept logs that name the run before them.
    fn lost_runs(&self, target: &Target) -> Vec<LostRun> {
        let mut logs_by_run = BTreeMap::new();
        for log in &self.logs {
            *logs_by_run.entry(&log.run).or_insert(0) += 1;
        }
        let mut lost = Vec::new();
        for log in &self.logs {
            if let Some(previous) = log.previous.as_ref().filter(|previous| !logs_by_run.contains_key(&previous.run))
                && target.includes(Mention { task: Some(&previous.run.task), ..Mention::of_log(log) })
            {
                lost.push(LostRun { name: log.name.clone(), run: previous.run.clone(), ended_at: previous.at });
            }
        }

        let mut exits_by_run = BTreeMap::new();
        for event in &self.events {
            let Some(mention) = Mention::of_event(event).filter(|mention| target.includes(*mention)) else { continue };
            let (Some(task), Some(attempt)) = (event.task.clone(), event.attempt) else { continue };
            let run = RunId { task, attempt };
            let exits = exits_by_run.entry(run.clone()).or_insert(0);
            match event.event {
                EventKind::Exited | EventKind::OutOfMemory | EventKind::Killed => *exits += 1,
                // The events of the containers may be too old to be there, and Docker may have lost the containers.
                EventKind::Started => {}
                EventKind::Stopped if event.exit_code.is_some() => {}
                _ => continue,
            }
            if (*exits).max(1) > logs_by_run.get(&run).copied().unwrap_or(0) {
                lost.push(LostRun { name: mention.name.clone(), run, ended_at: event.at });
            }
        }

        lost.retain(|lost| !self.recorded_runs.contains(&lost.run));
        lost.sort_by_key(|lost| lost.ended_at);
        let last_by_name: BTreeMap<_, _> = lost.into_iter().map(|lost| (lost.name.clone(), lost)).collect();
        last_by_name.into_values().collect()
    }
}
