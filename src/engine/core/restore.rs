//! Takes up where the last agent left off.

use std::collections::BTreeMap;

use super::drain::Network;
use super::survey::OrphanCheck;
use super::volumes::Volume;
use super::{Core, HostInfo, HostRecord, WorkloadRecord};
use crate::base::clock::Now;
use crate::engine::checkpoint::LoadedState;
use crate::model::{DesiredState, DrainCause, Kind};
use crate::spec::Name;
use crate::volume::VolumeProgress;

impl Core {
    /// Whatever may have been started counts as live and unseen until its worker has looked, so nothing is started
    /// in its place, and nothing on the strength of it.
    pub fn restore(
        now: Now,
        setting: HostInfo,
        LoadedState { ledger, mut progress, volume_progress, .. }: LoadedState,
    ) -> Core {
        let volume = |(name, record): (Name, _)| {
            let mut volume = Volume::new(record);
            volume.report.is_on_host = volume_progress.get(&name).is_some_and(VolumeProgress::is_on_host);
            (name, volume)
        };
        let mut core = Core {
            rng: fastrand::Rng::with_seed(setting.seed),
            host: ledger.host.unwrap_or_else(|| HostRecord { boot: setting.boot.clone(), drain: None }),
            setting,
            stacks: ledger.stacks,
            workloads: ledger.workloads,
            special_paths: Default::default(),
            runs: BTreeMap::new(),
            volumes: ledger.volumes.into_iter().map(volume).collect(),
            next_seq: 0,
            restored_at: now.at,
            calm_since: None,
            survey: OrphanCheck::Pending(ledger.runs.keys().cloned().collect()),
            network: Network::MayExist,
            wake_at: None,
            docker_error: None,
            store_error: None,
            is_durable: true,
        };
        for (id, run) in ledger.runs {
            if !core.workloads.contains_key(&run.assignment.name)
                && let Some(applied) = WorkloadRecord::behind(&run.assignment)
            {
                tracing::warn!("the store has a run of {} but no definition; it is taken from the run", applied.name);
                core.workloads.insert(applied.name.clone(), applied);
            }
            core.track(now, run, progress.remove(&id));
        }
        if core.host.boot != core.setting.boot {
            core.rebooted(now);
        }
        core
    }

    /// Each worker ends a run that was started in an earlier boot. What is left for the engine is that every moment
    /// it stored is void, and that a run which had been let go but had not started must wait for its daemons again.
    fn rebooted(&mut self, now: Now) {
        tracing::info!("the host has rebooted since the agent last ran");
        self.host.boot = self.setting.boot.clone();
        for tracked in self.runs.values_mut() {
            if tracked.has_ended() {
                tracked.run.forgiven |= tracked.kind() != Kind::Job;
                continue;
            }
            (tracked.run.since, tracked.run.not_before) = (now.at, now.at);
            if tracked.report.started_at.is_none() && !tracked.is_leaving() {
                (tracked.run.assignment.desired, tracked.run.admitted) = (DesiredState::Wait, false);
            }
        }
        let deadline = now.at + self.longest_drain();
        self.host.drain.take_if(|drain| drain.cause == DrainCause::Shutdown);
        if let Some(drain) = &mut self.host.drain {
            drain.keep_daemons |= std::mem::take(&mut drain.keeps_daemons_after_boot);
            drain.deadline = deadline;
        }
    }
}
