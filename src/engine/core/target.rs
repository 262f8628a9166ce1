//! What a name or an id stands for, and `stop` and `remove`, which take one.

use itertools::Itertools;

use super::needs::needs;
use super::records::StopRequest;
use super::volumes::Volume;
use super::{Core, TrackedRun};
use crate::base::clock::Now;
use crate::base::text::{listed, suggestion};
use crate::model::{Kind, RequestError, RunId, Selection, Stop, StopCode};

/// A shorter id is too likely to be the start of a mistyped name.
const ID_MIN: usize = 6;

/// What a target is wanted for. Only a request that changes nothing may take the likeliest of several meanings.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Read,
    Exec,
    Restart,
    Stop,
}

/// One thing that a target can stand for, with the target that stands for it alone.
struct Meaning {
    spelling: String,
    selection: Selection,
}

impl Core {
    /// The first of these that fits: a daemon, service or job, a family of one-offs, a stack, the start of one task's id.
    /// A target such as `stack/shop` says which it is.
    pub fn resolve(&self, target: &str) -> Result<Selection, RequestError> {
        self.resolve_for(target, Purpose::Read)
    }

    pub(super) fn resolve_all<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a String>,
        purpose: Purpose,
    ) -> Result<Selection, RequestError> {
        let each: Vec<_> = targets.into_iter().map(|target| self.resolve_for(target, purpose)).try_collect()?;
        Ok(Selection {
            workloads: each.iter().flat_map(|it| &it.workloads).unique_by(|name| name.as_str()).cloned().collect(),
            tasks: each.iter().flat_map(|it| &it.tasks).unique_by(|id| id.as_str()).cloned().collect(),
        })
    }

    pub(super) fn resolve_for(&self, target: &str, purpose: Purpose) -> Result<Selection, RequestError> {
        let (kind, name) = target.split_once('/').map_or((None, target), |(kind, name)| (Some(kind), name));
        let is_of_its_kind = |it: &Meaning| kind.is_none_or(|kind| it.spelling.split('/').next() == Some(kind));
        let mut found: Vec<_> = self.by_name(name).into_iter().filter(is_of_its_kind).collect();
        if purpose == Purpose::Restart && found.len() > 1 {
            // A one-off cannot be restarted.
            found.retain(|it| it.selection.tasks.is_empty());
        }
        if matches!(purpose, Purpose::Read | Purpose::Exec) {
            found.truncate(1);
        }
        let is_id = name.len() >= if purpose == Purpose::Read { 1 } else { ID_MIN };
        if is_id && (found.is_empty() || matches!(purpose, Purpose::Restart | Purpose::Stop)) {
            found.extend(self.by_id(name).into_iter().filter(is_of_its_kind));
        }
        // A stack of one service is that service.
        found.dedup_by(|one, other| one.selection == other.selection);
        match &found[..] {
            [] => Err(self.unknown(name, is_id)),
            [only] => Ok(only.selection.clone()),
            several => {
                let choices = listed(several.iter().map(|it| &it.spelling));
                Err(RequestError::NotFound(format!("{target:?} fits several things; write one of {choices}")))
            }
        }
    }

    fn by_name(&self, name: &str) -> Vec<Meaning> {
        let family = self.select(|tracked| tracked.kind() == Kind::Task && tracked.name().as_str() == name);
        let stack = self.workloads.values().filter(|it| it.stack.as_str() == name).map(|it| it.name.clone());
        let own = self.workloads.get(name);
        let all = [
            (
                own.map(|it| it.kind().to_string()).unwrap_or_default(),
                Vec::from_iter(own.map(|it| it.name.clone())),
                Vec::new(),
            ),
            ("family".to_owned(), Vec::new(), family.into_iter().map(|run| run.task).collect()),
            ("stack".to_owned(), stack.collect(), Vec::new()),
        ];
        let meaning = |(kind, workloads, tasks)| Meaning {
            spelling: format!("{kind}/{name}"),
            selection: Selection { workloads, tasks },
        };
        all.into_iter().map(meaning).filter(|it| it.selection != Selection::default()).collect()
    }

    /// A daemon's id stands for the daemon.
    fn by_id(&self, start: &str) -> Vec<Meaning> {
        let long = RunId::from_long(start);
        let start = long.as_ref().map_or(start, |run| run.task.as_str());
        let runs = self.runs.values().filter(|run| run.id().task.as_str().starts_with(start));
        let meaning = |run: &TrackedRun| Meaning {
            spelling: format!("task/{}", run.id().task),
            selection: match self.workloads.get(run.name()).filter(|_| run.is_daemon()) {
                Some(daemon) => Selection { workloads: vec![daemon.name.clone()], tasks: Vec::new() },
                None => Selection { workloads: Vec::new(), tasks: vec![run.id().task.clone()] },
            },
        };
        runs.map(meaning).collect()
    }

    fn unknown(&self, name: &str, is_long_enough: bool) -> RequestError {
        if self.volumes.contains_key(name) {
            return RequestError::NotFound(format!("{name} is a volume; see `longshore volume --help`"));
        }
        let names = self.workloads.values().flat_map(|applied| [&applied.name, &applied.stack]);
        let names = names.chain(self.runs.values().map(TrackedRun::name)).chain(self.volumes.keys());
        let fix = match suggestion(name, names.map(|name| name.as_str()).filter(|other| *other != name)) {
            _ if !is_long_enough && !name.is_empty() && !self.by_id(name).is_empty() => {
                format!("if it is the start of an id, give at least {ID_MIN} characters")
            }
            Some(fix) => fix,
            None => "`longshore ps --all` shows what there is".to_owned(),
        };
        RequestError::NotFound(format!("there is no daemon, service, job or task {name:?}; {fix}"))
    }

    /// Stops this run alone, so a daemon or a service gets another.
    pub fn stop_run(&mut self, now: Now, run: &RunId, reason: String) -> Result<(), RequestError> {
        let tracked =
            self.runs.get_mut(run).ok_or_else(|| RequestError::NotFound(format!("there is no task {}", run.task)))?;
        tracked.stop(now, StopCode::Requested.because(reason));
        Ok(())
    }

    pub fn stop(&mut self, now: Now, request: &Stop) -> Result<Selection, RequestError> {
        let selection = self.resolve_all([&request.target].into_iter().chain(&request.others), Purpose::Stop)?;
        for name in &selection.workloads {
            let applied = &self.workloads[name];
            let (going, staying): (Vec<_>, Vec<_>) =
                self.live().filter(|user| needs(&user.run, applied)).partition(|user| user.is_in(&selection));
            let is_up = self
                .runs
                .values()
                .any(|run| run.kind() != Kind::Task && run.name() == name && !run.has_ended() && !run.is_leaving());
            let pinned = self.volumes_on(applied).filter(|volume| volume.record.is_pinned).map(Volume::label);
            let staying = listed(staying.into_iter().map(TrackedRun::label).chain(pinned));
            if applied.kind() == Kind::Daemon && is_up && !staying.is_empty() && !request.force {
                return Err(RequestError::InUse(format!(
                    "daemon {name} is needed by {staying}; stop them first, or use --force"
                )));
            }
            let after = going.into_iter().filter(|_| is_up).map(|user| user.id().clone()).collect();
            let hold = StopRequest {
                remove: request.remove || applied.is_being_removed(),
                after,
                after_volumes: is_up && staying.is_empty() && !request.force,
            };
            self.workloads.entry(name.clone()).and_modify(|applied| applied.hold = Some(hold));
        }
        for task in self.runs.values_mut().filter(|tracked| selection.tasks.contains(&tracked.id().task)) {
            task.stop(now, StopCode::Requested.because("stopped by request"));
            task.run.discard |= request.remove;
        }
        Ok(selection)
    }
}

impl TrackedRun {
    pub(super) fn is_in(&self, selection: &Selection) -> bool {
        selection.has(self.kind(), self.name(), &self.id().task)
    }
}
