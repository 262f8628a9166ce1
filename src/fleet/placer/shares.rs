//! Gives hosts shares of a workload, and takes them away.
//!
//! A share of a workload that may not run twice counts until its host has reported it stopped, or is known to be off.
//! That one rule is why such a workload is never doubled.

use std::collections::BTreeMap;

use super::Placer;
use super::hosts::Standing;
use super::records::{Share, WorkloadRecord};
use super::rules::{Rules, is_once_job};
use crate::model::fleet::{Digest, HostState};
use crate::model::{HostId, Kind};
use crate::spec::Name;

impl Placer {
    /// Arranges a service or a job. New tasks get `revision`, and wait if there is none. Returns what is in the way.
    pub(super) fn arrange(&mut self, workload: &mut WorkloadRecord, revision: Option<&Digest>) -> Option<String> {
        let rules = self.rules(workload, revision.unwrap_or(&workload.target));
        let standings: BTreeMap<_, _> =
            workload.shares.keys().map(|host| (host.clone(), self.standing(host, &rules))).collect();
        let is_moving = |host: &HostId| rules.overlaps && standings.get(host) == Some(&Standing::Unwanted);
        let staying = |workload: &WorkloadRecord| -> u32 {
            workload
                .shares
                .iter()
                .filter(|(host, share)| !share.is_leaving && !is_moving(host))
                .map(|(_, share)| share.count)
                .sum()
        };
        let wanted = workload.wanted();
        for (host, standing) in &standings {
            let is_short = workload.shares[host].is_leaving && staying(workload) < wanted;
            self.follow_host(workload, &rules, host, *standing, is_short);
        }

        for _ in wanted..staying(workload) {
            self.take_one(workload, &rules, |host| (!is_moving(host)).then(|| standings[host]));
        }
        let leaving = workload.shares.values().filter(|share| share.is_leaving && !rules.replaces);
        let held = staying(workload) + leaving.map(|share| share.count).sum::<u32>();
        let is_over = rules.is_over(workload);
        let mut problem = None;
        if let Some(revision) = revision.filter(|_| held < wanted && !is_over) {
            let hosts;
            (hosts, problem) = self.choose(workload, &rules, wanted - held);
            for host in hosts {
                self.take_claims(&host, &rules);
                workload.shares.entry(host).or_insert_with(|| Share::new(revision.clone(), 0)).count += 1;
            }
        }

        let is_serving = |(host, share): (&HostId, &Share)| {
            share.is_leaving
                || is_moving(host)
                || standings.get(host) == Some(&Standing::Down)
                || self.has_settled(host, &workload.name, share)
        };
        if staying(workload) >= wanted && workload.shares.iter().all(is_serving) {
            workload
                .shares
                .iter_mut()
                .filter(|(host, _)| is_moving(host))
                .for_each(|(_, share)| share.is_leaving = true);
        }
        problem.or_else(|| {
            standings.iter().find_map(|(host, standing)| self.explain_share(workload, &rules, host, *standing))
        })
    }

    /// Ends a share, or brings it back, as its host's standing demands.
    fn follow_host(
        &mut self,
        workload: &mut WorkloadRecord,
        rules: &Rules,
        host: &HostId,
        standing: Standing,
        is_short: bool,
    ) {
        let state = self.host(host).map(|record| record.state);
        let (is_kept, is_refused) = (rules.keeps_shares && !workload.is_removed, workload.refused.contains_key(host));
        let Some(share) = workload.shares.get_mut(host) else { return };
        let may_be_running = is_once_job(&rules.revision.spec) && !share.has_ended && share.revision == workload.target;
        if may_be_running && (standing == Standing::Gone || state == Some(HostState::Fencing)) {
            share.has_ended = true;
            workload.failure = Some(format!(
                "host {} was fenced before it reported how the job had ended; apply it again to run it again",
                self.name_of(host)
            ));
        }
        match standing {
            // A job is not moved in mid-run, because it would then run twice.
            Standing::Unwanted if !rules.overlaps && !may_be_running => share.is_leaving = true,
            Standing::Good if is_short && !share.has_ended && !is_refused && workload.kind != Kind::Job => {
                share.is_leaving = false;
                let digest = share.revision.clone();
                let own = self.rules(workload, &digest);
                // Its volume may have gone to another host since it was told to leave.
                match self.data_elsewhere(host, &own) {
                    None => return self.take_claims(host, &own),
                    Some(_) => workload
                        .shares
                        .insert(host.clone(), Share { is_leaving: true, ..workload.shares[host].clone() }),
                };
            }
            _ => {}
        }
        let share = &workload.shares[host];
        let ends = match standing {
            Standing::Gone if state == Some(HostState::Removed) => true,
            Standing::Gone => {
                !is_kept
                    && (share.has_ended || workload.is_removed || self.may_leave_fenced(host, &workload.name, rules))
            }
            Standing::Down => share.has_ended || (rules.replaces && !self.is_mass_loss),
            _ => share.is_leaving && self.has_stopped(host, &workload.name) && !(is_kept && is_short && !is_refused),
        };
        if ends {
            workload.shares.remove(host);
            workload.homes.extend(rules.keeps_shares.then(|| host.clone()));
        }
    }

    /// Whether a share of a fenced host may go to another. The fence may have cut off only the host's storage, and a
    /// host that is off may boot while it is cut off. It then starts all that it had, except what needs a claim.
    fn may_leave_fenced(&self, host: &HostId, name: &Name, rules: &Rules) -> bool {
        let is_off = self.host(host).is_some_and(|record| record.is_off);
        rules.replaces
            || rules.data.iter().any(|data| data.movable.is_some())
            || self.has_stopped(host, name)
            || (is_off && rules.revision.spec.schedule().is_none())
    }

    /// Takes one task from a host that is in a bad way, or else from the fullest host of the fullest zone.
    fn take_one(&self, workload: &mut WorkloadRecord, rules: &Rules, standing: impl Fn(&HostId) -> Option<Standing>) {
        let staying = workload.shares.iter().filter(|(host, share)| !share.is_leaving && standing(host).is_some());
        let mut zones = BTreeMap::<_, u32>::new();
        for (host, share) in staying.clone() {
            *zones.entry(self.zone_of(host, rules)).or_default() += share.count;
        }
        let rank = |(host, share): &(&HostId, &Share)| {
            (standing(host) != Some(Standing::Good), zones[&self.zone_of(host, rules)], share.count)
        };
        let host = staying.max_by_key(rank).map(|(host, _)| host.clone());
        match host.and_then(|host| workload.shares.get_mut(&host)) {
            Some(share) if share.count > 1 => share.count -= 1,
            Some(share) => share.is_leaving = true,
            None => {}
        }
    }

    /// Says why a share's tasks are neither running nor replaced.
    fn explain_share(
        &self,
        workload: &WorkloadRecord,
        rules: &Rules,
        host: &HostId,
        standing: Standing,
    ) -> Option<String> {
        let (share, name) = (workload.shares.get(host)?, self.name_of(host));
        let claim = rules.data.iter().find_map(|data| Some((&data.key, self.stored.claims.get(&data.key)?)));
        Some(match standing {
            Standing::Down if self.report_of(host).is_some_and(|report| report.facts.is_drained) => {
                format!("host {name} has been drained by itself, or is shutting down, and its tasks wait for it")
            }
            Standing::Down if rules.replaces => format!(
                "host {name} is lost with over a third of the fleet, so nothing moves; \
                 once it is off, run `longshore host fence {name} --is-off`"
            ),
            Standing::Down if let Some((key, claim)) = claim => self.explain_claim(key, claim),
            Standing::Down | Standing::Gone if rules.revision.spec.schedule().is_some() => format!(
                "host {name} is off or lost, and would run its due times again; \
                 bring that host back, or fence it and run `longshore host remove {name}`"
            ),
            Standing::Down | Standing::Gone if !rules.keeps_shares => format!(
                "host {name} is lost and may still run it; \
                 once that host is off, run `longshore host fence {name} --is-off`"
            ),
            Standing::Down | Standing::Gone => format!(
                "a replica has its data on host {name}, which is off or lost; bring that host back, or remove it"
            ),
            Standing::Unwanted if share.is_leaving && rules.keeps_shares => {
                format!("a replica has its data on host {name}, and is stopped until that host takes work again")
            }
            _ => return None,
        })
    }

    /// Gives a daemon a share on every host that matches, and takes one away after the tasks that lean on it.
    pub(super) fn arrange_daemon(&mut self, daemon: &mut WorkloadRecord) -> Option<String> {
        let rules = self.rules(daemon, &daemon.target);
        for host in self.stored.hosts.keys() {
            let standing = self.standing(host, &rules);
            let Some(share) = daemon.shares.get_mut(host) else {
                if standing == Standing::Good && !daemon.is_removed {
                    daemon.shares.insert(host.clone(), Share::new(daemon.target.clone(), 1));
                }
                continue;
            };
            if standing == Standing::Good && !daemon.is_removed {
                share.is_leaving = false;
            } else if standing == Standing::Unwanted || daemon.is_removed {
                share.is_leaving |= self.may_daemon_leave(host, &daemon.name);
            }
            let is_out_of_reach = standing == Standing::Gone || (standing == Standing::Down && daemon.is_removed);
            if is_out_of_reach || (share.is_leaving && self.has_stopped(host, &daemon.name)) {
                daemon.shares.remove(host);
            }
        }
        (daemon.shares.is_empty() && !daemon.is_removed).then(|| "no host that takes work has its labels".to_owned())
    }

    fn may_daemon_leave(&self, host: &HostId, daemon: &Name) -> bool {
        let is_draining = self.host(host).is_some_and(|record| record.state == HostState::Draining);
        self.workloads_on(host).filter(|other| other.kind != Kind::Daemon).all(|other| {
            let share = &other.shares[host];
            let needs_it = self.daemons_needed_by(self.revision(&share.revision)).iter().any(|it| it.name == *daemon);
            self.has_stopped(host, &other.name) || !(is_draining || needs_it || share.is_leaving || other.is_removed)
        })
    }
}
