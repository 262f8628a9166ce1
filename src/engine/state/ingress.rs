//! The table that the system daemons are given, and what they have said about it. None of this is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Index, State, TrackedRun, WorkloadRecord};
use crate::base::clock::Moment;
use crate::model::ingress::{Report, Table, Traffic};
use crate::model::{ReleaseNumber, RunId};
use crate::spec::{AcmeConfig, IngressConfig, Name, Route, ServicePort};

/// What the agent knows of its ingress when it starts.
#[derive(Default)]
pub struct IngressInfo {
    pub config: IngressConfig,
    pub acme: AcmeConfig,
    /// The folder of the host that the system daemons mount.
    pub folder: String,
    pub folder_id: String,
    /// Tells this build of the executable from every other.
    pub build: String,
}

#[derive(Clone, Default)]
pub struct IngressState {
    table: Arc<Table>,
    /// The latest report of each daemon that is connected.
    reports: BTreeMap<RunId, Arc<Report>>,
    /// Since when each daemon has owed a report and has sent none.
    silent_since: BTreeMap<RunId, Moment>,
    /// The ports and routes of each service that has any, with the number of the first table that had them so.
    exposures: BTreeMap<Name, (Arc<Exposure>, u64)>,
    comparisons: BTreeMap<Name, Comparison>,
}

type Exposure = (BTreeMap<Name, ServicePort>, Vec<Route>);

/// How a service's new and old tasks have answered while both served.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Comparison {
    /// The release and the generation of the new tasks.
    version: (ReleaseNumber, u32),
    pub new: Answers,
    pub old: Answers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Answers {
    pub requests: u64,
    pub errors: u64,
}

fn version(workload: &WorkloadRecord) -> (ReleaseNumber, u32) {
    (workload.status.release, workload.status.generation)
}

impl State {
    pub fn table(&self) -> &Arc<Table> {
        &self.ingress.table
    }

    /// Gives the table the next number if it differs from the last, and notes for each changed run that this table has
    /// it as it now is. Returns whether either was so.
    pub fn set_table(&mut self, mut table: Table) -> bool {
        table.number = self.ingress.table.number;
        let has_changed = table != *self.ingress.table;
        if has_changed {
            table.number += 1;
            self.ingress.table = Arc::new(table);
        }
        let number = self.ingress.table.number;
        self.note_exposures(number);
        let unlisted = self.runs.copy_of(&Index::Unlisted);
        for run in &unlisted {
            self.runs.update(run.id(), |run| run.listed_in = Some(number));
        }
        has_changed || !unlisted.is_empty()
    }

    fn note_exposures(&mut self, number: u64) {
        let exposures = &mut self.ingress.exposures;
        exposures.retain(|name, (exposure, _)| {
            let spec = self.workloads.get(name).map(|workload| workload.spec());
            spec.is_some_and(|spec| *spec.ports() == exposure.0 && spec.routes() == exposure.1)
        });
        for (name, workload) in &self.workloads {
            let spec = workload.spec();
            if !spec.ports().is_empty() && !exposures.contains_key(name) {
                exposures.insert(name.clone(), (Arc::new((spec.ports().clone(), spec.routes().to_vec())), number));
            }
        }
    }

    /// The number of the first table that had the service's ports and routes as they are now.
    pub fn ports_listed_in(&self, service: &Name) -> Option<u64> {
        self.ingress.exposures.get(service).map(|(_, number)| *number)
    }

    /// The latest report of a system daemon's run, while that is connected.
    pub fn daemon_report(&self, run: &RunId) -> Option<&Report> {
        self.ingress.reports.get(run).map(Arc::as_ref)
    }

    pub fn record_daemon_report(&mut self, report: Report) {
        self.ingress.silent_since.remove(&report.run);
        self.ingress.reports.insert(report.run.clone(), Arc::new(report));
    }

    /// Notes which daemons owe a report now, and returns since when each has been silent.
    pub fn note_silent_daemons(&mut self, now: Moment, runs: Vec<RunId>) -> BTreeMap<RunId, Moment> {
        let earlier = std::mem::take(&mut self.ingress.silent_since);
        self.ingress.silent_since.extend(runs.into_iter().map(|run| (run.clone(), *earlier.get(&run).unwrap_or(&now))));
        self.ingress.silent_since.clone()
    }

    pub fn forget_daemon_report(&mut self, run: &RunId) {
        self.ingress.reports.remove(run);
    }

    /// Counts the answers of each service whose new and old tasks serve side by side. Returns whether there was one.
    pub fn record_traffic(&mut self, traffic: &Traffic) -> bool {
        let is_compared = |service: &WorkloadRecord| {
            let mut serving = self.runs.of_workload(&service.name).filter(|run| run.is_serving());
            serving.clone().any(|run| service.is_current(run)) && serving.any(|run| !service.is_current(run))
        };
        let rolling_out = self.workloads.values().filter(|service| service.is_rolling_out() && is_compared(service));
        let compared: BTreeMap<_, _> = rolling_out.map(|service| (&service.name, service)).collect();
        let comparisons = &mut self.ingress.comparisons;
        comparisons.retain(|name, so_far| compared.get(name).is_some_and(|it| version(it) == so_far.version));

        for target in &traffic.targets {
            let Some(run) = self.runs.get(&target.run).filter(|run| TrackedRun::is_serving(run)) else { continue };
            let Some(service) = compared.get(run.name()) else { continue };
            let empty = Comparison { version: version(service), ..Comparison::default() };
            let comparison = comparisons.entry(service.name.clone()).or_insert(empty);
            let answers = if service.is_current(run) { &mut comparison.new } else { &mut comparison.old };
            answers.requests += target.requests;
            answers.errors += target.errors;
        }
        !comparisons.is_empty()
    }

    /// How the tasks of the service's present rollout compare with the old ones so far.
    pub fn comparison(&self, service: &WorkloadRecord) -> Option<Comparison> {
        self.ingress.comparisons.get(&service.name).copied().filter(|so_far| so_far.version == version(service))
    }

    pub fn forget_comparison(&mut self, service: &Name) {
        self.ingress.comparisons.remove(service);
    }
}
