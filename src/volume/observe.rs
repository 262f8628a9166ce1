//! Takes in orders and answers, and notes each call before it is made.

use std::time::Duration;

use super::creation::shortened;
use super::perform::Answer;
use super::plan::Op;
use super::record::{Creation, Snapshot, Step, Target};
use super::{Goal, Machine, Retry, VolumeProgress};
use crate::base::clock::{Moment, Roughly};
use crate::model::{BootId, Instance, RunId, StopReason, Use, VolumeAssignment};
use crate::ports::csi::{Code, CsiError, Reply};
use crate::ports::host::Mount;
use crate::spec::Role;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const DEVICE_PAUSE: Duration = Duration::from_millis(200);
/// A driver that answers, and fails a step up this many times in a row, has refused it.
const FAILURES_MAX: u32 = 6;
const RELEASED_MAX: usize = 16;

impl Machine {
    pub(super) fn new(assignment: VolumeAssignment, mut progress: VolumeProgress, boot: BootId) -> Machine {
        progress.enter(boot);
        let (capabilities, described, verified, device, under_way, retry, given_up, error, usage) = Default::default();
        let measured = assignment.measure;
        let mut machine = Machine {
            request: assignment.spec.clone(),
            is_first_try: false,
            passed_over: Vec::new(),
            assignment,
            progress,
            capabilities,
            described,
            verified,
            device,
            under_way,
            retry,
            given_up,
            error,
            usage,
            measured,
        };
        machine.adopt();
        machine
    }

    pub(super) fn ordered(&mut self, assignment: VolumeAssignment) {
        for side in [Role::Node, Role::Controller] {
            if instance(&assignment, side) != instance(&self.assignment, side) {
                // A new instance may do other things, and the old one's mounts may have died with it.
                self.described.remove(&side);
                self.verified.retain(|_| side != Role::Node);
                self.retry = None;
            }
        }
        let is_new_request =
            assignment.revision != self.assignment.revision || assignment.source != self.assignment.source;
        self.given_up.retain(|goal, _| {
            if let Goal::User(user) = goal { assignment.users.contains_key(user) } else { !is_new_request }
        });
        if is_new_request {
            (self.error, self.retry) = (None, None);
            self.passed_over.clear();
        }
        self.assignment = assignment;
        self.adopt();
    }

    /// A volume that was made elsewhere exists from the start. Its id may be mended until it has been used.
    fn adopt(&mut self) {
        let is_other =
            |id: &&String| !matches!(&self.progress.creation, Creation::Done { id: known, .. } if known == *id);
        if let Some(id) = self.assignment.spec.id.as_ref().filter(is_other).filter(|_| !self.progress.is_on_host()) {
            self.progress.creation =
                Creation::Done { id: id.clone(), context: Default::default(), size: self.assignment.spec.size };
        }
    }

    /// The call to make now, which is then noted in the progress. Store that, and say when it is [made](Machine::made).
    pub(super) fn intend(&mut self, now: Moment) -> Option<Op> {
        if self.under_way.is_none() {
            self.progress.snapshots.retain(|name, _| !self.assignment.forgotten_snapshots.contains(name));
        }
        loop {
            let (op, goal) = self.next().filter(|_| self.under_way.is_none())?;
            if let (Op::Impossible(why), Some(goal)) = (&op, goal) {
                self.give_up(goal, (*why).to_owned());
                continue;
            }
            // Only a mount that was found, with no record, can be taken for attached without ever having been.
            if op == Op::Detach && self.progress.node.is_empty() {
                self.progress.node = self
                    .capabilities
                    .node_id
                    .clone()
                    .filter(|_| self.has_controller() && self.capabilities.attaches)
                    .unwrap_or_default();
                if self.progress.node.is_empty() {
                    self.progress.attached = Step::No;
                    continue;
                }
            }
            let is_early = self.retry.as_ref().is_some_and(|retry| retry.op == op && retry.at > now);
            if is_early
                || matches!(op, Op::Impossible(_))
                || op.side().is_some_and(|side| instance(&self.assignment, side).is_none())
            {
                return None;
            }
            self.note(&op);
            return Some(op);
        }
    }

    pub(super) fn made(&mut self, op: Op) {
        self.under_way = Some(op);
    }

    pub(super) fn wake_at(&self, now: Moment) -> Option<Moment> {
        self.retry.as_ref().map(|retry| retry.at).filter(|at| *at > now)
    }

    fn note(&mut self, op: &Op) {
        self.request = self.assignment.spec.clone();
        let progress = &mut self.progress;
        match op {
            Op::Create => self.note_create(),
            Op::Attach => {
                self.is_first_try = progress.attached == Step::No;
                (progress.attached, progress.node) =
                    (Step::Doing, self.capabilities.node_id.clone().unwrap_or_default())
            }
            Op::Detach => progress.attached = Step::Undoing,
            Op::Stage => progress.staged = Step::Doing,
            Op::Unstage => progress.staged = Step::Undoing,
            Op::Publish(user) => {
                let read_only = self.assignment.users.get(user) == Some(&Use::Wants { read_only: true });
                progress.targets.insert(user.clone(), Target { step: Step::Doing, read_only });
            }
            Op::Unpublish(user) => {
                progress.targets.get_mut(user).into_iter().for_each(|target| target.step = Step::Undoing)
            }
            Op::Snapshot(name) => {
                self.is_first_try = !progress.snapshots.contains_key(name);
                let short_name = shortened(&self.assignment.csi_snapshot_name(name));
                progress.snapshots.entry(name.clone()).or_insert(Snapshot { short_name, ..Snapshot::default() });
            }
            _ => {}
        }
    }

    pub(super) fn answered(&mut self, now: Moment, answer: Result<Answer, CsiError>) {
        let Some(op) = self.under_way.take() else { return };
        // Unpublishes that are repeated between two tries of an unstage leave its pace as it is.
        let earlier = self.retry.take_if(|retry| retry.op != Op::Unstage || !matches!(op, Op::Unpublish(_)));
        let earlier = earlier.filter(|retry| retry.op == op);
        let (count, since) = earlier.map_or((1, now), |earlier| (earlier.count + 1, earlier.since));
        let pause =
            if op == Op::FindDevice { DEVICE_PAUSE } else { (FIRST_PAUSE * (1 << count.min(16))).min(LONGEST_PAUSE) };
        let error = match answer {
            Ok(Answer::NotYet) if op == Op::FindDevice && now.since(since) >= self.assignment.device_patience => {
                let device = self.assignment.spec.device.as_ref().map(ToString::to_string).unwrap_or_default();
                Some(CsiError::new(
                    Code::NotFound,
                    format!("{device} has not appeared within {}", Roughly(self.assignment.device_patience)),
                ))
            }
            Ok(answer) => {
                if self.learn(&op, answer) {
                    return;
                }
                None
            }
            Err(error) => Some(error),
        };
        self.retry = Some(Retry { op: op.clone(), count, since, at: now + pause });
        if let Some(error) = error {
            self.failed(&op, &error, count);
        }
    }

    /// Says whether the call need not be repeated.
    fn learn(&mut self, op: &Op, answer: Answer) -> bool {
        let progress = &mut self.progress;
        match (op, answer) {
            (_, Answer::NotYet) => return false,
            (Op::Verify(user), Answer::Examined(mount)) => return self.examined(user, mount),
            (_, Answer::Device(device)) => self.device = Some(device),
            (Op::Describe(side), Answer::Replied(Reply::Described(capabilities))) => {
                self.capabilities = capabilities;
                self.described.insert(*side);
                return true;
            }
            (_, Answer::Replied(Reply::Created { id, context, size })) => {
                if !self.created(id, context, size) {
                    return false;
                }
            }
            (Op::Delete, _) => progress.creation = Creation::No,
            (_, Answer::Replied(Reply::Attached(context))) => {
                (progress.attached, progress.publish_context) = (Step::Done, context)
            }
            (Op::Detach, _) => (progress.attached, progress.publish_context) = Default::default(),
            (Op::Stage, _) => progress.staged = Step::Done,
            (Op::Unstage, _) => (progress.staged, progress.released, self.device) = Default::default(),
            (Op::Publish(user), _) => {
                progress.targets.get_mut(user).into_iter().for_each(|target| target.step = Step::Done)
            }
            (Op::Unpublish(user), _) => {
                progress.targets.remove(user);
                self.verified.remove(user);
                progress.released.retain(|other| other != user);
                progress.released.insert(0, user.clone());
                progress.released.truncate(if progress.staged == Step::No { 0 } else { RELEASED_MAX });
                self.usage = None;
                // These may be repeats for the sake of an unstage, whose failure is then still the news.
                if progress.staged == Step::Undoing {
                    return true;
                }
            }
            (_, Answer::Replied(Reply::Expanded { size: grown, also_on_node })) => {
                if let Creation::Done { size, .. } = &mut progress.creation {
                    *size = Some(grown).max(self.request.size);
                }
                progress.expands_on_node = also_on_node && self.capabilities.expands_on_node;
            }
            (Op::ExpandOnNode, _) => {
                if let Creation::Done { size, .. } = &mut progress.creation {
                    *size = self.request.size.max(*size);
                }
                progress.expands_on_node = false;
            }
            (Op::Snapshot(name), Answer::Replied(Reply::Cut { id, is_ready })) => {
                let cut = progress.snapshots.entry(name.clone()).or_default();
                (cut.id, cut.is_ready) = (Some(id), is_ready);
                return is_ready;
            }
            (Op::DeleteSnapshot(name), _) => drop(progress.snapshots.remove(name)),
            (_, Answer::Replied(Reply::Measured(usage))) => {
                (self.usage, self.measured) = (usage, self.assignment.measure);
                return true;
            }
            (_, Answer::Replied(_) | Answer::Examined(_)) => return false,
        }
        // Clearing up after a refusal does not take the refusal back.
        if !matches!(op, Op::Unpublish(_) | Op::Unstage | Op::Detach)
            || self.error.as_ref().is_some_and(|e| e.starts_with(&cannot(op)))
        {
            self.error = None;
        }
        true
    }

    fn examined(&mut self, user: &RunId, mount: Mount) -> bool {
        let progress = &mut self.progress;
        let why = match mount {
            // A slow file system is no reason to stop its users, and none to start one.
            Mount::Silent => return false,
            Mount::Answers => {
                if progress
                    .targets
                    .insert(user.clone(), progress.targets.get(user).copied().unwrap_or(ADOPTED))
                    .is_none()
                {
                    progress.staged = if progress.staged == Step::No { Step::Doing } else { progress.staged };
                    progress.attached = if progress.attached == Step::No { Step::Doing } else { progress.attached };
                }
                self.verified.insert(user.clone());
                return true;
            }
            Mount::Dead => {
                progress.staged = if progress.staged == Step::No { Step::No } else { Step::Lost };
                "its mount has died, as a FUSE mount does with its driver"
            }
            Mount::Absent if !progress.targets.contains_key(user) => {
                self.given_up.insert(Goal::User(user.clone()), "it is not mounted".to_owned());
                return true;
            }
            Mount::Absent => "its driver has published it, and nothing is mounted there on the host",
        };
        progress.targets.get_mut(user).into_iter().for_each(|target| target.step = Step::Lost);
        self.give_up(Goal::User(user.clone()), why.to_owned());
        true
    }

    fn failed(&mut self, op: &Op, error: &CsiError, count: u32) {
        let is_away = matches!(error.code, Code::Unavailable | Code::Aborted);
        let is_refused =
            if matches!(op, Op::Create | Op::Snapshot(_)) { error.refuses_to_make() } else { error.is_refusal() };
        let is_refused = is_refused || (count >= FAILURES_MAX && !is_away);
        if *op == Op::Create && is_refused && self.create_failed(error) {
            self.retry = None;
            return;
        }
        let (message, made_nothing) = (self.complaint(op, error), self.shows_nothing_made(error));
        let progress = &mut self.progress;
        match op {
            Op::Measure => {
                (self.usage, self.measured) = (None, self.assignment.measure);
                return;
            }
            Op::Unstage if !is_away => {
                let again = std::mem::take(&mut progress.released).into_iter();
                progress.targets.extend(again.map(|user| (user, Target { step: Step::Undoing, read_only: false })));
            }
            // A driver may give a detach the same answer, and a mistyped id could then not be mended.
            Op::Attach if self.is_first_try && error.code == Code::NotFound => progress.attached = Step::No,
            Op::Snapshot(name) if made_nothing => {
                progress.snapshots.retain(|other, cut| other != name || cut.id.is_some())
            }
            _ => {}
        }
        let is_teardown = matches!(op, Op::Unpublish(_) | Op::Unstage | Op::Detach);
        if let Some((_, Some(goal))) = self.next().filter(|(next, _)| is_refused && !is_teardown && next == op) {
            self.retry = None;
            self.give_up(goal, message.clone());
        }
        self.error = Some(message);
    }

    /// The driver's words, and the way out where trying again may never help.
    fn complaint(&self, op: &Op, error: &CsiError) -> String {
        let name = &self.assignment.name;
        let advice = match op {
            Op::Create if self.assignment.remove => format!(
                "; an earlier try may have made it, and only a create gives the id to delete. `longshore volume forget {name}` drops it from the record"
            ),
            Op::Create if error.code == Code::AlreadyExists => {
                "; an earlier request has made it, so put its settings back, or remove the volume".to_owned()
            }
            Op::Detach if error.code == Code::NotFound => {
                format!("; if it is gone for good, `longshore volume forget {name}` drops it from the record")
            }
            Op::Snapshot(cut) if !self.assignment.snapshots.contains(cut) => format!(
                "; an earlier try may have taken it. `longshore volume snapshot {name} {cut} --forget` drops it from the record"
            ),
            _ => String::new(),
        };
        let (words, last_lines) =
            error.message.split_at(error.message.find(StopReason::LAST_LINES).unwrap_or(error.message.len()));
        format!("{}: {words}{advice}{last_lines}", cannot(op))
    }

    fn give_up(&mut self, goal: Goal, why: String) {
        self.given_up.insert(goal, self.error.insert(why).clone());
    }
}

/// A mount that was found for a user of whom there is no record. Whether it only reads is not known.
const ADOPTED: Target = Target { step: Step::Done, read_only: false };

fn cannot(op: &Op) -> String {
    format!("cannot {op}")
}

pub(super) fn instance(assignment: &VolumeAssignment, side: Role) -> Option<&Instance> {
    if side == Role::Node { assignment.node.as_ref() } else { assignment.controller.as_ref() }
}
