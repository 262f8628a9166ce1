//! Which daemons a run needs, and whether they are ready for it. Needs gate starts; they never stop anything.

use std::collections::BTreeMap;

use super::{Applied, Core, Run, Tracked};
use crate::protocol::{Kind, WaitCode, Waiting};
use crate::spec::{Driver, Name};

/// Where each daemon stands, for those that need it.
pub(super) struct Gates(BTreeMap<Name, Gate>);

struct Gate {
    /// Whether tasks that name no daemon need this one.
    required: bool,
    /// How to finish "waiting for daemon x, which". `None` if it is ready.
    shut: Option<String>,
}

impl Gates {
    /// How to finish "daemon x, which".
    pub fn why_shut(&self, daemon: &Name) -> &str {
        self.0.get(daemon).and_then(|gate| gate.shut.as_deref()).unwrap_or("is not ready")
    }

    /// The first daemon that the run needs and cannot have.
    pub fn shut_to(&self, run: &Run) -> Option<Waiting> {
        let required = self.0.iter().filter(|(_, gate)| gate.required && needs_all_required(run)).map(|(name, _)| name);
        run.needs.iter().chain(required).find_map(|name| {
            let which = self.0.get(name).map_or(Some("has been removed"), |gate| gate.shut.as_deref())?;
            Some(WaitCode::Daemon.because(format!("waiting for daemon {name}, which {which}")))
        })
    }
}

fn needs_all_required(run: &Run) -> bool {
    run.order.kind != Kind::Daemon && run.needs.is_empty()
}

/// Whether the run needs the daemon itself, rather than through another.
pub(super) fn needs(run: &Run, daemon: &Applied) -> bool {
    let is_its_driver = |csi: &Driver| run.order.volumes.values().any(|binding| binding.plugin == csi.plugin);
    daemon.spec.driver().is_some_and(is_its_driver)
        || daemon
            .spec
            .daemon()
            .is_some_and(|spec| run.needs.contains(&daemon.name) || (spec.required && needs_all_required(run)))
}

impl Core {
    pub(super) fn daemons(&self) -> impl Iterator<Item = &Applied> {
        self.workloads.values().filter(|applied| applied.kind() == Kind::Daemon)
    }

    pub(super) fn gates(&self) -> Gates {
        let unended: Vec<_> =
            self.runs.values().filter(|tracked| tracked.is_daemon() && !tracked.has_ended()).collect();
        let gate = |applied: &Applied| {
            let own = || unended.iter().copied().filter(|tracked| *tracked.name() == applied.name);
            let (live, next) = (
                own().find(|run| run.is_serving()).or(own().find(|run| run.is_live())),
                own().find(|run| run.is_pending()),
            );
            Gate {
                required: applied.spec.daemon().is_some_and(|daemon| daemon.required) && !applied.is_being_removed(),
                shut: self.why_not_ready(applied, live, next),
            }
        };
        Gates(self.daemons().map(|applied| (applied.name.clone(), gate(applied))).collect())
    }

    fn why_not_ready(&self, applied: &Applied, live: Option<&Tracked>, next: Option<&Tracked>) -> Option<String> {
        let failure = next.or(live).and_then(|tracked| tracked.run.past.last_failure.as_ref());
        let which = match (live, failure) {
            _ if applied.hold.is_some() => "is stopped; apply its stack to start it",
            (Some(live), _) if live.is_serving() => {
                // Its users wait for a replacement that is on its way, but not for one that may never come.
                let on_its_way = next.is_some() && failure.is_none() && !self.is_frozen() && !applied.spec.overlaps();
                return on_its_way.then(|| "is being replaced".to_owned());
            }
            (Some(live), _) if live.report.unseen => "cannot be seen just now",
            (Some(live), _) if live.is_leaving() => "is stopping",
            (_, Some(failure)) => return Some(format!("is restarting: {}", failure.message)),
            (Some(_), None) => "is not ready yet",
            (None, None) if next.is_some() || self.is_dormant(applied) => "has not started yet",
            (None, None) => "has stopped for good; apply its stack to start it",
        };
        Some(which.to_owned())
    }
}
