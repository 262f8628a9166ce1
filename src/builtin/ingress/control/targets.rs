//! Carries the targets from one table to the next, and follows those that have left until their requests have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Notify;

use super::checks;
use crate::builtin::ingress::shared::{LiveTarget, Routing, Shared};
use crate::model::ingress::{Hop, Report, Table, TargetCheck};

pub struct Targets {
    shared: Arc<Shared>,
    routing: Arc<Routing>,
    leaving: Vec<Arc<LiveTarget>>,
    report_is_due: Arc<Notify>,
}

impl Targets {
    pub fn new(shared: Arc<Shared>) -> Targets {
        Targets { shared, routing: Arc::default(), leaving: Vec::new(), report_is_due: Arc::default() }
    }

    /// Returns what is notified when a verdict changes, or a request to a leaving target ends.
    pub fn report_is_due(&self) -> Arc<Notify> {
        self.report_is_due.clone()
    }

    /// Puts a table in force.
    pub fn follow(&mut self, table: &Table) {
        let mut joining = Vec::new();
        let routing = Arc::new(Routing::new(table, |key, target| {
            let known = self.routing.backend(key).map_or(&[][..], |backend| &backend.targets);
            if let Some(known) = known.iter().find(|known| known.is_same_as(target)) {
                known.set_confirmed(target.is_confirmed);
                return known.clone();
            }
            let peer = target.hop.map(|hop| (self.shared.peers.clone(), (key.clone(), hop)));
            let new = Arc::new(LiveTarget::new(target, peer, self.report_is_due.clone()));
            // A second hop is rare, and finds out for itself whether a host answers.
            if target.hop != Some(Hop::Second) {
                joining.push((key.clone(), new.clone()));
            }
            new
        }));
        // The workers get the new targets before they lose the old ones, so that they are never without.
        self.shared.routing.send_modify(|in_force| {
            self.shared.certificates.refresh(&self.shared.folder, routing.tls_hosts(), &self.shared.log);
            *in_force = routing.clone();
        });
        let staying: BTreeSet<_> = all_targets(&routing).map(Arc::as_ptr).collect();
        for target in all_targets(&self.routing).filter(|target| !staying.contains(&Arc::as_ptr(target))) {
            target.leave();
            self.leaving.push(target.clone());
        }
        self.routing = routing;
        for (key, target) in joining {
            tokio::spawn(checks::run(self.shared.clone(), key, target));
        }
    }

    pub fn describe(&mut self, report: &mut Report) {
        let mut open = BTreeMap::new();
        self.leaving.retain(|target| {
            let count = target.open_requests();
            if count > 0 && target.peer.is_none() {
                *open.entry(target.run.clone()).or_default() += count;
            }
            count > 0
        });
        report.open = open.into_iter().collect();
        for backend in &self.routing.backends {
            for target in backend.targets.iter().filter(|target| target.peer.is_none()) {
                if let Some(verdict) = target.verdict() {
                    let port_name = backend.spec.port_name.clone();
                    report.checks.push(TargetCheck { run: target.run.clone(), port_name, failure: verdict.err() });
                }
            }
        }
    }
}

impl Drop for Targets {
    /// Ends the checks.
    fn drop(&mut self) {
        all_targets(&self.routing).for_each(|target| target.leave());
    }
}

fn all_targets(routing: &Routing) -> impl Iterator<Item = &Arc<LiveTarget>> {
    routing.backends.iter().flat_map(|backend| &backend.targets)
}
