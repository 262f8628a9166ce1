//! What `host ls`, `status --fleet` and `why --fleet` say.

use super::Placer;
use super::records::WorkloadRecord;
use super::rules::is_once_job;
use crate::model::api_v1::ExplanationResponse;
use crate::model::fleet::{HostRecord, HostRow, HostState, Liveness, Overview, WorkloadFacts};
use crate::model::{HostId, Kind, RequestError, StopCode, WorkloadState, WorkloadStatus};

/// A command stops waiting at this many failures in a row. A failure that will not pass by itself counts as that many.
const HOPELESS: u32 = 3;

impl Placer {
    pub(super) fn overview(&self) -> Overview {
        let hosts = self.stored.hosts.iter().filter(|(_, host)| host.state != HostState::Removed);
        let mut hosts: Vec<_> = hosts.map(|(id, host)| self.host_row(id, host)).collect();
        hosts.sort_by(|one, other| one.name.cmp(&other.name));
        let mut workloads: Vec<_> = self.stored.workloads.values().map(|it| self.workload_status(it)).collect();
        workloads.sort_by_key(|status| status.kind);
        Overview { leader: self.leader.clone(), frozen: self.frozen(), hosts, workloads }
    }

    fn host_row(&self, id: &HostId, host: &HostRecord) -> HostRow {
        let facts = self.report_of(id).map(|report| &report.facts);
        let mut reserved = self.by_host.get(id).map(|(_, reserved)| reserved.clone()).unwrap_or_default();
        facts.iter().for_each(|facts| reserved.add(&facts.reserved_locally));
        let has_volume = self.stored.claims.values().any(|claim| claim.host == *id && claim.volume.is_some());
        let is_leaving = host.state == HostState::Draining
            && (has_volume || self.workloads_on(id).any(|it| !it.shares[id].is_leaving));
        HostRow {
            id: id.clone(),
            name: host.profile.name.clone(),
            address: host.profile.address,
            labels: host.profile.labels.clone(),
            is_manager: host.is_manager,
            is_leader: *id == self.leader,
            state: host.state,
            liveness: self.liveness(id),
            is_current: self.obeyed_orders(id).is_some() && !is_leaving,
            tasks: facts.iter().flat_map(|facts| facts.workloads.values()).map(|workload| workload.unended).sum(),
            capacity: facts.map(|facts| facts.capacity),
            reserved,
        }
    }

    /// What the hosts that are not lost say of the workload, and whether each has its target.
    fn live_facts<'a>(
        &'a self,
        workload: &'a WorkloadRecord,
    ) -> impl Iterator<Item = (&'a WorkloadFacts, bool)> + Clone {
        workload.shares.keys().filter(|host| self.liveness(host) != Liveness::Lost).filter_map(|host| {
            let report = self.report_of(host)?;
            Some((
                report.facts.workloads.get(&workload.name)?,
                report.revisions.get(&workload.name) == Some(&workload.target),
            ))
        })
    }

    pub(super) fn serving(&self, workload: &WorkloadRecord) -> u32 {
        self.live_facts(workload).map(|(facts, _)| facts.serving).sum()
    }

    /// Why the target will not come to run without a change.
    fn lasting_failure(&self, workload: &WorkloadRecord) -> Option<String> {
        let elsewhere = |host: &HostId| workload.kind == Kind::Service && workload.shares.contains_key(host);
        let refusal = self.refusals(workload).into_iter().find(|(host, _)| !elsewhere(host));
        let unplaced = workload
            .refused
            .first_key_value()
            .filter(|_| self.unfinished.get(&workload.name).is_some_and(Option::is_some));
        let refusal = refusal.or(unplaced).map(|(host, why)| format!("host {} refuses it: {why}", self.name_of(host)));
        workload.failure.clone().or(refusal)
    }

    pub(super) fn workload_status(&self, workload: &WorkloadRecord) -> WorkloadStatus {
        let spec = &self.revision(&workload.target).spec;
        let current = self.live_facts(workload).filter(|(_, is_current)| *is_current).map(|(facts, _)| facts);
        let worst = current.clone().max_by_key(|facts| facts.failures);
        let failure = self.lasting_failure(workload);
        let is_finished = self.is_acting() && !self.unfinished.contains_key(&workload.name);
        let state = match workload.kind {
            _ if workload.is_removed => WorkloadState::Removing,
            Kind::Job if failure.is_some() => WorkloadState::Failed,
            Kind::Job if is_once_job(spec) && workload.is_stable() => WorkloadState::Finished,
            _ if !is_finished => WorkloadState::Converging,
            Kind::Job | Kind::Daemon if current.clone().all(|facts| facts.state == WorkloadState::Idle) => {
                WorkloadState::Idle
            }
            _ => WorkloadState::Ready,
        };
        let daemon_count =
            u32::try_from(workload.shares.values().filter(|share| !share.is_leaving).count()).unwrap_or(u32::MAX);
        WorkloadStatus {
            name: workload.name.clone(),
            kind: workload.kind,
            stack: workload.stack.clone(),
            release: Some(workload.release),
            state,
            count: if workload.kind == Kind::Daemon { daemon_count } else { workload.count },
            ready: current.clone().map(|facts| facts.ready).sum(),
            serving: self.serving(workload),
            settling: current.clone().any(|facts| facts.is_settling),
            definition: workload.definition,
            open_ports: false,
            unhealthy: None,
            failures: worst.map_or(0, |facts| facts.failures).max(if failure.is_some() { HOPELESS } else { 0 }),
            last_failure: failure
                .map(|why| StopCode::StartFailed.because(why))
                .or(worst.and_then(|facts| facts.last_failure.clone())),
            required: spec.daemon().is_some_and(|daemon| daemon.required),
            rolling_out: workload.stable.is_some() && !workload.is_stable(),
            rollback: workload.rollback.clone(),
            schedule: current.clone().find_map(|facts| facts.schedule.clone()),
            ingress: None,
        }
    }

    /// What only the leader knows. Each host explains its own tasks.
    pub(super) fn why(&self, target: Option<&str>) -> Result<Vec<ExplanationResponse>, RequestError> {
        let mut found: Vec<_> = self.frozen().map(|why| ("the fleet".to_owned(), why)).into_iter().collect();
        let names = match target {
            Some(target) => self.resolve(target)?.workloads,
            None => self.stored.workloads.keys().cloned().collect(),
        };
        for (id, host) in self.present_hosts().filter(|_| target.is_none()) {
            let words = match (host.state, self.liveness(id)) {
                (HostState::Fencing, _) => "waits for its fence command to succeed",
                (_, Liveness::Lost) => "is lost: neither its agent nor its proxy answers",
                (_, Liveness::Away) => {
                    "keeps its tasks and gets no new ones: its agent is silent, and its proxy answers"
                }
                _ => continue,
            };
            found.push((format!("host {}", host.profile.name), format!("host {} {words}", host.profile.name)));
        }
        for workload in names.iter().map(|name| &self.stored.workloads[name]) {
            let waits = self
                .unfinished
                .get(&workload.name)
                .and_then(Option::as_ref)
                .map(|why| format!("is not all there: {why}"));
            let failed = self.lasting_failure(workload).map(|why| format!("has failed: {why}"));
            let undone = workload.rollback.as_ref().map(|rollback| format!("was rolled back: {}", rollback.reason));
            for words in [waits, failed, undone].into_iter().flatten() {
                found.push((workload.label(), format!("{} {words}", workload.label())));
            }
        }
        let explanation = |(subject, message)| ExplanationResponse {
            chain: vec![subject],
            message,
            last_lines: Vec::new(),
            code: None,
        };
        Ok(found.into_iter().map(explanation).collect())
    }
}
