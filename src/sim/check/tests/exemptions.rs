//! Each exemption excuses what it is for, and leaves the check on for other workloads and for later.

use std::sync::Arc;
use std::time::Duration;

use super::journals::*;
use crate::model::ingress::{PROXY_DAEMON, Table};
use crate::model::{Assignment, StopCode};
use crate::ports::store::Write;
use crate::sim::check::Check;
use crate::sim::check::agent::LONGEST_DRAIN;
use crate::sim::check::exemptions::RECOVERY;
use crate::sim::check::observed::targets_of;
use crate::sim::fault::{Crash, DiskSpace, Fault};
use crate::sim::journal::DockerCall::{Kill, Start, Stop};
use crate::sim::journal::Transition::{Created, Exited, Frozen, Removed, Serving, Signalled, Started};
use crate::sim::journal::{Answer, Durability, Entry};
use crate::sim::program::{Program, name, stack};
use crate::sim::scenarios::csi::{db, driver, with_volumes};
use crate::sim::scenarios::releases::MIGRATE;
use crate::sim::script::Request;
use crate::spec::{ContainerRestartPolicy, Stack, Workload};

/// So many seconds after a fault has healed, it excuses nothing.
const LATER: u64 = RECOVERY.as_secs() + 1;
const OUTAGES: [fn(Duration) -> Fault; 4] =
    [Fault::DockerDown, Fault::DockerHung, Fault::DockerSlow, |span| Fault::Disk(DiskSpace::None, span)];

fn apply(version: u32) -> Request {
    Request::Apply(shop_stack(version))
}

fn with_web_count(count: u32) -> Stack {
    let mut stack = shop_stack(1);
    stack.services.get_mut("web").unwrap().count = count;
    stack
}

/// A rollout of `web` stops an old task before any new one serves.
fn dips(journal: Journal) -> Journal {
    journal.ask(apply(3)).call(Stop, "web")
}

#[test]
fn the_minimum_holds_again_after_an_outage() {
    for fault in OUTAGES {
        dips(running_shop().then(Entry::Fault(fault(Duration::MAX))).wait(500)).passes();
        dips(running_shop().outage(fault)).passes();
        dips(running_shop().outage(fault).wait(LATER)).trips(Check::MinimumStaysHealthy);
    }
}

#[test]
fn a_freeze_suspends_the_minimum_only_for_its_workload_and_its_time() {
    dips(running_shop().freeze("web")).passes();
    dips(running_shop().freeze("api")).trips(Check::MinimumStaysHealthy);
    dips(running_shop().freeze("web").wait(LATER)).trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_stop_suspends_the_minimum_only_for_the_tasks_that_it_stops() {
    running_shop().ask(stop("web", false)).call(Stop, "web").passes();
    dips(running_shop().ask(stop("stats", false))).trips(Check::MinimumStaysHealthy);

    let stopped = running_shop().ask(stop("web", false)).call(Stop, "web").happen("web", Exited(0));
    dips(stopped.ask(apply(1)).launch("web", |_| {}).wait(5)).trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_lower_count_does_not_excuse_the_stop_of_the_last_healthy_task() {
    let scaled = |journal: Journal| {
        let surplus = journal.ask(Request::Apply(with_web_count(3))).launch("web", |third| set_replica(third, 2));
        surplus.wait(LATER).ask(Request::Apply(with_web_count(1))).call(Stop, "web")
    };
    scaled(running_shop()).passes();
    scaled(running_shop().without(happens("web", Serving))).trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_rollback_lowers_the_minimum_only_to_that_of_the_definition_that_it_restores() {
    let timed_out = running_shop().ask(apply(2)).wait(120).then(rollback_of_web());
    timed_out.passes();
    dips(timed_out).trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_count_excuses_only_the_tasks_that_ran_under_it() {
    let scaled = |journal: Journal| journal.ask(Request::Apply(with_web_count(3)));
    scaled(running_shop()).launch("web", |third| set_replica(third, 2)).passes();

    let is_apply = |entry: &Entry| matches!(entry, Entry::Asked(Request::Apply(_)));
    let once_three = shop().until(is_settled).insert_before(is_apply, Entry::Asked(Request::Apply(with_web_count(3))));
    once_three.launch("web", |third| set_replica(third, 2)).trips(Check::ReplicasWithinMaximum);
}

#[test]
fn a_removal_excuses_only_the_tasks_that_are_admitted_while_that_daemon_is_gone() {
    // After a reboot, no daemon has been ready.
    let rebooted = || running_shop().happen("api", Exited(255)).then(Entry::Rebooted);
    let removed = || rebooted().ask(stop("logs", true)).ask(stop("proxy", true));
    removed().launch("api", |_| {}).passes();
    removed().then(Entry::Asked(apply(1))).launch("api", |_| {}).passes();
    removed().ask(apply(1)).launch("api", |_| {}).trips(Check::DaemonsStartFirst);
    rebooted().ask(stop("logs", true)).launch("api", |_| {}).trips(Check::DaemonsStartFirst);
}

#[test]
fn only_a_task_that_may_be_stuck_lets_a_daemon_that_it_does_not_need_be_drained() {
    let drains_stats = |journal: Journal| journal.ask(drain(None)).call(Stop, "stats");
    for fault in OUTAGES {
        drains_stats(running_shop().outage(fault)).passes();
        drains_stats(running_shop().outage(fault).wait(LATER)).trips(Check::DaemonsStopLast);
    }
    drains_stats(running_shop().happen("api", Exited(0)).freeze("web")).passes();
    drains_stats(running_shop().freeze("web")).trips(Check::DaemonsStopLast);
    running_shop().outage(Fault::DockerDown).ask(drain(None)).call(Stop, "logs").trips(Check::DaemonsStopLast);
}

#[test]
fn a_service_may_go_before_its_users_only_after_the_deadline_or_while_they_may_be_stuck() {
    running_shop().ask(drain(Some(5))).wait(5).call(Stop, "api").passes();
    running_shop().ask(drain(Some(5))).call(Stop, "api").trips(Check::ServiceOutlivesUsers);
    let resumed = running_shop().ask(drain(Some(5))).ask(Request::Resume).wait(5);
    resumed.ask(drain(None)).call(Stop, "api").trips(Check::ServiceOutlivesUsers);

    running_shop().freeze("web").ask(drain(None)).call(Stop, "api").passes();
    running_shop().freeze("stats").ask(drain(None)).call(Stop, "api").trips(Check::ServiceOutlivesUsers);
}

#[test]
fn a_drain_cuts_a_grace_short_only_after_its_deadline() {
    running_shop().ask(drain(Some(2))).wait(2).call(Kill, "web").passes();
    running_shop().ask(drain(Some(2))).call(Kill, "web").trips(Check::GraceBeforeKill);
    running_shop().ask(drain(None)).call(Kill, "web").trips(Check::GraceBeforeKill);
}

#[test]
fn a_reason_to_stop_ends_when_the_user_takes_it_back_unless_the_agent_has_acted_on_it() {
    let decided = told_to_stop(&shop().container("api"));
    for (reason, taken_back) in [(drain(None), Request::Resume), (stop("api", false), apply(1))] {
        let asked = running_shop().ask(reason);
        asked.clone().then(decided.clone()).ask(taken_back.clone()).call(Stop, "api").passes();
        asked.ask(taken_back).call(Stop, "api").trips(Check::StopHasReason);
    }
}

#[test]
fn a_job_may_repeat_only_if_its_own_success_may_not_have_counted() {
    // The daemons are removed, as they would otherwise have to be ready again after a reboot.
    let repeats = |journal: Journal| journal.ask(stop("logs", true)).ask(stop("proxy", true)).launch(MIGRATE, |_| {});
    let just_succeeded = || shop().until(happens("web", Created));
    repeats(just_succeeded().then(Entry::Rebooted)).passes();
    repeats(just_succeeded().wait(LATER).then(Entry::Rebooted)).trips(Check::JobSucceedsOnce);

    let removal = || running_shop().then(Entry::Fault(Fault::RemoveContainer(None)));
    repeats(removal().happen(MIGRATE, Removed)).passes();
    repeats(removal().happen("prepare", Removed)).trips(Check::JobSucceedsOnce);

    repeats(running_shop().ask(stop(MIGRATE, true)).ask(apply(1))).passes();
    repeats(running_shop().ask(stop("web", true)).ask(apply(1))).trips(Check::JobSucceedsOnce);
}

#[test]
fn only_the_last_run_of_a_job_excuses_a_service_that_is_down() {
    let fails = |journal: Journal| {
        journal.ask(stop(MIGRATE, true)).ask(apply(1)).launch(MIGRATE, |_| {}).happen(MIGRATE, Exited(1))
    };
    let succeeds = |journal: Journal| journal.wait(1).launch(MIGRATE, |_| {}).happen(MIGRATE, Exited(0));
    let web = shop().container("web");
    let shown_down = || shop().alter_status(|status| status.tasks.retain(|task| task.id != web.run().task));
    shown_down().before_settling(|it| fails(it.happen("web", Exited(1)))).passes();
    shown_down().before_settling(|it| succeeds(fails(it.happen("web", Exited(1))))).trips(Check::ReplicaCountIsMet);
}

#[test]
fn a_rollout_times_out_from_when_it_was_last_begun() {
    running_shop().ask(apply(2)).wait(120).ask(apply(2)).then(rollback_of_web()).passes();
    running_shop()
        .ask(apply(2))
        .ask(apply(1))
        .wait(120)
        .ask(apply(2))
        .then(rollback_of_web())
        .trips(Check::RollbackHasReason);
}

#[test]
fn a_failed_csi_call_explains_a_rollback_only_for_its_volume_and_until_that_has_left_the_host() {
    let version = |version| db(Program { version, ..Program::server(10) });
    let record = serde_json::json!({
        "spec": Workload::Service(version(0)),
        "setback": {"rejected": Workload::Service(version(1))},
    });
    let rolls_back = |journal: Journal| {
        let stack = with_volumes(stack([driver(Program::server(10))], [version(1)]));
        journal.until(is_settled).ask(Request::Apply(stack)).then(commit("workload/db", Some(&record.to_string())))
    };
    let mount_dies = |volume: &str| Entry::MountDied(format!("/mounts/{volume}/staging").into());
    rolls_back(volumes().insert_after(is_answered("detach"), mount_dies("pgdata"))).passes();
    rolls_back(volumes().insert_after(is_answered("detach"), mount_dies("cache"))).trips(Check::RollbackHasReason);
    rolls_back(volumes().insert_after(is_answered("publish"), mount_dies("pgdata"))).trips(Check::RollbackHasReason);
}

#[test]
fn a_failure_of_the_agent_is_excused_only_during_a_disk_fault_or_just_after_an_injected_panic() {
    let fails = |journal: Journal| journal.then(Entry::AgentFailed("a failure".to_owned()));
    let disk_fault = || running_shop().outage(|span| Fault::Disk(DiskSpace::None, span));
    fails(disk_fault()).passes();
    fails(disk_fault().wait(LATER)).trips(Check::OnlyInjectedPanics);

    let panic = || running_shop().then(Entry::Fault(Fault::Crash(Crash::PanicBefore)));
    fails(panic()).passes();
    fails(fails(panic())).trips(Check::OnlyInjectedPanics);
    fails(panic().wait(LATER)).trips(Check::OnlyInjectedPanics);
}

#[test]
fn a_back_off_is_ended_by_an_apply_and_not_by_a_request_about_something_else() {
    let failed = || running_shop().happen("stats", Exited(1));
    failed().ask(apply(1)).launch("stats", |_| {}).passes();
    failed().ask(stop("web", false)).launch("stats", |_| {}).trips(Check::RestartWaitsForBackoff);
}

#[test]
fn what_came_before_a_one_off_is_not_the_reason_for_its_end() {
    let is_submitted = |entry: &Entry| matches!(entry, Entry::Asked(Request::Run(..)));

    let done = || Entry::Answered(Answer::Done);
    let causes = [
        (StopCode::Requested, vec![Entry::Asked(stop("weighted", false)), done()]),
        (StopCode::Drained, vec![Entry::Asked(drain(None)), done(), Entry::Asked(Request::Resume), done()]),
        (StopCode::Rebooted, vec![Entry::Rebooted]),
    ];
    for (code, cause) in causes {
        let shown = resources().alter_one_offs(|task| {
            if task.name == name("weighted") {
                task.stop_reason = Some(code.because("a reason"));
            }
        });
        let mut before = shown.clone();
        for entry in cause.clone() {
            before = before.insert_before(is_submitted, entry);
        }
        before.trips(Check::StopReasonIsTrue);
        shown.before_settling(|journal| cause.into_iter().fold(journal, Journal::then)).passes();
    }
}

fn failed_commit(key: &str, json: &str, durability: Durability) -> Entry {
    Entry::Committed(vec![Write { key: key.to_owned(), json: Some(json.into()) }], durability)
}

/// The shop, in which the container of this workload has a `restartPolicy`.
fn with_restart_policy(of: &str) -> Journal {
    running_shop().alter_assignments(of, |assignment| {
        let policy = ContainerRestartPolicy { ignored_exit_codes: [].into(), attempt_period: Duration::ZERO };
        Arc::make_mut(&mut assignment.task).containers[0].restart_policy = Some(policy);
    })
}

#[test]
fn a_stop_is_forgotten_only_if_the_agent_dies_before_it_is_stored() {
    let key = format!("progress/{}", shop().container("web").run());
    let stopped = |durability| {
        let asked = with_restart_policy("web").ask(stop("web", false)).then(failed_commit(&key, "{}", durability));
        asked.call(Stop, "web").happen("web", Signalled)
    };
    let restarts = |journal: Journal| journal.happen("web", Started);
    restarts(stopped(Durability::None).then(Entry::AgentDied).happen("web", Exited(0))).passes();
    let exited = |durability| stopped(durability).happen("web", Exited(0));
    restarts(exited(Durability::None).then(Entry::AgentDied)).passes();
    restarts(exited(Durability::None)).trips(Check::ContainerRunsOnce);
    restarts(exited(Durability::Sure).then(Entry::AgentDied)).trips(Check::ContainerRunsOnce);
}

#[test]
fn a_release_whose_commit_is_in_doubt_may_be_in_force_until_the_next_commit() {
    let record =
        |release: u32, durability| failed_commit("workload/api", &format!(r#"{{"release":{release}}}"#), durability);
    let in_doubt = || {
        let moved = running_shop().ask(Request::MoveTags).happen("api", Exited(1));
        moved.then(record(2, Durability::Unsure)).then(record(1, Durability::Unsure))
    };
    let stops_the_next = |journal: Journal| journal.launch("api", |_| {}).call(Stop, "api");
    stops_the_next(in_doubt()).passes();
    stops_the_next(in_doubt().then(record(1, Durability::Sure))).trips(Check::StopHasReason);
}

#[test]
fn a_task_may_go_unnoticed_only_while_a_system_daemon_is_frozen() {
    let proxy_is_frozen = Entry::Happened(ingress().container(PROXY_DAEMON), Frozen);
    let replaced = |journal: Journal| journal.happen("web", Exited(1)).launch("web", |_| {}).wait(30);
    dips(replaced(running_shop().then(proxy_is_frozen))).passes();
    dips(replaced(running_shop())).trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_new_task_that_has_died_counts_as_healthy_only_for_a_while() {
    let old = shop().container("web");
    let stops_the_old = |journal: Journal| journal.then(Entry::Called(Stop, Some(old.clone())));
    let version_2 = shop_stack(2).services["web"].task.clone();
    let set_version = |new: &mut Assignment| {
        let pin = new.pins.images.values().next().unwrap().clone();
        Arc::make_mut(&mut new.pins).images = [(version_2.containers[0].image.clone(), pin)].into();
        new.task = version_2;
    };
    let surged = running_shop().ask(apply(2)).launch("web", set_version).wait(5);
    let died = surged.clone().happen("web", Exited(1)).call(Stop, "web");
    stops_the_old(died.clone()).passes();
    stops_the_old(died.wait(LATER)).trips(Check::MinimumStaysHealthy);

    let died_before = surged.happen("web", Exited(1)).happen("web", Serving).call(Stop, "web");
    stops_the_old(died_before.clone()).passes();
    stops_the_old(died_before.wait(LATER)).trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_mount_that_dies_before_its_user_is_created_excuses_only_that_user() {
    let (target, _) = targets_of(&volumes().container("db")).next().unwrap();
    let stops_after_the_death_of = |path| {
        let unasked = volumes().until(|entry| matches!(entry, Entry::Asked(Request::Stop { .. })));
        unasked.insert_after(is_answered("publish"), Entry::MountDied(path)).call(Stop, "db")
    };
    stops_after_the_death_of(target.with_file_name("other")).trips(Check::StopHasReason);
    stops_after_the_death_of(target).passes();
}

#[test]
fn the_order_of_a_drain_is_not_checked_while_a_resume_has_no_answer() {
    let draining = || running_shop().ask(drain(None));
    draining().then(Entry::Asked(Request::Resume)).then(Entry::Answered(Answer::Lost)).call(Stop, "logs").passes();
    draining().ask(Request::Resume).ask(drain(None)).call(Stop, "logs").trips(Check::DaemonsStopLast);
}

#[test]
fn an_apply_ends_a_back_off_that_has_begun_before_its_answer() {
    let failed = || running_shop().then(Entry::Asked(apply(1))).happen("stats", Exited(1));
    failed().then(Entry::Answered(Answer::Done)).launch("stats", |_| {}).passes();
    failed().then(Entry::Answered(Answer::Lost)).launch("stats", |_| {}).trips(Check::RestartWaitsForBackoff);
}

#[test]
fn only_a_restart_policy_starts_a_container_whatever_has_become_of_its_needs() {
    let starts_again = |journal: Journal| journal.happen("api", Exited(1)).then(Entry::Rebooted).call(Start, "api");
    starts_again(with_restart_policy("api")).passes();
    starts_again(running_shop()).trips(Check::DaemonsStartFirst);
}

#[test]
fn a_drain_has_its_time_anew_after_an_outage_of_docker_and_not_of_the_disk() {
    let goes_on_after = |fault: fn(Duration) -> Fault| {
        running_shop().ask(drain(None)).outage(fault).wait(LONGEST_DRAIN.as_secs() - 1).then(Entry::StillDraining)
    };
    goes_on_after(Fault::DockerDown).passes();
    goes_on_after(Fault::DockerDown).wait(1).then(Entry::StillDraining).trips(Check::DrainEndsOrExplains);
    goes_on_after(|span| Fault::Disk(DiskSpace::None, span)).trips(Check::DrainEndsOrExplains);
}

#[test]
fn a_task_counts_towards_the_minimum_only_if_it_was_noticed_before_the_decision_to_stop_it() {
    let new = running_shop().happen("web", Exited(1)).launch("web", |_| {}).ask(apply(3));
    let decided = told_to_stop(&new.container("web"));
    new.clone().then(decided.clone()).wait(30).call(Stop, "web").passes();
    new.wait(30).then(decided).call(Stop, "web").trips(Check::MinimumStaysHealthy);
}

#[test]
fn a_twin_may_finish_its_start_only_if_it_was_replaced_and_told_to_stop() {
    let created = running_shop().launch("web", |_| {});
    let twin = created.container("web");
    let is_of_twin = |entry: &Entry| matches!(entry, Entry::Happened(it, Started) if it.run() == twin.run());
    let starts = |journal: Journal| journal.then(Entry::Happened(twin.clone(), Started));
    let starting = || created.clone().until(is_of_twin);
    starts(starting().ask(apply(3)).then(told_to_stop(&twin)).ask(apply(1))).passes();
    starts(starting().ask(apply(3)).ask(apply(1))).trips(Check::ReplicaHasNoTwin);
    starts(starting().then(told_to_stop(&twin))).trips(Check::ReplicaHasNoTwin);
}

#[test]
fn a_proxy_may_be_stopped_without_a_successor_only_if_that_died_after_the_decision() {
    let old = before_the_drain().container(PROXY_DAEMON);
    let launched = before_the_drain().launch(PROXY_DAEMON, |_| {});
    let table = Arc::new(Table { number: 1, ..Table::default() });
    let handed_over = || launched.clone().then(Entry::TableInForce(launched.container(PROXY_DAEMON), table.clone()));
    let stops_the_old = |journal: Journal| journal.then(Entry::Called(Stop, Some(old.clone())));
    stops_the_old(handed_over().then(told_to_stop(&old)).happen(PROXY_DAEMON, Exited(137))).passes();
    stops_the_old(handed_over().happen(PROXY_DAEMON, Exited(137)).then(told_to_stop(&old)))
        .trips(Check::SystemDaemonsStopLast);
}

#[test]
fn a_container_that_the_agent_removed_may_vanish_only_if_that_was_not_stored_and_nothing_else_is_blamed() {
    let key = format!("progress/{}", shop().container("report").run());
    let removed = |durability, message: &str| {
        let shown = shop().alter_one_offs(|task| task.stop_reason = Some(StopCode::Vanished.because(message)));
        shown.before_settling(|journal| {
            journal.happen("report", Removed).then(failed_commit(&key, "{}", durability)).then(Entry::AgentDied)
        })
    };
    removed(Durability::None, "it no longer exists").passes();
    removed(Durability::Sure, "it no longer exists").trips(Check::StopReasonIsTrue);
    removed(Durability::None, "it was removed by something else").trips(Check::StopReasonIsTrue);
}
