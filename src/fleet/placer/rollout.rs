//! Takes a new revision from host to host, and rolls it back if it fails on any. Each engine replaces its own tasks.

use super::Placer;
use super::hosts::Standing;
use super::records::{Share, WorkloadRecord};
use super::rules::is_once_job;
use crate::model::fleet::{Digest, Liveness, Revision, WorkloadFacts};
use crate::model::{EventKind, HostId, Kind, ReasonText, ReleaseState, Rollback, WorkloadState};
use crate::spec::{Name, Rollout, digest_of};

/// How many of a job's successes are remembered.
const SUCCESSES_MAX: usize = 50;

/// Identifies what a job does. It runs once for each.
pub fn job_key(revision: &Revision) -> Digest {
    digest_of(&(revision.spec.task(), revision.spec.volumes(), &revision.images))[..24].into()
}

impl Placer {
    /// What a host says of a workload, if it has this revision.
    pub(super) fn facts(&self, host: &HostId, name: &Name, revision: &Digest) -> Option<&WorkloadFacts> {
        let report = self.report_of(host).filter(|report| report.revisions.get(name) == Some(revision))?;
        report.facts.workloads.get(name)
    }

    pub(super) fn has_settled(&self, host: &HostId, name: &Name, share: &Share) -> bool {
        self.facts(host, name, &share.revision).is_some_and(|facts| {
            let is_ready = matches!(facts.state, WorkloadState::Ready | WorkloadState::Idle | WorkloadState::Finished);
            is_ready && !facts.is_settling && facts.count == share.count
        })
    }

    /// The hosts that refuse the workload's target, with their reasons.
    pub(super) fn refusals<'a>(&'a self, workload: &WorkloadRecord) -> Vec<(&'a HostId, &'a String)> {
        let refusal = |host| {
            let (digest, why) = self.report_of(host)?.refusals.get(&workload.name)?;
            (*digest == workload.target && self.liveness(host) == Liveness::Up).then_some((host, why))
        };
        self.refusing.iter().filter_map(refusal).collect()
    }

    /// Records how a job has ended, and what follows from a revision that has failed or was refused.
    pub(super) fn judge(&mut self, workload: &mut WorkloadRecord) {
        let revision = self.revision(&workload.target).clone();
        if is_once_job(&revision.spec) {
            return self.judge_job(workload);
        }
        let failure = if workload.is_stable() || workload.is_removed { None } else { self.find_failure(workload) };
        let earlier = workload.stable.clone().filter(|_| !workload.is_stable() && revision.spec.rollout().rollback);
        let refusal =
            self.refusals(workload).first().map(|(host, why)| format!("host {} refuses it: {why}", self.name_of(host)));
        if let Some((earlier, reason)) = earlier.zip(failure.clone().or(refusal)) {
            return self.undo_rollout(workload, earlier, reason);
        }
        workload.failure = workload.failure.take().or(failure);
        for (host, why) in self.refusals(workload).into_iter().filter(|_| workload.kind == Kind::Service) {
            let taken = self
                .report_of(host)
                .and_then(|report| report.facts.workloads.get(&workload.name))
                .map_or(0, |it| it.count);
            if let Some(share) = workload.shares.get_mut(host).filter(|share| share.count > taken) {
                if taken > 0 {
                    share.count = taken
                } else {
                    share.is_leaving = true
                }
                workload.refused.insert(host.clone(), why.clone());
            }
        }
    }

    pub(super) fn undo_rollout(&mut self, workload: &mut WorkloadRecord, earlier: Digest, reason: String) {
        self.note(workload.kind.into(), &workload.name, EventKind::RolledBack, reason.clone());
        self.end_rollout(workload, ReleaseState::RolledBack, Some(&reason));
        workload.rollback = Some(Rollback { at: self.now.wall, reason, live: Vec::new() });
        (workload.release, workload.target, workload.failure) = (self.revision(&earlier).release, earlier, None);
    }

    fn judge_job(&mut self, job: &mut WorkloadRecord) {
        for (host, share) in job.shares.iter_mut().filter(|(_, share)| !share.has_ended) {
            match self.facts(host, &job.name, &share.revision) {
                Some(facts) if facts.state == WorkloadState::Finished => {
                    job.succeeded.push(job_key(self.revision(&share.revision)));
                    job.succeeded.drain(..job.succeeded.len().saturating_sub(SUCCESSES_MAX));
                }
                Some(facts) if facts.state == WorkloadState::Failed && share.revision == job.target => {
                    job.failure = Some(self.failure_on(host, facts));
                }
                Some(facts) if facts.state == WorkloadState::Failed => {}
                _ => continue,
            }
            share.has_ended = true;
        }
        if !job.is_stable() && job.succeeded.contains(&job_key(self.revision(&job.target))) {
            (job.stable, job.failure) = (Some(job.target.clone()), None);
        }
    }

    /// This goes into etcd and into the log, so it leaves out what a container has printed.
    fn failure_on(&self, host: &HostId, facts: &WorkloadFacts) -> String {
        let last = facts.last_failure.as_ref().map(|failure| failure.message.clone());
        let why = last.unwrap_or_else(|| ReasonText::parse(facts.rollout_failure.clone().unwrap_or_default()));
        format!("{} (on host {})", why.without_quote(), self.name_of(host))
    }

    fn find_failure(&self, workload: &WorkloadRecord) -> Option<String> {
        for (host, _) in workload.shares.iter().filter(|(_, share)| share.revision == workload.target) {
            if let Some(facts) = self.facts(host, &workload.name, &workload.target)
                && (facts.rollout_failure.is_some()
                    || facts.failures >= Rollout::FAILURES_MAX
                    || facts.state == WorkloadState::Failed)
            {
                return Some(self.failure_on(host, facts));
            }
        }
        self.needs_of(workload)
            .filter(|need| need.kind == Kind::Job)
            .find_map(|job| Some(format!("{} has failed: {}", job.label(), job.failure.as_ref()?)))
    }

    /// The services and jobs that the target waits for. Each host sees to the daemons.
    fn needs_of(&self, workload: &WorkloadRecord) -> impl Iterator<Item = &WorkloadRecord> {
        let needs =
            self.revision(&workload.target).spec.needs().iter().filter_map(|name| self.stored.workloads.get(name));
        needs.filter(|need| need.kind != Kind::Daemon)
    }

    /// The revision that hosts may get now, and what the target waits for if that is not it.
    pub(super) fn revision_to_place(&self, workload: &WorkloadRecord) -> (Option<Digest>, Option<String>) {
        let has_begun = workload.is_stable() || workload.shares.values().any(|share| share.revision == workload.target);
        let is_ready = |need: &WorkloadRecord| need.is_stable() && (need.kind == Kind::Job || self.serving(need) > 0);
        match self.needs_of(workload).find(|need| !has_begun && workload.wanted() > 0 && !is_ready(need)) {
            Some(need) => (
                workload.stable.clone().filter(|_| workload.kind != Kind::Job),
                Some(format!("it waits for {}", need.label())),
            ),
            None => (Some(workload.target.clone()), None),
        }
    }

    /// Gives the revision to one host, and once it has settled there, to a tenth of the hosts at a time.
    pub(super) fn advance_rollout(&mut self, workload: &mut WorkloadRecord, revision: &Digest) {
        let rules = self.rules(workload, revision);
        if rules.is_over(workload) || workload.shares.values().all(|share| share.revision == *revision) {
            return;
        }
        let (mut outdated, mut settled, mut unsettled) = (Vec::new(), 0, 0);
        for (host, share) in workload.shares.iter().filter(|(_, share)| !share.is_leaving) {
            match (self.standing(host, &rules), share.revision == *revision) {
                (Standing::Good, false) => outdated.push(host.clone()),
                (Standing::Good | Standing::Quiet, true) if self.has_settled(host, &workload.name, share) => {
                    settled += 1
                }
                (Standing::Good | Standing::Quiet, true) => unsettled += 1,
                _ => {}
            }
        }
        let wave = match settled {
            _ if workload.stable.as_ref() == Some(revision) => usize::MAX,
            0 => 1,
            _ => (workload.shares.len() / 10).max(1),
        };
        // A host on which nothing serves loses nothing, and a first revision that fails must not hold up its successor.
        outdated.sort_by_key(|host| {
            self.report_of(host).and_then(|it| it.facts.workloads.get(&workload.name)).is_some_and(|it| it.serving > 0)
        });
        for host in outdated.into_iter().take(wave.saturating_sub(unsettled)) {
            if self.data_elsewhere(&host, &rules).is_none() {
                self.take_claims(&host, &rules);
                let count = workload.shares[&host].count;
                workload.shares.insert(host, Share::new(revision.clone(), count));
            }
        }
    }

    /// Whether every host that can be reached runs its part of the target, and nothing else of the workload.
    pub(super) fn is_finished(&self, workload: &WorkloadRecord) -> bool {
        let rules = self.rules(workload, &workload.target);
        let spec = &rules.revision.spec;
        let is_done = |(host, share): (&HostId, &Share)| match self.standing(host, &rules) {
            Standing::Down | Standing::Quiet if workload.kind == Kind::Daemon => true,
            Standing::Good | Standing::Quiet if !share.is_leaving => {
                share.has_ended || (share.revision == workload.target && self.has_settled(host, &workload.name, share))
            }
            _ => false,
        };
        if is_once_job(spec) {
            return workload.is_stable() && !workload.is_removed && workload.shares.iter().all(is_done);
        }
        let has_all = match workload.kind {
            Kind::Daemon => workload.shares.iter().any(|(host, share)| {
                share.revision == workload.target && self.has_settled(host, &workload.name, share)
            }),
            _ => workload.shares.values().map(|share| share.count).sum::<u32>() == workload.wanted(),
        };
        let serves_ports = |host: &HostId| {
            let is_reachable =
                self.liveness(host) == Liveness::Up && self.report_of(host).is_some_and(|it| !it.facts.is_drained);
            let has_peers = self.obeyed_orders(host).is_some() && !self.stale_orders.contains(host);
            !is_reachable
                || (has_peers
                    && self
                        .facts(host, &workload.name, &workload.target)
                        .is_some_and(|it| it.state == WorkloadState::Ready))
        };
        let is_new = self.unfinished.contains_key(&workload.name) || !workload.is_stable();
        has_all
            && !workload.is_removed
            && workload.shares.iter().all(is_done)
            && (spec.ports().is_empty() || !is_new || self.present_hosts().all(|(host, _)| serves_ports(host)))
    }

    /// A service without tasks has proved nothing.
    pub(super) fn mark_stable(&mut self, workload: &mut WorkloadRecord) {
        if !workload.is_stable() && workload.wanted() > 0 {
            (workload.stable, workload.failure) = (Some(workload.target.clone()), None);
            self.note(
                workload.kind.into(),
                &workload.name,
                EventKind::RolledOut,
                format!("release {} has settled", workload.release),
            );
        }
    }
}
