//! Chooses the hosts for new tasks. It spreads them over zones and then over hosts, and then prefers free room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use itertools::Itertools;

use super::Placer;
use super::hosts::Standing;
use super::records::WorkloadRecord;
use super::rules::Rules;
use crate::model::HostId;
use crate::spec::{Placement, Resources};

/// The greatest is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    /// An earlier replica has left its data there.
    is_empty_home: bool,
    replicas: Reverse<u32>,
    /// The thousandths of its scarcest resource that are reserved.
    load: Reverse<u64>,
    workloads: Reverse<usize>,
    host: Reverse<&'a HostId>,
    /// How many more tasks it can take.
    room: u32,
}

impl Placer {
    /// Returns a host for each of up to `count` more tasks, and why the rest have none.
    pub(super) fn choose(&self, workload: &WorkloadRecord, rules: &Rules, count: u32) -> (Vec<HostId>, Option<String>) {
        let mut zones: BTreeMap<Option<&String>, (u32, BinaryHeap<Candidate<'_>>)> = BTreeMap::new();
        let mut obstacles = Vec::new();
        let needed = Resources::of(rules.revision.spec.task());
        for (host, _) in self.present_hosts() {
            let (replicas, candidates) = zones.entry(self.zone_of(host, rules)).or_default();
            *replicas += workload.shares.get(host).filter(|share| !share.is_leaving).map_or(0, |share| share.count);
            match self.candidate(host, workload, rules, &needed) {
                Ok(candidate) => candidates.push(candidate),
                Err(why) => obstacles.push((why, host)),
            }
        }
        let mut chosen = Vec::new();
        while chosen.len() < count as usize {
            let open = zones.values_mut().filter(|(_, candidates)| !candidates.is_empty());
            let best = open.max_by(|(one, ours), (other, theirs)| other.cmp(one).then(ours.peek().cmp(&theirs.peek())));
            let Some((replicas, candidates)) = best else { break };
            let Some(candidate) = candidates.pop() else { break };
            *replicas += 1;
            chosen.push(candidate.host.0.clone());
            // The first task takes the claims, and the others must follow them.
            if rules.data.iter().any(|data| data.is_claimed && !self.stored.claims.contains_key(&data.key)) {
                return (chosen, None);
            }
            if candidate.room > 1 {
                let replicas = Reverse(candidate.replicas.0 + 1);
                candidates.push(Candidate { is_empty_home: false, replicas, room: candidate.room - 1, ..candidate });
            } else {
                obstacles.push(("no more room", candidate.host.0));
            }
        }
        let missing = count as usize - chosen.len();
        (chosen, (missing > 0).then(|| self.explain_shortfall(workload, rules, missing, obstacles)))
    }

    pub(super) fn zone_of(&self, host: &HostId, rules: &Rules) -> Option<&String> {
        self.host(host)?
            .profile
            .labels
            .get(rules.revision.spec.placement().spread.as_deref().unwrap_or(Placement::ZONE))
    }

    fn candidate<'a>(
        &self,
        host: &'a HostId,
        workload: &WorkloadRecord,
        rules: &Rules,
        needed: &Resources,
    ) -> Result<Candidate<'a>, &'static str> {
        let report = match (self.standing(host, rules), self.report_of(host)) {
            (Standing::Good, Some(report)) => report,
            (Standing::Unwanted, _) => return Err("a drain, or no matching label"),
            _ => return Err("no agent that takes work"),
        };
        let share = workload.shares.get(host);
        if workload.refused.contains_key(host) {
            return Err("a refusal");
        } else if share.is_some_and(|share| share.is_leaving) {
            return Err("tasks that are still stopping");
        }
        let replicas = share.map_or(0, |share| share.count);
        let (names, mut reserved) =
            self.by_host.get(host).map_or((0, Resources::default()), |(names, it)| (names.len(), it.clone()));
        reserved.add(&report.facts.reserved_locally);
        let is_taken = needed.ports.iter().any(|port| port.clashes_with_any(&reserved.ports))
            || !needed.interfaces.is_disjoint(&reserved.interfaces);
        if is_taken {
            return Err("its port or interface in use");
        }
        let most = if needed.exclusive_resources().next().is_some() {
            Some(1)
        } else {
            rules.revision.spec.placement().max_per_host
        };
        let mut room =
            most.unwrap_or(u32::MAX).checked_sub(replicas).filter(|room| *room > 0).ok_or("its maxPerHost")?;
        let capacity = report.facts.capacity;
        let gpus = if needed.gpus == Resources::ALL_GPUS { capacity.gpus.max(1) } else { needed.gpus };
        let mut load = 0;
        for (all, used, each) in [
            (capacity.cpu.0, reserved.cpu.0, needed.cpu.0),
            (capacity.memory.0, reserved.memory.0, needed.memory.0),
            (capacity.gpus, reserved.gpus, gpus),
        ] {
            room = room.min(all.saturating_sub(used).checked_div(each).unwrap_or(u32::MAX));
            load = load.max(u64::from(used) * 1_000 / u64::from(all.max(1)));
        }
        if room == 0 {
            return Err("too little free CPU, memory or GPUs");
        }
        Ok(Candidate {
            is_empty_home: replicas == 0 && workload.homes.contains(host),
            replicas: Reverse(replicas),
            load: Reverse(load),
            workloads: Reverse(names),
            host: Reverse(host),
            room,
        })
    }

    fn explain_shortfall(
        &self,
        workload: &WorkloadRecord,
        rules: &Rules,
        missing: usize,
        mut obstacles: Vec<(&str, &HostId)>,
    ) -> String {
        if let Some((data, claim)) = rules.data.iter().find_map(|data| Some((data, self.stored.claims.get(&data.key)?)))
        {
            if self.standing(&claim.host, rules) != Standing::Good {
                return self.explain_claim(&data.key, claim);
            }
            obstacles.retain(|(_, host)| **host == claim.host);
        }
        obstacles.sort();
        let groups = obstacles.chunk_by(|one, other| one.0 == other.0).map(|group| match group {
            [(why, only)] => format!("host {} has {why}", self.name_of(only)),
            _ => format!("{} hosts have {}", group.len(), group[0].0),
        });
        let refusal =
            workload.refused.first_key_value().map(|(host, why)| format!("host {} says: {why}", self.name_of(host)));
        format!("no host can take {missing} of its tasks: {}", groups.chain(refusal).join("; "))
    }
}
