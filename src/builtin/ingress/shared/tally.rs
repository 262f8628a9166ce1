//! Counts traffic for the agent's metrics, and for its verdict on a rollout.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::StatusCode;

use crate::model::RunId;
use crate::model::ingress::{LATENCY_BUCKETS, ServiceTraffic, TargetTraffic, Traffic};
use crate::spec::Name;

#[derive(Default)]
pub struct Tally {
    services: BTreeMap<Name, ServiceTraffic>,
    targets: BTreeMap<RunId, TargetCounts>,
}

#[derive(Default)]
struct TargetCounts {
    requests: u64,
    errors: u64,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.targets.is_empty()
    }

    pub fn count_request(&mut self, service: &Name, status: StatusCode, latency: Duration) {
        let seconds = latency.as_secs_f64();
        update(&mut self.services, service, |traffic| {
            traffic.requests[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
            traffic.latency[LATENCY_BUCKETS.iter().take_while(|bound| seconds > **bound).count()] += 1;
            traffic.latency_seconds += seconds;
        });
    }

    /// Counts a request or a TCP connection that the proxy itself has failed.
    pub fn count_error(&mut self, service: &Name) {
        update(&mut self.services, service, |traffic| traffic.errors += 1);
    }

    pub fn count_connection(&mut self, service: &Name) {
        update(&mut self.services, service, |traffic| traffic.connections += 1);
    }

    pub fn count_for_target(&mut self, run: &RunId, is_error: bool) {
        update(&mut self.targets, run, |counts| {
            counts.requests += 1;
            counts.errors += u64::from(is_error);
        });
    }

    pub fn add(&mut self, other: Tally) {
        for (service, more) in other.services {
            let traffic = self.services.entry(service).or_default();
            traffic.requests.iter_mut().zip(more.requests).for_each(|(sum, count)| *sum += count);
            traffic.latency.iter_mut().zip(more.latency).for_each(|(sum, count)| *sum += count);
            traffic.errors += more.errors;
            traffic.connections += more.connections;
            traffic.latency_seconds += more.latency_seconds;
        }
        for (run, more) in other.targets {
            let counts = self.targets.entry(run).or_default();
            counts.requests += more.requests;
            counts.errors += more.errors;
        }
    }

    pub fn into_traffic(self) -> Traffic {
        let target = |(run, TargetCounts { requests, errors })| TargetTraffic { run, requests, errors };
        Traffic { services: self.services, targets: self.targets.into_iter().map(target).collect() }
    }
}

/// Changes an entry, and clones its key only if the entry is new.
fn update<K: Ord + Clone, V: Default>(map: &mut BTreeMap<K, V>, key: &K, change: impl FnOnce(&mut V)) {
    match map.get_mut(key) {
        Some(value) => change(value),
        None => change(map.entry(key.clone()).or_default()),
    }
}
