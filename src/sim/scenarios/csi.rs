//! The standard workloads with CSI volumes. The first three are failures that other agents are known for.

use std::sync::Arc;
use std::time::Duration;

use super::Scenario;
use super::standard::{DRAIN, seconds, times_of};
use crate::model::VolumeAction;
use crate::ports::csi::Rpc;
use crate::sim::fault::Fault;
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{ContainerBuilder, Program, daemon, name, service, stack, task};
use crate::sim::script::Step::{Ask, Await, Inject, Pause};
use crate::sim::script::{Goal, ONE_OFF_VOLUME, Request};
use crate::sim::world::csi::DriverBehavior;
use crate::spec::{
    Access, CsiVolume, Daemon, Driver, MountPoint, Role, Service, Size, Stack, TaskDefinition, Update, Volume,
    VolumeSource,
};

/// The name of the CSI driver's daemon, and of its plugin.
pub const DRIVER: &str = "disks";

pub fn workloads() -> Vec<Scenario> {
    vec![csi_restore(), stale_socket(), deaf_plugin(), upgrade()]
}

/// The CSI driver, which listens 400 ms after it starts.
pub fn driver(program: Program) -> Daemon {
    let csi =
        Driver { role: Role::Both, plugin: name(DRIVER), hold_upgrade: false, keep_hung: false, make_target: false };
    let container = Program { serves_after: 400, ..program }.container("driver");
    Daemon { csi: Some(csi), required: false, ..daemon(task(DRIVER, [container]), &[]) }
}

/// A task with one volume, `data`, that is yet to be bound.
pub fn volume_user(family: &str, program: Program, read_only: bool) -> Arc<TaskDefinition> {
    let mount = MountPoint { source_volume: name("data"), container_path: "/data".to_owned(), read_only };
    let mut task = task(family, [program.container("main").with(|main| main.mount_points.push(mount))]);
    Arc::make_mut(&mut task).volumes.push(Volume { name: name("data"), source: VolumeSource::AtLaunch });
    task
}

/// A service of one task that writes to the volume `pgdata`.
pub fn db(program: Program) -> Service {
    Service { volumes: [(name("data"), name("pgdata"))].into(), ..service(volume_user("db", program, false), 1) }
}

/// Adds `pgdata`, which is for one writer, and `cache`, which is for many.
pub fn with_volumes(stack: Stack) -> Stack {
    let secrets = [("key".to_owned(), "disks-key".parse().expect("a valid name"))].into();
    let volume = CsiVolume { size: Some(Size(1 << 30)), secrets, ..CsiVolume::of(name(DRIVER)) };
    let shared = CsiVolume { access: Access::MultiNodeMultiWriter, ..volume.clone() };
    Stack { volumes: [(name("pgdata"), volume), (name(ONE_OFF_VOLUME), shared)].into(), ..stack }
}

/// The times at which the driver answered a matching call with success.
pub fn successful_calls(journal: &[Line], is: impl Fn(&Rpc) -> bool) -> Vec<Duration> {
    journal
        .iter()
        .filter(|line| matches!(&line.entry, Entry::CsiAnswered(call, Ok(())) if is(&call.rpc)))
        .map(|line| line.at)
        .collect()
}

fn count_starts(journal: &[Line], of: &str) -> usize {
    times_of(journal, of, |transition| transition == Transition::Started).len()
}

pub fn csi_restore() -> Scenario {
    let stack = with_volumes(stack([Daemon { on_demand: true, ..driver(Program::server(100)) }], []));
    let script = vec![
        Ask(Request::Apply(stack)),
        Ask(Request::Attach(name("pgdata"))),
        Pause(Duration::from_millis(1_300)),
        Inject(Fault::KillAgent),
        Ask(Request::Attach(name("cache"))),
        seconds(15),
    ];
    let one_driver = |journal: &[Line]| {
        let drivers = times_of(journal, DRIVER, |it| it == Transition::Created).len();
        let staged = successful_calls(journal, |rpc| *rpc == Rpc::Stage).len();
        ((drivers, staged) != (1, 2))
            .then(|| format!("one driver should stage both volumes, and {drivers} staged {staged}"))
    };
    Scenario { expectation: Some(one_driver), ..Scenario::new("csi-restore", script) }
}

pub fn stale_socket() -> Scenario {
    let script = vec![
        Ask(Request::Apply(with_volumes(stack([driver(Program::server(100))], [db(Program::server(500))])))),
        Await(Goal::Ready),
        Inject(Fault::Reboot),
        seconds(1),
        Await(Goal::Ready),
        DRAIN,
        Await(Goal::Drained),
    ];
    let all_over_again = |journal: &[Line]| {
        let mut sockets: Vec<_> = journal
            .iter()
            .filter_map(|line| if let Entry::SocketDirMade(run) = &line.entry { Some(run) } else { None })
            .collect();
        sockets.dedup();
        if has_stored(journal, "its mount is gone") {
            return Some("the database should be stopped by the reboot, not by the loss of its mount".to_owned());
        }
        let counts =
            [sockets.len(), successful_calls(journal, |rpc| *rpc == Rpc::Stage).len(), count_starts(journal, "db")];
        (counts != [2; 3])
            .then(|| format!("each boot should have a socket, a stage and a database of its own, not {counts:?}"))
    };
    let driver_behavior =
        DriverBehavior { unpublish_fails_once: true, counts_publishes: true, ..DriverBehavior::default() };
    Scenario { expectation: Some(all_over_again), driver_behavior, ..Scenario::new("stale-socket", script) }
}

fn has_stored(journal: &[Line], text: &str) -> bool {
    let writes = journal.iter().flat_map(|line| match &line.entry {
        Entry::Committed(writes, _) => writes.as_slice(),
        _ => &[],
    });
    writes.filter_map(|write| write.json.as_deref()).any(|json| String::from_utf8_lossy(json).contains(text))
}

pub fn deaf_plugin() -> Scenario {
    let driver = driver(Program { unresponsive_first: 1, ..Program::ignoring_sigterm() });
    let script = vec![
        Ask(Request::Apply(with_volumes(stack([driver], [db(Program::server(500))])))),
        Await(Goal::Ready),
        Inject(Fault::HangDriver),
        seconds(40),
    ];
    let replaced_twice = |journal: &[Line]| {
        let counts = [count_starts(journal, DRIVER), count_starts(journal, "db")];
        (counts != [3, 1]).then(|| format!("three drivers should serve one database, not {counts:?}"))
    };
    Scenario { expectation: Some(replaced_twice), ..Scenario::new("deaf-plugin", script) }
}

/// The driver is upgraded with overlap while a single writer hands over to its successor. Then a volume is
/// expanded, copied to a snapshot and removed.
fn upgrade() -> Scenario {
    let shop = |version| {
        let program = Program { version, ..Program::server(300) };
        Ask(Request::Apply(with_volumes(stack([Daemon { update: Update::Overlap, ..driver(program) }], [db(program)]))))
    };
    let actions = [
        VolumeAction::Expand(Size(2 << 30)),
        VolumeAction::Snapshot(name("s")),
        VolumeAction::RemoveSnapshot(name("s")),
        VolumeAction::Remove,
    ];
    let mut script = vec![shop(1), Await(Goal::Ready), shop(2), Await(Goal::Ready)];
    script.extend(
        actions.into_iter().flat_map(|action| [Ask(Request::Volume(name("cache"), action)), Await(Goal::Ready)]),
    );
    let whole_life = |journal: &[Line]| {
        let (ready, stopped) = (
            times_of(journal, DRIVER, |it| it == Transition::Serving).pop(),
            times_of(journal, DRIVER, |it| it == Transition::Signalled).pop(),
        );
        let calls =
            successful_calls(journal, |rpc| matches!(rpc, Rpc::Expand | Rpc::DeleteSnapshot { .. } | Rpc::Delete))
                .len();
        (stopped <= ready || calls != 3)
            .then(|| "the old driver should stop after the new one serves, and each request be done once".to_owned())
    };
    let driver_behavior = DriverBehavior { unstage_fails_once: true, stages_once: true, ..DriverBehavior::default() };
    Scenario { expectation: Some(whole_life), driver_behavior, ..Scenario::new("upgrade", script) }
}
