//! For each check, a journal that trips it before any other.

use std::path::PathBuf;
use std::sync::Arc;

use strum::VariantArray;

use super::journals::*;
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{Assignment, Kind, State, StopCode};
use crate::ports::csi::{Call, Rpc};
use crate::sim::check::Check;
use crate::sim::check::agent::LONGEST_DRAIN;
use crate::sim::fault::Fault;
use crate::sim::journal::Transition::{Attached, Created, Exited, Serving, Started};
use crate::sim::journal::{Answer, ContainerInfo, DockerCall, Entry, Resource};
use crate::sim::program::{ContainerBuilder, FETCHED_SECRET, PRIVATE_VALUE, Program, name};
use crate::sim::scenarios::csi::DRIVER;
use crate::sim::scenarios::releases::{MIGRATE, migration};
use crate::sim::scenarios::schedules::BACKUP;
use crate::sim::script::Request;
use crate::spec::ContainerDefinition;

#[test]
fn every_check_has_a_journal_that_trips_it() {
    let mut wrong = Vec::new();
    for check in Check::VARIANTS {
        let violation = case(*check).violation();
        if violation.as_ref().map(|violation| violation.check) != Some(*check) {
            wrong.push(format!("the case for {check} gives {violation:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The match is exhaustive, so a check without a case does not compile.
fn case(check: Check) -> Journal {
    match check {
        Check::SettledHostIsIdle => shop().call(DockerCall::Inspect, "web"),
        Check::DrainEndsOrExplains => {
            running_shop().ask(drain(None)).wait(LONGEST_DRAIN.as_secs()).then(Entry::StillDraining)
        }
        Check::OnlyInjectedPanics => running_shop().then(Entry::AgentFailed("a bug".to_owned())),
        Check::NoSecretInTrace => shop().alter(|entry| {
            if let Entry::Message(message) = entry {
                message.detail += PRIVATE_VALUE;
            }
        }),
        Check::NoSecretInStore => running_shop().then(commit("host", Some(FETCHED_SECRET))),

        Check::CommitBeforeDockerCall => shop().without(commits_to("progress/")),
        Check::DaemonsStartFirst => shop().without(happens("logs", Serving)),
        Check::RestartWaitsForBackoff => crash_loop().without_delays(),
        Check::StartWaitsForClient => attached().without(happens("attached", Attached)),
        Check::DeadClientGetsItsTime => attached().without_delays(),
        Check::PauseStartsFirst => resources().without(happens("pause", Started)),
        Check::DependenciesStartFirst => shop().without(happens("prepare", Exited(0))),
        Check::ContainerRunsOnce => shop().twice(happens("web", Started)),
        Check::ReplicaHasNoTwin => running_shop().launch("web", |_| {}),
        Check::ReplicasWithinMaximum => running_shop().launch("web", |third| set_replica(third, 2)),
        Check::HostPathHasOneWriter => one_writer().without(happens("db", Exited(0))),
        Check::MemoryFits => shop().alter_assignments("report", main_container(|main| main.memory(600))),
        Check::PortHasOneHolder => shop().alter_assignments("report", main_container(|main| main.port(80))),

        Check::StopHasReason => running_shop().call(DockerCall::Stop, "web"),
        Check::DependentsStopFirst => resources().without(happens("helper", Exited(0))),
        Check::DaemonsStopLast => running_shop().ask(drain(None)).call(DockerCall::Stop, "logs"),
        Check::GraceBeforeKill => running_shop().ask(stop("web", false)).call(DockerCall::Kill, "web"),

        Check::CommitBeforeNetworkAttach => resources().alter(|entry| {
            if let Entry::Attaching(_, pause) = entry {
                *pause = "unrecorded".into();
            }
        }),
        Check::ExitBeforeRelease => running_shop().then(Entry::Releasing(shop().container("web").run().clone())),
        Check::ResourceHasOneHolder => resources().without(|it| matches!(it, Entry::Freed(_, Resource::Interface))),
        Check::RunHasOneAddress => {
            let takes_address = |entry: &Entry| matches!(entry, Entry::Taken(_, Resource::Lease(_)));
            let Entry::Taken(run, _) = resources().first(takes_address) else { unreachable!() };
            resources().insert_after(takes_address, Entry::Taken(run, Resource::Lease(15)))
        }
        Check::StartsInCgroup => resources().without(|it| matches!(it, Entry::Taken(_, Resource::Cgroup))),
        Check::StartsWithAddress => resources().without(|it| matches!(it, Entry::Taken(_, Resource::Lease(_)))),
        Check::StartsWithInterface => resources().without(|it| matches!(it, Entry::Taken(_, Resource::Interface))),
        Check::StartsWithGpus => resources().alter_assignments("job", |job| job.allocated.gpus.clear()),
        Check::GpuHasOneHolder => resources().alter_assignments("job", |job| {
            job.allocated.gpus.insert(name("helper"), job.allocated.gpus["main"].clone());
        }),
        Check::NoResourceLeaks => resources().without(|it| matches!(it, Entry::Freed(_, Resource::Cgroup))),

        Check::MinimumStaysHealthy => running_shop().ask(Request::Apply(shop_stack(2))).call(DockerCall::Stop, "web"),
        Check::ServiceOutlivesUsers => running_shop().ask(drain(None)).call(DockerCall::Stop, "api"),
        Check::JobSucceedsFirst => shop().without(happens(MIGRATE, Exited(0))),
        Check::JobSucceedsOnce => running_shop().launch(MIGRATE, |_| {}),
        Check::RollbackHasReason => running_shop().ask(Request::Apply(shop_stack(2))).then(rollback_of_web()),

        Check::ScheduledRunIsDue => {
            schedule().alter_assignments(BACKUP, |run| run.workload_ref.as_mut().unwrap().due = None)
        }
        Check::NoDueTimeRunsTwice => schedule().until(is_settled).launch(BACKUP, |_| {}),
        Check::NothingIsDueInDrain => running_shop().ask(drain(None)).then(commit("run/new/1", Some(r#"{"due":0}"#))),

        Check::CreatesFromRelease => shop().alter_assignments("web", |web| web.pins = Arc::default()),
        Check::ServiceHasOneRelease => shop().alter_assignments("web", |web| {
            let service = web.workload_ref.as_mut().unwrap();
            service.release.0 += service.replica;
        }),

        Check::DriverStartsWithSocketDir => volumes().without(|it| matches!(it, Entry::SocketDirMade(_))),
        Check::SocketDirOutlivesDriver => {
            volumes().until(is_settled).then(Entry::SocketDirRemoved(volumes().container(DRIVER).run().clone()))
        }
        Check::ProbeBeforeCsiCall => volumes().without(|it| matches!(it, Entry::Probed(_))),
        Check::DriverOutlivesVolumes => {
            volumes().until(is_called("unpublish")).ask(drain(None)).call(DockerCall::Stop, DRIVER)
        }
        Check::CommitBeforeCsiCall => volumes().without(commits_to("volume-progress/")),
        Check::OneCsiCallAtATime => volumes().twice(is_called("stage")),
        Check::CsiCallHasVolumeId => volumes().alter_calls("attach", |call| call.id.clear()),
        Check::CsiCallHasItsSecrets => volumes().alter_calls("create", |call| call.secrets.clear()),
        Check::CsiCallHasContexts => volumes().alter_calls("stage", |call| call.publish_context.clear()),
        Check::StagingPathIsFixed => {
            volumes().alter_calls("unstage", |call| call.staging.as_mut().unwrap().push("other"))
        }
        Check::AttachBeforeMount => volumes().failing("attach"),
        Check::StageBeforePublish => volumes().failing("stage"),
        Check::PublishBeforeStart => volumes().failing("publish"),
        Check::VolumeHasOneWriter => call_while_published(Rpc::Publish { target: "/other".into(), read_only: false }),
        Check::ExitBeforeUnpublish => volumes().without(happens("db", Exited(0))),
        Check::UnpublishBeforeUnstage => volumes().failing("unpublish").without(is_path_removed),
        Check::UnstageBeforeDetach => volumes().failing("unstage").without(is_path_removed),
        Check::DetachBeforeDelete => call_while_published(Rpc::Delete),
        Check::MountedPathIsKept => volumes().insert_after(is_answered("publish"), Entry::PathRemoved(target_of_db())),
        Check::RecordOutlivesMounts => volumes().insert_after(is_answered("stage"), commit("volume/pgdata", None)),
        Check::RecordOutlivesVolume => volumes().failing("delete"),
        Check::NoUnusedPublish => {
            volumes().before_settling(|it| it.repeat_call("attach").repeat_call("stage").repeat_call("publish"))
        }
        Check::NoUnusedAttachment => volumes().failing("detach"),
        Check::VolumeCreateEnds => {
            let create = volumes().first(|it| matches!(it, Entry::CsiCalled(_, call) if is_create_of_pgdata(call)));
            volumes().before_settling(|it| it.then(create))
        }

        Check::ScriptFinishes => shop().before_settling(|it| it.then(Entry::GaveUp("it is done".to_owned()))),
        Check::AgentIsRunning => running_shop().then(Entry::Settled(None, 0)),
        Check::DrainedHostIsEmpty => shop().before_settling(|it| it.ask(drain(None))),
        Check::OnlyWantedContainersRun => shop().before_settling(|it| it.ask(stop("stats", false))),
        Check::JobHasRun => {
            let mut stack = shop_stack(1);
            stack.jobs.insert(name(MIGRATE), migration(Program::job(200, 0), &[]));
            shop().before_settling(|it| it.ask(Request::Apply(stack)))
        }
        Check::ReplicaCountIsMet => shop().before_settling(|it| it.happen("web", Exited(1))),
        Check::StatusShowsNoError => shop().alter_status(|status| status.host.docker_error = Some("down".to_owned())),
        Check::StatusShowsDrain => resources().before_settling(|it| it.ask(drain(None))),
        Check::StatusShowsTasksAtRest => {
            shop().alter_status(|status| Arc::make_mut(&mut status.tasks[0]).ready = false)
        }
        Check::StatusShowsRunningContainers => {
            shop().alter_status(|status| Arc::make_mut(&mut status.tasks[0]).containers.clear())
        }
        Check::OneOffWasAcknowledged => shop().without(|it| matches!(it, Entry::Answered(Answer::Started(_)))),
        Check::OneOffIsRemembered => shop().alter_status(|status| status.tasks.retain(|task| task.kind != Kind::Task)),
        Check::OneOffEnds => shop().alter_one_offs(|task| (task.state, task.stop_reason) = (State::Running, None)),
        Check::ExitCodeIsTrue => shop().alter_one_offs(|task| task.containers[0].exit_code = Some(1)),
        Check::StopReasonIsTrue => shop().alter_one_offs(|task| task.stop_reason = Some(StopCode::Drained.because(""))),
        Check::StoppedContainersAreBounded => shop().before_settling(|mut journal| {
            let web = Arc::unwrap_or_clone(journal.container("web"));
            for number in 0..100 {
                let leftover = ContainerInfo { id: Some(format!("leftover{number}").as_str().into()), ..web.clone() };
                journal = journal.then(Entry::Happened(Arc::new(leftover), Created));
            }
            journal
        }),
        Check::StoreIsBounded => shop().alter(|entry| {
            if let Entry::Settled(_, store_size) = entry {
                *store_size = 4 << 20;
            }
        }),

        Check::NamesAreUpFirst => ingress().without(happens(NETWORK_DAEMON, Started)),
        Check::SystemDaemonsStopLast => before_the_drain().call(DockerCall::Stop, NETWORK_DAEMON),
        Check::OnlyReadyTasksGetTraffic => ingress().without(happens("web", Serving)),
        Check::RemovalBeforeSignal => before_the_drain().ask(drain(None)).call(DockerCall::Stop, "api"),
        Check::RequestsBeforeSignal => ingress().without(|it| matches!(it, Entry::Requests { are_open: false, .. })),
        Check::ReadyTasksGetTraffic => {
            let settled = ingress().first(is_settled);
            before_the_drain().happen(PROXY_DAEMON, Exited(1)).then(settled)
        }
        Check::EndedTasksGetNoTraffic => {
            let settled = ingress().first(is_settled);
            ingress().until(|it| matches!(it, Entry::Fault(_))).happen("web", Exited(1)).then(settled)
        }
        Check::DrainStopsSystemDaemons => ingress().without(happens(NETWORK_DAEMON, Exited(0))),

        Check::FaultsHappen => crash_loop().without(|it| matches!(it, Entry::Fault(Fault::KillAgent))),
        Check::ExpectationIsMet => {
            let mut journal = shop();
            journal.scenario.expectation = Some(|_| Some("something is amiss".to_owned()));
            journal
        }
    }
}

fn commits_to(prefix: &str) -> impl Fn(&Entry) -> bool {
    move |entry| matches!(entry, Entry::Committed(writes, _) if writes.iter().any(|write| write.key.starts_with(prefix)))
}

fn is_path_removed(entry: &Entry) -> bool {
    matches!(entry, Entry::PathRemoved(_))
}

fn is_create_of_pgdata(call: &Call) -> bool {
    matches!(call.rpc, Rpc::Create { .. }) && call.name.ends_with("pgdata")
}

/// A change to the first container of an assignment's task.
fn main_container(change: fn(ContainerDefinition) -> ContainerDefinition) -> impl Fn(&mut Assignment) {
    move |assignment| {
        let main = &mut Arc::make_mut(&mut assignment.task).containers[0];
        *main = change(main.clone());
    }
}

fn target_of_db() -> PathBuf {
    let Entry::CsiCalled(_, call) = volumes().first(is_called("publish")) else { unreachable!() };
    let Rpc::Publish { target, .. } = &call.rpc else { unreachable!() };
    target.clone()
}

/// The agent makes one more call on `pgdata` as soon as it is published.
fn call_while_published(rpc: Rpc) -> Journal {
    let Entry::CsiCalled(driver, publish) = volumes().first(is_called("publish")) else { unreachable!() };
    let call = Call { rpc, ..Arc::unwrap_or_clone(publish) };
    volumes().insert_after(is_answered("publish"), Entry::CsiCalled(driver, Arc::new(call)))
}
