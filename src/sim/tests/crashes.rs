//! Scripts in which the agent dies or panics, or its store or its clock fails.

use std::time::Duration;

use super::{passes, starts};
use crate::sim::fault::{Crash, DiskSpace, Fault};
use crate::sim::journal::{Answer, DockerCall, Entry, Transition};
use crate::sim::program::{LOG_DAEMON, Program, stack, task};
use crate::sim::scenarios::standard::{self, logs, proxy, seconds, times_of, web};
use crate::sim::script::Step::{Ask, AskOnce, Await, Inject, Pause};
use crate::sim::script::{Goal, Request};
use crate::sim::testing::TestHost;
use crate::sim::{Scenario, run};

#[test]
fn a_task_actor_that_panics_is_rebuilt_without_touching_its_containers() {
    let script = vec![
        Ask(Request::Apply(stack([logs(1)], [web(Program::server(10), 1)]))),
        seconds(25),
        // The event makes the task actor inspect its container, and that call is the next effect.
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
    let workload = standard::attached();
    let mut cancelled = 0;
    for effect in 0..run::play(&workload).effects {
        for cancels_starts in [false, true] {
            let crash = Some((effect, Crash::KillDuring));
            let journal = passes(&Scenario { crash, cancels_starts, ..workload.clone() });
            cancelled += times_of(&journal, "attached", |transition| transition == Transition::StartCancelled).len();
        }
    }
    assert!(cancelled >= 3, "{cancelled}");
}

#[test]
fn jumps_of_the_wall_clock_move_no_back_off_and_no_grace() {
    let jumps = (0..60).map(|n| (Duration::from_millis(2_300 * n), Fault::ClockJump(if n % 2 == 0 { -1 } else { 2 })));
    for scenario in [Scenario::crash_loop(), Scenario::drain()] {
        passes(&Scenario { faults: jumps.clone().collect(), ..scenario });
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_panics_leaves_the_engine_running() {
    let host = TestHost::start().await;
    let engine = host.engine.clone();
    let query = async move { engine.query::<()>("Bug", |_, _| std::panic::resume_unwind(Box::new("a bug"))).await };
    assert!(tokio::spawn(query).await.is_err_and(|error| error.is_panic()));
    assert!(host.engine.ping().await.is_ok());
}
