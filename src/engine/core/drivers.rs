//! Daemons that start on demand, and CSI drivers: which instance serves, and whether one is present at all.

use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::text::suggestion;
use crate::model::{Instance, Presence, RequestError};
use crate::spec::{Name, Role, serving};

impl Core {
    /// The daemon that serves one side of a plugin.
    pub(super) fn side_of(&self, plugin: &Name, side: Role) -> Option<&WorkloadRecord> {
        serving(self.workloads.iter().map(|(name, applied)| (name, &applied.spec)), plugin, side)
            .map(|name| &self.workloads[name])
    }

    fn runs_of<'a>(&'a self, daemon: &'a Name) -> impl DoubleEndedIterator<Item = &'a TrackedRun> + Clone {
        self.runs.values().filter(move |tracked| tracked.is_daemon() && tracked.name() == daemon)
    }

    /// Callers see one driver: the newest instance that is ready. It is found anew each time, so no exit of an older
    /// one can take it away.
    pub(super) fn instance(&self, plugin: &Name, side: Role) -> Option<Instance> {
        let serving = self.runs_of(&self.side_of(plugin, side)?.name).rfind(|tracked| tracked.is_serving())?;
        let container =
            serving.report.containers.get(serving.run.assignment.driver_container()?)?.runtime_id.clone()?;
        Some(Instance { run: serving.id().clone(), container })
    }

    /// Whether nothing calls for this daemon: it is on demand and nobody has asked, or it is a controller whose
    /// node side has not said that the plugin has one.
    pub(super) fn is_dormant(&self, applied: &WorkloadRecord) -> bool {
        let Some(daemon) = applied.spec.daemon() else { return false };
        let controller = daemon.csi.as_ref().filter(|csi| csi.role == Role::Controller);
        let is_superfluous = controller
            .and_then(|csi| self.side_of(&csi.plugin, Role::Node))
            .is_some_and(|node| !self.runs_of(&node.name).any(|tracked| tracked.report.has_controller));
        (daemon.on_demand && !applied.is_summoned) || is_superfluous
    }

    /// Whoever needs a daemon that starts on demand thereby asks for it.
    pub(super) fn summon(&mut self) {
        let by_runs =
            self.runs.values().filter(|tracked| tracked.is_pending()).flat_map(|tracked| tracked.run.needs.clone());
        let by_volumes =
            self.volumes.values().filter_map(|volume| self.side_of(&volume.record.spec.driver, volume.report.needs?));
        for name in by_runs.chain(by_volumes.map(|applied| applied.name.clone())).collect::<Vec<_>>() {
            self.workloads.get_mut(&name).into_iter().for_each(WorkloadRecord::summon);
        }
    }

    pub fn needs_mount_root(&self) -> bool {
        let has_driver =
            self.runs.values().any(|tracked| tracked.run.assignment.driver.is_some() && !tracked.has_ended());
        has_driver || self.volumes.values().any(|volume| volume.is_live())
    }

    /// Takes a daemon's name, or else a plugin's.
    fn driver_named(&self, name: &Name) -> Option<&WorkloadRecord> {
        self.workloads
            .get(name)
            .filter(|applied| applied.spec.driver().is_some())
            .or_else(|| self.side_of(name, Role::Node))
    }

    /// It rests on the runs that are on record, so it holds from before a container is created, and across restarts.
    pub fn presence(&self, name: &Name) -> Presence {
        let Some(runs) = self.driver_named(name).map(|applied| self.runs_of(&applied.name)) else {
            return Presence::NeverStarted;
        };
        let mut unended = runs.clone().filter(|tracked| !tracked.has_ended());
        let is_staying =
            self.driver_named(name).is_some_and(|applied| applied.hold.is_none()) && self.host.drain.is_none();
        match unended.clone().next_back() {
            _ if unended.clone().any(TrackedRun::is_serving) => Presence::Ready,
            _ if unended.any(|tracked| tracked.report.status_unknown) => Presence::Unknown,
            Some(next) if next.run.past.failures > 0 || (next.report.stop_reason.is_some() && is_staying) => {
                Presence::Restarting
            }
            Some(next) if !next.is_leaving() => Presence::Starting,
            _ if runs.count() > 0 => Presence::Stopped,
            _ => Presence::NeverStarted,
        }
    }

    /// Asking is only noting a fact, so any number of askers get one driver.
    pub fn ensure_driver(&mut self, name: &Name) -> Result<(), RequestError> {
        let Some(applied) = self.driver_named(name) else {
            let fix = suggestion(
                name.as_str(),
                self.workloads.values().filter_map(|it| Some(it.spec.driver()?.plugin.as_str())),
            );
            return Err(RequestError::NotFound(format!(
                "there is no CSI driver {name}; {}",
                fix.as_deref().unwrap_or("apply its stack first")
            )));
        };
        if self.host.drain.is_some() {
            return Err(RequestError::Drained);
        }
        if applied.hold.is_some() {
            return Err(RequestError::InUse(format!(
                "driver {} was stopped; apply its stack to start it",
                applied.name
            )));
        }
        self.workloads.entry(applied.name.clone()).and_modify(WorkloadRecord::summon);
        Ok(())
    }
}
