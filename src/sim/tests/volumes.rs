//! Scripts for a CSI driver that refuses calls, loses its mounts, or gives answers that leave the outcome in doubt.

use super::{exits, passes, starts};
use crate::model::{VolumeAction, VolumeState, VolumeStatus};
use crate::ports::csi::{Code, Rpc};
use crate::sim::Scenario;
use crate::sim::fault::Fault;
use crate::sim::journal::{Entry, Line};
use crate::sim::program::{Program, name, stack};
use crate::sim::scenarios::csi::{DRIVER, db, driver, successful_calls, volume_user, with_volumes};
use crate::sim::scenarios::standard::seconds;
use crate::sim::script::Step::{Ask, Await, Inject};
use crate::sim::script::{Goal, Request, Step};
use crate::sim::world::csi::{DriverBehavior, FailedCall};
use crate::spec::{CsiVolume, Size};

const GIB: i64 = 1 << 30;
/// A call that works but times out, and then a refusal of its retry.
const IN_DOUBT: [FailedCall; 2] =
    [FailedCall { code: Code::DeadlineExceeded, takes_effect: true }, refusal(Code::Unauthenticated)];

/// A call that fails without doing anything.
const fn refusal(code: Code) -> FailedCall {
    FailedCall { code, takes_effect: false }
}

fn apply_as(volume: &str, size: i64, fs_type: &str) -> Vec<Step> {
    let mut stack = with_volumes(stack([driver(Program::server(10))], []));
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

fn with_failed_creates(creates: &'static [FailedCall], script: &[Vec<Step>]) -> Scenario {
    scenario(DriverBehavior { creates, ..DriverBehavior::default() }, script)
}

/// A volume is created in doubt, expanded and attached, and then comes to this end.
pub(super) fn volume_in_doubt(end: VolumeAction) -> Scenario {
    let behavior = DriverBehavior {
        creates: &IN_DOUBT,
        lost_detaches: 1,
        expands_on_node_alone: true,
        ..DriverBehavior::default()
    };
    scenario(behavior, &[apply(GIB), apply(2 * GIB), attach(), ask(end)])
}

/// A volume gets a snapshot, and first the snapshot is forgotten and then the volume.
pub(super) fn forgotten_volume() -> Scenario {
    let [take, forget] = [VolumeAction::Snapshot, VolumeAction::ForgetSnapshot].map(|action| ask(action(name("s"))));
    scenario(DriverBehavior::default(), &[apply(GIB), take, attach(), forget, ask(VolumeAction::Forget)])
}

struct Played(Vec<Line>);

impl Played {
    #[track_caller]
    fn of(scenario: &Scenario) -> Played {
        Played(passes(scenario))
    }

    /// How often a call of this name has succeeded.
    fn count(&self, rpc: &str) -> usize {
        successful_calls(&self.0, |other| <&str>::from(other) == rpc).len()
    }

    /// The status of the one volume, once the host has settled.
    fn volume(&self) -> Option<&VolumeStatus> {
        self.0.iter().rev().find_map(|line| match &line.entry {
            Entry::Settled(snapshot, _) => snapshot.as_ref()?.host.volumes.first(),
            _ => None,
        })
    }

    fn summary(&self) -> Option<(VolumeState, Option<Size>, bool)> {
        self.volume().map(|volume| (volume.state, volume.size, volume.failed))
    }
}

#[test]
fn a_volume_that_is_over_the_quota_can_be_corrected_or_removed() {
    let corrected = Played::of(&with_failed_creates(&[], &[apply(500 * GIB), apply(5 * GIB)]));
    assert_eq!(corrected.summary(), Some((VolumeState::Created, Some(Size(5 * GIB)), false)));
    assert_eq!(Played::of(&with_failed_creates(&[], &[apply(500 * GIB), ask(VolumeAction::Remove)])).volume(), None);
}

#[test]
fn a_refusal_after_a_create_in_doubt_leaks_no_volume() {
    let played = Played::of(&with_failed_creates(&IN_DOUBT, &[apply(GIB), ask(VolumeAction::Remove)]));
    assert_eq!((played.volume(), played.count("delete")), (None, 1));
}

#[test]
fn a_changed_request_goes_through_after_a_create_in_doubt() {
    static NOTHING_MADE: [FailedCall; 2] = [refusal(Code::Internal), refusal(Code::PermissionDenied)];
    let played = Played::of(&with_failed_creates(&NOTHING_MADE, &[apply(9 * GIB), apply_as("pg", GIB, "xfs")]));
    assert_eq!(played.summary(), Some((VolumeState::Created, Some(Size(GIB)), false)));

    let played = Played::of(&with_failed_creates(&IN_DOUBT, &[apply(GIB), apply(2 * GIB)]));
    assert_eq!(
        (played.summary(), played.count("expand")),
        (Some((VolumeState::Created, Some(Size(2 * GIB)), false)), 1)
    );
}

#[test]
fn a_volume_that_an_earlier_request_made_is_not_taken_for_another_kind() {
    let changed = [apply(GIB), apply_as("pg", GIB, "xfs")].concat();
    let played = Played::of(&with_failed_creates(&IN_DOUBT, std::slice::from_ref(&changed)));
    assert!(played.volume().unwrap().error.as_ref().unwrap().contains("put its settings back"));
    let played = Played::of(&with_failed_creates(&IN_DOUBT, &[changed, ask(VolumeAction::Remove)]));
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
    let played = Played::of(&with_failed_creates(&LOCKED_OUT, std::slice::from_ref(&removal)));
    assert!(played.volume().unwrap().error.as_ref().unwrap().contains("`longshore volume forget pg`"));
    let played = Played::of(&with_failed_creates(&LOCKED_OUT, &[removal, ask(VolumeAction::Forget)]));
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
    assert_eq!(played.summary(), Some((VolumeState::Created, Some(Size(GIB)), false)));
    let played = Played::of(&scenario(driver_behavior, &[asked, attach()]));
    assert_eq!((played.volume().unwrap().size, played.count("expand-on-node")), (Some(Size(2 * GIB)), 1));
}

#[test]
fn long_names_fit_a_strict_driver() {
    let long = "v".repeat(200);
    let snapshot = vec![Ask(Request::Volume(name(&long), VolumeAction::Snapshot(name("s")))), Await(Goal::Ready)];
    let played = Played::of(&with_failed_creates(&[], &[apply_as(&long, GIB, "ext4"), snapshot]));
    assert_eq!(played.volume().unwrap().snapshots, [name("s")]);
}

#[test]
fn a_publish_that_does_not_reach_the_host_starts_no_container() {
    let script = vec![
        Ask(Request::Apply(with_volumes(stack([driver(Program::server(10))], [])))),
        Ask(Request::Run(volume_user("job", Program::job(50, 0), false), 1)),
        Await(Goal::Finished),
    ];
    let journal = passes(&Scenario {
        driver_behavior: DriverBehavior { hides_mounts: true, ..DriverBehavior::default() },
        ..Scenario::new("hidden", script)
    });
    assert_eq!(
        (successful_calls(&journal, |rpc| matches!(rpc, Rpc::Publish { .. })).len(), starts(&journal, "job").len()),
        (1, 0)
    );
}

#[test]
fn when_a_fuse_driver_dies_its_users_are_stopped_and_the_volume_is_staged_anew() {
    let script = vec![
        Ask(Request::Apply(with_volumes(stack([driver(Program::server(10))], [db(Program::server(10))])))),
        Await(Goal::Ready),
        Inject(Fault::KillContainer(Some(DRIVER))),
        seconds(1),
        Await(Goal::Ready),
    ];
    let journal = passes(&Scenario {
        driver_behavior: DriverBehavior { is_fuse: true, ..DriverBehavior::default() },
        ..Scenario::new("fuse", script)
    });
    let steps = [
        exits(&journal, "db")[0],
        successful_calls(&journal, |rpc| *rpc == Rpc::Unstage)[0],
        successful_calls(&journal, |rpc| *rpc == Rpc::Stage)[1],
        starts(&journal, "db")[1],
    ];
    assert!(steps.is_sorted(), "{steps:?}");
}
