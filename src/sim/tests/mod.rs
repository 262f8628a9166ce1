mod volumes;

use std::sync::Arc;
use std::time::Duration;

use strum::{VariantArray, VariantNames};

use super::fault::{Crash, DiskSpace, Fault};
use super::journal::{Answer, DockerCall, Entry, Line, Transition};
use super::program::{Client, ContainerBuilder, LOG_DAEMON, Program, daemon, name, stack, task};
use super::scenarios::csi::{DISKS, db, disks, succeeded, user, with_volumes};
use super::scenarios::standard::{DRAIN, logs, proxy, seconds, times, web};
use super::scenarios::{releases, standard};
use super::script::Step::{Ask, AskOnce, Await, Inject, Pause};
use super::script::{Goal, Request};
use super::world::World;
use super::world::csi::DriverBehavior;
use super::world::docker::SimDocker;
use super::*;
use crate::ports::csi::Rpc;
use crate::spec::{Daemon, Restart, Service, Update};

/// Seeds that once found a fault in the engine.
const KEPT_SEEDS: &[u64] = &[15, 177, 1_680, 12_627, 78_609, 88_847, 89_359, 94_915];

#[track_caller]
fn passes(scenario: &Scenario) -> Vec<Line> {
    let report = scenario.run();
    assert!(report.verdict().is_ok(), "{}{:?}", report.timeline(), report.verdict());
    report.journal
}

fn exits(journal: &[Line], of: &str) -> Vec<Duration> {
    times(journal, of, |transition| matches!(transition, Transition::Exited(_)))
}

fn starts(journal: &[Line], of: &str) -> Vec<Duration> {
    times(journal, of, |transition| transition == Transition::Started)
}

#[test]
fn the_simulated_docker_keeps_the_contract() {
    for case in contract::names() {
        run::on_paused_time(async { contract::check(case, Arc::new(SimDocker(World::new(1))), "case:1").await });
    }
}

/// After a change that is meant to alter behaviour, run this test with `UPDATE_EXPECT=1`.
#[test]
fn the_standard_workloads_and_fifty_seeds_pass_with_the_same_calls_and_commits() {
    let mut fingerprints = String::new();
    for scenario in scenarios::workloads().into_iter().chain((0..50).map(Scenario::from_seed)) {
        let report = scenario.run();
        assert!(report.verdict().is_ok(), "{}{:?}", report.timeline(), report.verdict());
        fingerprints += &format!("{} {}\n", scenario.name, report.fingerprint());
    }
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/fingerprints.txt")]
        .assert_eq(&fingerprints);
}

/// These take minutes, so `cargo fast` skips them.
mod long {
    use super::*;

    #[test]
    fn ten_thousand_short_tasks_leave_a_bounded_trail() {
        let job = task("job", [Program::job(50, 0).container("main")]);
        let script = (0..10_000).flat_map(|token| [Ask(Request::Run(job.clone(), token)), seconds(1)]).collect();
        let journal = passes(&Scenario { keeps_messages: false, ..Scenario::new("churn", script) });
        assert_eq!(
            (
                exits(&journal, "job").len(),
                times(&journal, "job", |transition| transition == Transition::Removed).len()
            ),
            (10_000, 9_950)
        );
    }

    #[test]
    fn a_crash_at_any_effect_breaks_no_promise() {
        let found = explore(Scenario::sweep());
        assert!(found.failures().is_empty(), "{found}");
        assert!(Crash::VARIANTS.iter().all(|crash| found.faults[&crash.to_string()] > 800), "{found}");
    }

    #[test]
    fn two_thousand_bad_days_break_no_promise() {
        let found = explore((0..2_000).chain(KEPT_SEEDS.iter().copied()).map(Scenario::from_seed));
        assert!(found.failures().is_empty(), "{found}");
        let faults = Fault::VARIANTS.iter().filter(|kind| !["crash", "lose-store"].contains(kind));
        let kinds = faults.chain(&["event-lost", "event-late", "event-repeated"]).map(|kind| (*kind).to_owned());
        for kind in kinds.chain(Crash::VARIANTS.iter().map(Crash::to_string)) {
            assert!(found.faults.get(&kind) > Some(&100), "too few of {kind}: {found}");
        }
    }

    #[test]
    fn one_seed_gives_one_trace_byte_for_byte() {
        let traced = |seed: u64| {
            let report = seed.to_string().parse::<Scenario>().unwrap().run();
            report.journal() + &report.trace(TraceFormat::Perfetto)
        };
        for seed in 0..100 {
            // Another thread has other hash seeds.
            assert!(traced(seed) == std::thread::spawn(move || traced(seed)).join().unwrap(), "seed {seed}");
        }
        assert_ne!(traced(1), traced(2));
    }
}

#[test]
fn the_checker_objects_to_a_journal_that_is_tampered_with() {
    type Tampering = fn(&Entry) -> bool;
    let left_out: [(Tampering, &str); 4] = [
        (|entry| matches!(entry, Entry::Committed(..)), "comes before its commit"),
        (|entry| matches!(entry, Entry::Asked(Request::Drain { .. })), "is stopped for no reason"),
        (|entry| matches!(entry, Entry::Happened(of, Transition::Exited(_)) if of.is_daemon()), "is one too many"),
        (
            |entry| matches!(entry, Entry::Happened(of, Transition::Exited(_)) if of.assignment.name == name("web")),
            "is drained while",
        ),
    ];
    for (is_left_out, objection) in left_out {
        let mut journal = passes(&Scenario::drain());
        journal.retain(|line| !is_left_out(&line.entry));
        let broken = check::broken(&Scenario::drain(), &journal);
        assert!(broken.as_ref().is_some_and(|broken| broken.contains(objection)), "{objection}: {broken:?}");
    }
}

#[test]
fn the_checker_objects_to_two_writers_of_one_folder() {
    let version = |version| {
        let db = releases::database("db", Program { version, ..Program::server(500) });
        Ask(Request::Apply(stack([], [Service { update: Some(Update::Overlap), ..db }])))
    };
    let report = Scenario::new("overlap", vec![version(1), seconds(5), version(2), Await(Goal::Ready)]).run();
    assert!(report.verdict().is_err_and(|failure| failure.to_string().contains("writes to /srv/data while")));
}

#[test]
fn a_database_and_a_one_off_of_its_definition_never_run_at_once() {
    let db = releases::database("db", Program::job(20_000, 0));
    let (apply, run) =
        (Ask(Request::Apply(stack([], [db.clone()]))), |token| Ask(Request::Run(db.task.clone(), token)));
    let script = vec![
        run(1),
        seconds(2),
        apply,
        Await(Goal::Ready),
        run(2),
        Ask(Request::Stop { target: name("shop"), remove: false }),
    ];
    let journal = passes(&Scenario::new("beside", script));
    let is_refusal =
        |line: &&Line| matches!(&line.entry, Entry::Answered(Answer::Refused(why)) if why.contains("service db runs"));
    assert_eq!((starts(&journal, "db").len(), journal.iter().filter(is_refusal).count()), (2, 1));
}

#[test]
fn a_release_that_never_turns_healthy_is_tried_once() {
    let version = |program: Program| {
        let container = program.container("app").health_check(Duration::from_secs(1));
        Ask(Request::Apply(stack([], [Service::new(task("web", [container]), 2)])))
    };
    let bad = Program { version: 2, serves_after: 1_000_000, ..Program::ignoring_sigterm() };
    let script = vec![version(Program::server(10)), Await(Goal::Ready), seconds(5), version(bad), Await(Goal::Ready)];
    assert_eq!(starts(&passes(&Scenario::new("unhealthy", script)), "web").len(), 3);
}

#[test]
fn a_worker_that_panics_is_rebuilt_without_touching_its_containers() {
    let script = vec![
        Ask(Request::Apply(stack([logs(1)], [web(Program::server(10), 1)]))),
        seconds(25),
        // The event makes the task's worker look, and its call is the next effect.
        Inject(Fault::Crash(Crash::PanicBefore)),
        Inject(Fault::KillContainer(Some("web"))),
        seconds(1),
        Await(Goal::Ready),
    ];
    let journal = passes(&Scenario::new("panic", script));
    assert!(
        !journal
            .iter()
            .any(|line| matches!(line.entry, Entry::AgentDied | Entry::Called(DockerCall::Stop | DockerCall::Kill, _)))
    );
    assert_eq!((starts(&journal, LOG_DAEMON).len(), starts(&journal, "web").len()), (1, 2));
}

#[test]
fn a_store_that_is_lost_at_any_moment_is_repaired_without_a_stop_or_a_double() {
    let apply = || Ask(Request::Apply(stack([logs(1), proxy(1)], [web(Program::server(10), 3)])));
    for moment in (0..6_000).step_by(40).map(Duration::from_millis) {
        let script = vec![apply(), Pause(moment), Inject(Fault::LoseStore), apply(), Await(Goal::Ready)];
        passes(&Scenario::new(format!("lost after {moment:?}"), script));
    }
}

#[test]
fn a_refused_task_never_runs_although_its_failed_commit_reached_the_disk() {
    let script = vec![
        seconds(1),
        Inject(Fault::Disk(DiskSpace::Unsure, Duration::from_millis(200))),
        AskOnce(Request::Run(task("job", [Program::job(50, 0).container("main")]), 1)),
        seconds(5),
        Inject(Fault::KillAgent),
    ];
    let journal = passes(&Scenario::new("unsure", script));
    assert!(journal.iter().any(|line| matches!(line.entry, Entry::Answered(Answer::Refused(_)))));
    assert_eq!(starts(&journal, "job").len(), 0);
}

#[test]
fn a_start_that_dies_with_the_agent_runs_once_whether_docker_cancels_it_or_not() {
    let (workload, mut cancelled) = (standard::attached(), 0);
    for effect in 0..run::play(&workload).effects {
        for cancels_starts in [false, true] {
            let crash = Some((effect, Crash::KillDuring));
            let journal = passes(&Scenario { crash, cancels_starts, ..workload.clone() });
            cancelled += times(&journal, "attached", |transition| transition == Transition::StartCancelled).len();
        }
    }
    assert!(cancelled >= 3, "{cancelled}");
}

#[test]
fn a_task_that_needs_input_does_not_start_without_its_client() {
    let main = Program { client: Some(Client::Dies), ..Program::ignoring_sigterm() }.container("main");
    let job = task("job", [main.with(|it| it.linux.has_stdin = true)]);
    let journal = passes(&Scenario::new("input", vec![Ask(Request::Run(job, 1)), Await(Goal::Finished)]));
    assert_eq!(starts(&journal, "job").len(), 0);
}

#[test]
fn jumps_of_the_wall_clock_move_no_back_off_and_no_grace() {
    let jumps = (0..60).map(|n| (Duration::from_millis(2_300 * n), Fault::ClockJump(if n % 2 == 0 { -1 } else { 2 })));
    for scenario in [Scenario::crash_loop(), Scenario::drain()] {
        passes(&Scenario { faults: jumps.clone().collect(), ..scenario });
    }
}

#[test]
fn a_daemon_that_fails_five_hundred_times_leaves_a_bounded_trail() {
    let flaky = task(
        LOG_DAEMON,
        [Program { fails_first: 500, serves_after: 100, ..Program::server(1) }.container("sink").port(1)],
    );
    let restart = Restart { delay: Duration::from_millis(10), max_delay: Duration::from_secs(1), ..Restart::default() };
    let apply = Ask(Request::Apply(stack([Daemon { restart, ..daemon(flaky, &[]) }], [])));
    let journal =
        passes(&Scenario::new("loop", vec![apply, seconds(300), Inject(Fault::KillAgent), Await(Goal::Ready)]));
    assert_eq!(starts(&journal, LOG_DAEMON).len(), 501);
}

#[test]
fn a_queued_task_starts_as_soon_as_its_room_is_free() {
    let job = task("job", [Program::job(500, 0).container("main").memory(600)]);
    let script = (0..100).map(|token| Ask(Request::Run(job.clone(), token))).chain([Await(Goal::Finished)]).collect();
    let journal = passes(&Scenario::new("queue", script));
    let gaps: Vec<_> = exits(&journal, "job")
        .into_iter()
        .zip(&starts(&journal, "job")[1..])
        .map(|(exit, next)| *next - exit)
        .collect();
    assert!(gaps.len() == 99 && gaps.iter().all(|gap| *gap < Duration::from_secs(1)), "{gaps:?}");
}

#[test]
fn a_big_task_neither_blocks_small_ones_nor_starves_behind_them() {
    let sized = |family, takes, memory| task(family, [Program::job(takes, 0).container("main").memory(memory)]);
    let mut script = vec![
        Ask(Request::Run(sized("first", 8_000, 300), 0)),
        seconds(3),
        Ask(Request::Run(sized("big", 100, 600), 1)),
    ];
    // They overlap, so the host would never be empty by chance.
    script.extend((2..40).flat_map(|token| [Ask(Request::Run(sized("small", 2_500, 100), token)), seconds(1)]));
    let journal = passes(&Scenario::new("fairness", script));
    let (big, small) = (starts(&journal, "big")[0], starts(&journal, "small"));
    assert!(small[0] < exits(&journal, "first")[0] && big < small[20], "{big:?} {small:?}");
}

#[test]
fn a_frozen_task_holds_up_only_the_daemons_that_it_needs() {
    let stats = Daemon { required: false, ..daemon(task("stats", [Program::server(10).container("main")]), &[]) };
    let (thaw, stack) = (Duration::from_secs(300), stack([logs(1), stats], [web(Program::server(10), 2)]));
    let script = vec![Ask(Request::Apply(stack)), Await(Goal::Ready), Inject(Fault::Freeze(Some("web"), thaw)), DRAIN];
    let journal = passes(&Scenario::new("frozen", script));
    let early = |of| exits(&journal, of).into_iter().filter(|at| *at < thaw).count();
    assert_eq!([early("web"), early("stats"), early(LOG_DAEMON)], [1, 1, 0]);
}

#[test]
fn a_publish_that_does_not_reach_the_host_starts_no_container() {
    let script = vec![
        Ask(Request::Apply(with_volumes(stack([disks(Program::server(10))], [])))),
        Ask(Request::Run(user("job", Program::job(50, 0), false), 1)),
        Await(Goal::Finished),
    ];
    let journal = passes(&Scenario {
        driver_behavior: DriverBehavior { hides_mounts: true, ..DriverBehavior::default() },
        ..Scenario::new("hidden", script)
    });
    assert_eq!(
        (succeeded(&journal, |rpc| matches!(rpc, Rpc::Publish { .. })).len(), starts(&journal, "job").len()),
        (1, 0)
    );
}

#[test]
fn when_a_fuse_driver_dies_its_users_are_stopped_and_the_volume_is_staged_anew() {
    let script = vec![
        Ask(Request::Apply(with_volumes(stack([disks(Program::server(10))], [db(Program::server(10))])))),
        Await(Goal::Ready),
        Inject(Fault::KillContainer(Some(DISKS))),
        seconds(1),
        Await(Goal::Ready),
    ];
    let journal = passes(&Scenario {
        driver_behavior: DriverBehavior { is_fuse: true, ..DriverBehavior::default() },
        ..Scenario::new("fuse", script)
    });
    let steps = [
        exits(&journal, "db")[0],
        succeeded(&journal, |rpc| *rpc == Rpc::Unstage)[0],
        succeeded(&journal, |rpc| *rpc == Rpc::Stage)[1],
        starts(&journal, "db")[1],
    ];
    assert!(steps.is_sorted(), "{steps:?}");
}

#[test]
fn a_query_that_panics_leaves_the_engine_running() {
    run::on_paused_time(async {
        let world = World::new(1);
        tokio::spawn(run::supervise(world.clone()));
        let agent = world.until(|state| state.agent.clone()).await;
        let asker = agent.clone();
        let query = async move { asker.query::<()>("Bug", |_, _| std::panic::resume_unwind(Box::new("a bug"))).await };
        assert!(tokio::spawn(query).await.is_err_and(|error| error.is_panic()));
        assert!(agent.ping().await.is_ok());
    });
}
