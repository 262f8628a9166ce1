//! Drives a [`VolumeMachine`] directly, with no actor. This file has the harness, and the other files have the cases.

mod failures;
mod mounting;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Answer, Effect, VolumeMachine, VolumeProgress};
use crate::base::clock::{Moment, Now};
use crate::model::{Instance, RunId, Usage, Use, VolumeAssignment, VolumeReport, VolumeState};
use crate::ports::csi::{Call, Code, Context, CsiError, Layout, PluginCapabilities, Reply, Rpc};
use crate::ports::host::MountState;
use crate::spec::{Access, CsiVolume, Device, Name, Role, Size};

const BOOT: &str = "boot-0";
const WRITER: Use = Use::Wants { read_only: false };

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn user(task: &str) -> RunId {
    RunId { task: task.into(), attempt: 1 }
}

fn driver(attempt: u32) -> Option<Instance> {
    Some(Instance { run: RunId { task: "driver".into(), attempt }, container: "driver".into() })
}

fn spec(assignment: &mut VolumeAssignment) -> &mut CsiVolume {
    Arc::make_mut(&mut assignment.spec)
}

/// A plugin that supports every step.
fn full_plugin() -> PluginCapabilities {
    PluginCapabilities {
        has_controller: true,
        node_id: Some("node-1".to_owned()),
        creates: true,
        attaches: true,
        stages: true,
        expands: true,
        expands_on_node: true,
        snapshots: true,
        measures: true,
        ..PluginCapabilities::default()
    }
}

/// A machine, and a driver and a host that answer its calls at once.
///
/// The methods that give the machine an input return the calls that follow, as in `"stage, publish, verify"`.
struct Volume {
    machine: VolumeMachine,
    now_ms: u64,
    plugin: PluginCapabilities,
    /// What the host finds at any target.
    mount: MountState,
    device: Option<String>,
    is_snapshot_ready: bool,
    /// Calls that fail with this code, by their printed names.
    errors: BTreeMap<&'static str, Code>,
    /// Each CSI call so far, with the progress that was stored before it was made.
    history: Vec<(Call, Value)>,
}

impl Volume {
    /// A volume that is declared and has no user.
    fn new(plugin: PluginCapabilities) -> Volume {
        let assignment = VolumeAssignment {
            fenced_node: None,
            seq: 1,
            name: name("data"),
            csi_name: "host-data".to_owned(),
            spec: serde_json::from_value(json!({"driver": "disks", "size": 100})).unwrap(),
            revision: 1,
            node: driver(1),
            controller: driver(1),
            declares_controller: true,
            makes_target: false,
            users: BTreeMap::new(),
            provision: false,
            pin: false,
            device_timeout: Duration::from_secs(5),
            snapshots: BTreeSet::new(),
            source: None,
            remove: false,
            forget: false,
            forgotten_snapshots: BTreeSet::new(),
            is_draining: false,
            measure: 0,
        };
        Volume {
            machine: VolumeMachine::new(assignment, VolumeProgress::default(), BOOT.into()),
            now_ms: 0,
            plugin,
            mount: MountState::Healthy,
            device: None,
            is_snapshot_ready: true,
            errors: BTreeMap::new(),
            history: Vec::new(),
        }
    }

    /// A volume that exists and is not on the host.
    fn created(plugin: PluginCapabilities) -> Volume {
        let mut volume = Volume::new(plugin);
        volume.request(|assignment| assignment.provision = true);
        volume
    }

    /// A volume that is published for the running user `a`.
    fn in_use(plugin: PluginCapabilities) -> Volume {
        let mut volume = Volume::created(plugin);
        volume.set_user("a", WRITER);
        volume.set_user("a", Use::Holds);
        volume
    }

    /// Replaces the machine with one that knows only the stored progress, as a restart of the agent does.
    fn restart_agent(&mut self, boot: &str) {
        let progress = serde_json::from_value(json!(self.machine.progress())).unwrap();
        self.machine = VolumeMachine::new(self.machine.assignment.clone(), progress, boot.into());
    }

    fn now(&self) -> Moment {
        Now::at_ms(self.now_ms).at
    }

    /// Makes and answers calls until none is due.
    fn settle(&mut self) -> String {
        let mut made = Vec::new();
        while let Some(operation) = self.machine.prepare_call(self.now()) {
            let stored = json!(self.machine.progress());
            let answer = match self.machine.begin_call(&operation, &Layout::new(Path::new("/state"))).unwrap() {
                Effect::CheckMount(_) => Answer::Mount(self.mount),
                Effect::FindDevice(_) => self.device.clone().map_or(Answer::NotYet, Answer::Device),
                Effect::Csi { call, .. } => {
                    let reply = self.reply(&call);
                    self.history.push((*call, stored));
                    Answer::Reply(reply)
                }
            };
            let label = operation.to_string();
            let result = match self.errors.get(label.as_str()) {
                Some(code) => Err(CsiError::new(*code, "no")),
                None => Ok(answer),
            };
            self.machine.on_answer(self.now(), result);
            made.push(label);
            assert!(made.len() < 100, "the machine spins: {made:?}");
        }
        made.join(", ")
    }

    fn reply(&self, call: &Call) -> Reply {
        match call.rpc {
            Rpc::Describe(_) => Reply::Described(self.plugin.clone()),
            Rpc::Create { .. } => Reply::Created { id: "vol-1".to_owned(), context: Context::new(), size: None },
            Rpc::Attach { .. } => Reply::Attached(Context::from([("lun".to_owned(), "4".to_owned())])),
            Rpc::Expand => Reply::Expanded { size: call.volume.size.unwrap(), also_on_node: true },
            Rpc::Snapshot { .. } => {
                Reply::SnapshotCreated { id: "snap-1".to_owned(), is_ready: self.is_snapshot_ready }
            }
            Rpc::Measure { .. } => Reply::Measured(Some(Usage { used: Size(1), total: Size(100) })),
            _ => Reply::Done,
        }
    }

    fn assign(&mut self, change: impl FnOnce(&mut VolumeAssignment)) -> String {
        let mut assignment = self.machine.assignment.clone();
        change(&mut assignment);
        self.machine.on_assignment(assignment);
        self.settle()
    }

    /// Changes the assignment as a request from the user does.
    fn request(&mut self, change: impl FnOnce(&mut VolumeAssignment)) -> String {
        self.assign(|assignment| {
            assignment.revision += 1;
            change(assignment);
        })
    }

    fn set_user(&mut self, task: &str, usage: Use) -> String {
        self.assign(|assignment| {
            assignment.users.insert(user(task), usage);
        })
    }

    fn remove_user(&mut self, task: &str) -> String {
        self.assign(|assignment| {
            assignment.users.remove(&user(task));
        })
    }

    /// Lets time pass. The machine is woken only when it has asked to be.
    fn advance(&mut self, ms: u64) -> String {
        let end = self.now_ms + ms;
        let mut made = Vec::new();
        while let Some(at) = self.machine.wake_at(self.now())
            && at <= Now::at_ms(end).at
        {
            self.now_ms = u64::try_from(at.since(Moment::default()).as_millis()).unwrap();
            made.push(self.settle());
        }
        self.now_ms = end;
        made.retain(|calls| !calls.is_empty());
        made.join(", ")
    }

    fn report(&self) -> VolumeReport {
        self.machine.report()
    }

    fn is_published_for(&self, task: &str) -> bool {
        self.report().published.contains(&user(task))
    }

    fn failure_of(&self, task: &str) -> Option<String> {
        self.report().failed.remove(&user(task)).map(|reason| reason.to_string())
    }

    fn last_call(&self) -> &Call {
        &self.history.last().unwrap().0
    }
}
