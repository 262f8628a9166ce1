//! What a run needs, and whether that is ready for it. Needs gate starts; they never stop anything.

use std::collections::{BTreeMap, BTreeSet};

use super::{Core, RunRecord, TrackedRun, WorkloadRecord};
use crate::model::{Kind, WaitCode, Waiting};
use crate::spec::{Driver, Graph, Name};

/// Where each daemon, service and job stands, for those that need it.
pub(super) struct Gates {
    all: BTreeMap<Name, Gate>,
    /// The daemons that a task needs if it names none.
    required: Vec<Name>,
}

struct Gate {
    kind: Kind,
    is_stable: bool,
    /// How to finish "waiting for x, which". `None` if it is ready.
    shut: Option<String>,
    /// The same for a new definition, which also waits for what is new here. One that is proven must not: its tasks
    /// have to come back while a migration is under way, or has failed.
    shut_to_new: Option<String>,
}

impl Gates {
    /// How to finish "daemon x, which".
    pub fn why_shut(&self, daemon: &Name) -> &str {
        self.all.get(daemon).and_then(|gate| gate.shut.as_deref()).unwrap_or("is not ready")
    }

    /// The first thing that the run needs and cannot have, and why.
    pub fn first_shut<'a>(&'a self, run: &'a RunRecord) -> Option<(&'a Name, &'a str)> {
        let is_new =
            run.assignment.kind == Kind::Task || self.all.get(&run.assignment.name).is_none_or(|own| !own.is_stable);
        let required = self.required.iter().filter(|_| needs_all_required(run));
        run.needs.iter().chain(required).chain(&run.peers).find_map(|name| {
            let Some(gate) = self.all.get(name) else { return Some((name, "has been removed")) };
            Some((name, gate.shut_to_new.as_deref().filter(|_| is_new).or(gate.shut.as_deref())?))
        })
    }

    pub fn shut_to(&self, run: &RunRecord) -> Option<Waiting> {
        let (name, which) = self.first_shut(run)?;
        let (code, label) = match self.all.get(name).map(|gate| gate.kind) {
            Some(Kind::Service) => (WaitCode::Service, "service "),
            Some(Kind::Job) => (WaitCode::Job, "job "),
            Some(_) => (WaitCode::Daemon, "daemon "),
            None => (WaitCode::Daemon, ""),
        };
        Some(code.because(format!("waiting for {label}{name}, which {which}")))
    }
}

fn needs_all_required(run: &RunRecord) -> bool {
    run.assignment.kind != Kind::Daemon && run.needs.is_empty()
}

/// Whether the run leans on the daemon or service itself, rather than through another.
pub(super) fn needs(run: &RunRecord, other: &WorkloadRecord) -> bool {
    let is_its_driver = |csi: &Driver| run.assignment.volumes.values().any(|binding| binding.plugin == csi.plugin);
    match other.spec.daemon() {
        Some(daemon) => {
            daemon.csi.as_ref().is_some_and(is_its_driver)
                || run.needs.contains(&other.name)
                || (daemon.required && needs_all_required(run))
        }
        None => other.kind() == Kind::Service && run.peers.contains(&other.name),
    }
}

impl Core {
    pub(super) fn daemons(&self) -> impl Iterator<Item = &WorkloadRecord> {
        self.workloads.values().filter(|applied| applied.kind() == Kind::Daemon)
    }

    /// Each daemon, service and job, with what it names.
    pub(super) fn need_graph(&self) -> Graph<'_> {
        self.workloads.values().map(|applied| (&applied.name, applied.spec.needs().iter().collect())).collect()
    }

    /// The daemons among these names, and the others.
    pub(super) fn sort_needs(&self, names: &[Name]) -> (Vec<Name>, Vec<Name>) {
        names.iter().cloned().partition(|name| self.workloads.get(name).is_none_or(|it| it.kind() == Kind::Daemon))
    }

    /// The jobs whose present definition has failed, or was rolled back.
    pub(super) fn failed_jobs(&self) -> BTreeSet<&Name> {
        let has_failed = |tracked: &&TrackedRun| {
            let job = self.workloads.get(tracked.name());
            job.is_some_and(|job| !job.is_stable && job.matches(&tracked.run)) && tracked.has_failed()
        };
        let failed = self.runs.values().filter(|run| run.kind() == Kind::Job).filter(has_failed).map(TrackedRun::name);
        let rolled_back = self.workloads.values().filter(|it| it.kind() == Kind::Job && it.setback.is_some());
        failed.chain(rolled_back.map(|job| &job.name)).collect()
    }

    pub(super) fn gates(&self) -> Gates {
        let (mut live, mut next, failed_jobs) = (BTreeMap::new(), BTreeMap::new(), self.failed_jobs());
        for tracked in self.runs.values().filter(|tracked| tracked.kind() != Kind::Task) {
            if tracked.is_serving() {
                live.insert(tracked.name(), tracked);
            } else if tracked.is_live() {
                live.entry(tracked.name()).or_insert(tracked);
            } else if tracked.is_pending() {
                next.entry(tracked.name()).or_insert(tracked);
            }
        }
        let gate = |applied: &WorkloadRecord| {
            let (live, next) = (live.get(&applied.name).copied(), next.get(&applied.name).copied());
            let is_changing = applied.fallback.is_some();
            let (shut, shut_to_new) = match applied.kind() {
                Kind::Job => {
                    let which = match live {
                        _ if failed_jobs.contains(&applied.name) => Some("has failed; apply its stack to try again"),
                        _ if applied.is_stable => None,
                        _ if applied.hold.is_some() => Some("is stopped; apply its stack to start it"),
                        Some(_) => Some("is running"),
                        None => Some("has not run yet"),
                    };
                    let which = which.map(str::to_owned);
                    (which.clone().filter(|_| !applied.is_stable && !is_changing), which)
                }
                kind => (
                    self.why_not_ready(applied, live, next),
                    (kind == Kind::Service && is_changing && live.is_some_and(TrackedRun::is_serving))
                        .then(|| "is being rolled out".to_owned()),
                ),
            };
            Gate { kind: applied.kind(), is_stable: applied.is_stable, shut, shut_to_new }
        };
        let required = self.daemons().filter(|it| it.is_required()).map(|daemon| daemon.name.clone()).collect();
        Gates { all: self.workloads.values().map(|applied| (applied.name.clone(), gate(applied))).collect(), required }
    }

    fn why_not_ready(
        &self,
        applied: &WorkloadRecord,
        live: Option<&TrackedRun>,
        next: Option<&TrackedRun>,
    ) -> Option<String> {
        let failure = next.or(live).and_then(|tracked| tracked.run.past.last_failure.as_ref());
        let which = match (live, failure) {
            _ if applied.hold.is_some() => "is stopped; apply its stack to start it",
            (Some(live), _) if live.is_serving() => {
                // Its users wait for a replacement that is on its way, but not for one that may never come.
                let leaves_a_gap = live.is_daemon() && !applied.spec.overlaps();
                let on_its_way = leaves_a_gap && next.is_some() && failure.is_none() && !self.is_frozen();
                return on_its_way.then(|| "is being replaced".to_owned());
            }
            (Some(live), _) if live.report.status_unknown => "cannot be seen just now",
            (Some(live), _) if live.is_leaving() => "is stopping",
            (_, Some(failure)) => return Some(format!("is restarting: {}", failure.message)),
            (Some(_), None) => "is not ready yet",
            (None, None) if next.is_some() || self.is_dormant(applied) => "has not started yet",
            (None, None) if applied.spec.count() == 0 => "has a count of 0",
            (None, None) => "has stopped for good; apply its stack to start it",
        };
        Some(which.to_owned())
    }
}
