//! Scripts for a driver that refuses, or whose answers leave the outcome in doubt.

use strum::VariantArray;

use crate::model::{VolumeAction, VolumeState, VolumeStatus};
use crate::ports::csi::{Code, Rpc};
use crate::sim::fault::Crash;
use crate::sim::journal::{Entry, Line};
use crate::sim::program::{Program, name, stack};
use crate::sim::scenarios::csi::{disks, succeeded, with_volumes};
use crate::sim::scenarios::standard::seconds;
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request, Step};
use crate::sim::world::csi::{DriverBehavior, FailedCall};
use crate::sim::{Scenario, check, explore, run};
use crate::spec::{CsiVolume, Size};

const GIB: i64 = 1 << 30;
const IN_DOUBT: [FailedCall; 2] =
    [FailedCall { code: Code::DeadlineExceeded, does_its_work: true }, idle(Code::Unauthenticated)];

const fn idle(code: Code) -> FailedCall {
    FailedCall { code, does_its_work: false }
}

fn apply_as(volume: &str, size: i64, fs_type: &str) -> Vec<Step> {
    let mut stack = with_volumes(stack([disks(Program::server(10))], []));
    let spec =
        CsiVolume { size: Some(Size(size)), fs_type: Some(fs_type.to_owned()), ..stack.volumes["pgdata"].clone() };
    stack.volumes = [(name(volume), spec)].into();
    vec![Ask(Request::Apply(stack)), Await(Goal::Ready)]
}

fn apply(size: i64) -> Vec<Step> {
    apply_as("pg", size, "ext4")
}

fn ask(action: VolumeAction) -> Vec<Step> {
    vec![Ask(Request::Volume(name("pg"), action)), Await(Goal::Ready)]
}

fn attach() -> Vec<Step> {
    vec![Ask(Request::Attach(name("pg"))), Await(Goal::Ready)]
}

fn scenario(driver_behavior: DriverBehavior, script: &[Vec<Step>]) -> Scenario {
    Scenario { driver_behavior, ..Scenario::new("volume", script.concat()) }
}

fn creating(creates: &'static [FailedCall], script: &[Vec<Step>]) -> Scenario {
    scenario(DriverBehavior { creates, ..DriverBehavior::default() }, script)
}

struct Played(Vec<Line>);

impl Played {
    #[track_caller]
    fn of(scenario: &Scenario) -> Played {
        let report = scenario.run();
        assert!(report.verdict().is_ok(), "{}{:?}", report.timeline(), report.verdict());
        Played(report.journal)
    }

    fn count(&self, rpc: &str) -> usize {
        succeeded(&self.0, |other| <&str>::from(other) == rpc).len()
    }

    /// As it is at the end.
    fn volume(&self) -> Option<&VolumeStatus> {
        self.0.iter().rev().find_map(|line| match &line.entry {
            Entry::Settled(snapshot, _) => snapshot.as_ref()?.host.volumes.first(),
            _ => None,
        })
    }

    fn standing(&self) -> Option<(VolumeState, Option<Size>, bool)> {
        self.volume().map(|volume| (volume.state, volume.size, volume.failed))
    }
}

#[test]
fn a_volume_that_is_over_the_quota_can_be_corrected_or_removed() {
    let corrected = Played::of(&creating(&[], &[apply(500 * GIB), apply(5 * GIB)]));
    assert_eq!(corrected.standing(), Some((VolumeState::Created, Some(Size(5 * GIB)), false)));
    assert_eq!(Played::of(&creating(&[], &[apply(500 * GIB), ask(VolumeAction::Remove)])).volume(), None);
}

#[test]
fn a_refusal_after_a_create_in_doubt_leaks_no_volume() {
    let played = Played::of(&creating(&IN_DOUBT, &[apply(GIB), ask(VolumeAction::Remove)]));
    assert_eq!((played.volume(), played.count("delete")), (None, 1));
}

#[test]
fn the_checker_objects_to_a_volume_that_is_dropped_and_not_deleted() {
    let scenario = creating(&IN_DOUBT, &[apply(GIB), ask(VolumeAction::Remove)]);
    let Played(mut journal) = Played::of(&scenario);
    journal.retain(|line| !matches!(&line.entry, Entry::CsiAnswered(call, _) if call.rpc == Rpc::Delete));
    assert!(check::broken(&scenario, &journal).unwrap().contains("is dropped while its driver may have it"));
}

#[test]
fn a_changed_request_goes_through_after_a_create_in_doubt() {
    static NOTHING_MADE: [FailedCall; 2] = [idle(Code::Internal), idle(Code::PermissionDenied)];
    let played = Played::of(&creating(&NOTHING_MADE, &[apply(9 * GIB), apply_as("pg", GIB, "xfs")]));
    assert_eq!(played.standing(), Some((VolumeState::Created, Some(Size(GIB)), false)));

    let played = Played::of(&creating(&IN_DOUBT, &[apply(GIB), apply(2 * GIB)]));
    assert_eq!(
        (played.standing(), played.count("expand")),
        (Some((VolumeState::Created, Some(Size(2 * GIB)), false)), 1)
    );
}

#[test]
fn a_volume_that_an_earlier_request_made_is_not_taken_for_another_kind() {
    let changed = [apply(GIB), apply_as("pg", GIB, "xfs")].concat();
    let played = Played::of(&creating(&IN_DOUBT, std::slice::from_ref(&changed)));
    assert!(played.volume().unwrap().error.as_ref().unwrap().contains("put its settings back"));
    let played = Played::of(&creating(&IN_DOUBT, &[changed, ask(VolumeAction::Remove)]));
    assert_eq!((played.volume(), played.count("delete")), (None, 1));
}

#[test]
fn a_refusal_after_a_snapshot_in_doubt_leaks_no_snapshot() {
    let driver_behavior = DriverBehavior { snapshots: &IN_DOUBT, ..DriverBehavior::default() };
    let taken = [apply(GIB), ask(VolumeAction::Snapshot(name("s")))].concat();
    for (end, deletes) in [(VolumeAction::RemoveSnapshot(name("s")), 1), (VolumeAction::ForgetSnapshot(name("s")), 0)] {
        let played = Played::of(&scenario(driver_behavior, &[taken.clone(), ask(end), ask(VolumeAction::Remove)]));
        assert_eq!((played.volume(), played.count("delete-snapshot")), (None, deletes));
    }
}

#[test]
fn a_volume_whose_id_cannot_be_had_is_kept_until_it_is_forgotten() {
    static LOCKED_OUT: [FailedCall; 3] = [IN_DOUBT[0], IN_DOUBT[1], IN_DOUBT[1]];
    let removal = [apply(GIB), ask(VolumeAction::Remove)].concat();
    let played = Played::of(&creating(&LOCKED_OUT, std::slice::from_ref(&removal)));
    assert!(played.volume().unwrap().error.as_ref().unwrap().contains("`longshore volume forget pg`"));
    let played = Played::of(&creating(&LOCKED_OUT, &[removal, ask(VolumeAction::Forget)]));
    assert_eq!((played.volume(), played.count("delete")), (None, 0));
}

#[test]
fn a_detach_that_is_not_found_is_repeated_until_it_works_or_the_volume_is_forgotten() {
    let lost = |lost_detaches| DriverBehavior { lost_detaches, ..DriverBehavior::default() };
    let played = Played::of(&scenario(lost(3), &[apply(GIB), attach(), ask(VolumeAction::Detach)]));
    assert_eq!((played.count("detach"), played.volume().unwrap().error.as_ref()), (1, None));

    let stuck = vec![Ask(Request::Volume(name("pg"), VolumeAction::Detach)), seconds(60)];
    let played = Played::of(&scenario(lost(u32::MAX), &[apply(GIB), attach(), stuck, ask(VolumeAction::Forget)]));
    assert_eq!((played.volume(), played.count("unstage"), played.count("delete")), (None, 1, 0));
}

#[test]
fn a_driver_that_expands_on_its_node_alone_does_so_once_the_volume_is_mounted() {
    let driver_behavior = DriverBehavior { expands_on_node_alone: true, ..DriverBehavior::default() };
    let asked = [apply(GIB), ask(VolumeAction::Expand(Size(2 * GIB)))].concat();
    let played = Played::of(&scenario(driver_behavior, std::slice::from_ref(&asked)));
    assert_eq!(played.standing(), Some((VolumeState::Created, Some(Size(GIB)), false)));
    let played = Played::of(&scenario(driver_behavior, &[asked, attach()]));
    assert_eq!((played.volume().unwrap().size, played.count("expand-on-node")), (Some(Size(2 * GIB)), 1));
}

#[test]
fn long_names_fit_a_strict_driver() {
    let long = "v".repeat(200);
    let snapshot = vec![Ask(Request::Volume(name(&long), VolumeAction::Snapshot(name("s")))), Await(Goal::Ready)];
    let played = Played::of(&creating(&[], &[apply_as(&long, GIB, "ext4"), snapshot]));
    assert_eq!(played.volume().unwrap().snapshots, [name("s")]);
}

#[test]
fn a_crash_at_any_effect_of_a_doubtful_life_leaks_no_volume() {
    let driver_behavior = DriverBehavior {
        creates: &IN_DOUBT,
        lost_detaches: 1,
        expands_on_node_alone: true,
        ..DriverBehavior::default()
    };
    for end in [VolumeAction::Remove, VolumeAction::Forget] {
        let life = scenario(driver_behavior, &[apply(GIB), apply(2 * GIB), attach(), ask(end)]);
        let pending_crashes =
            (0..run::play(&life).effects).flat_map(|effect| Crash::VARIANTS.iter().map(move |it| (effect, *it)));
        let crash = |crash| Scenario { name: format!("{crash:?}"), crash: Some(crash), ..life.clone() };
        let found = explore(pending_crashes.map(crash).collect::<Vec<_>>());
        assert!(found.failures().is_empty(), "{found}");
    }
}
