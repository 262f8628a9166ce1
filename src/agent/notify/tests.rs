//! The notifier on a simulated host, with a command that records what it is given.

use std::sync::Mutex;

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::*;
use crate::base::clock::Now;
use crate::base::golden::assert_round_trips;
use crate::input;
use crate::model::{Apply, Event, EventKind, Quote, ReasonText, Subject};
use crate::sim::testing::{Crash, Program, TestHost, name};
use crate::spec::Stack;

struct Fixture {
    host: TestHost,
    told: Arc<Mutex<Vec<Value>>>,
    notifier: Option<JoinHandle<()>>,
}

impl Fixture {
    async fn start() -> Fixture {
        let mut fixture = Fixture { host: TestHost::start().await, told: Arc::default(), notifier: None };
        fixture.start_notifier(true).await;
        fixture
    }

    /// The command takes a second, and fails for the job `unwanted`.
    async fn start_notifier(&mut self, has_command: bool) {
        let told = self.told.clone();
        let deliver = move |input: String| {
            let input: Value = serde_json::from_str(&input).unwrap();
            let outcome =
                if input["name"] == "unwanted" { Err(CommandError::TimedOut(Duration::ZERO)) } else { Ok(()) };
            told.lock().unwrap().push(input);
            pass(1).map(|()| outcome).boxed()
        };
        let deliver = has_command.then(|| Box::new(deliver) as Deliver);
        let notifier = run_with(self.host.engine.clone(), self.host.ports.store.clone(), deliver);
        self.notifier = Some(tokio::spawn(notifier));
        pass(1).await;
    }

    async fn restart(&mut self, has_command: bool) {
        self.notifier.take().unwrap().abort();
        self.host.restart_agent().await;
        self.start_notifier(has_command).await;
    }

    /// What the command has been told, as `EVENT NAME`.
    fn told(&self) -> Vec<String> {
        let told = self.told.lock().unwrap();
        told.iter().map(|it| format!("{} {}", it["event"], it["name"]).replace('"', "")).collect()
    }
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

fn workload(program: Program) -> Value {
    let environment = json!([{"name": "PROGRAM", "value": json!(program).to_string()}]);
    json!({"task": {"containerDefinitions": [{"name": "main", "image": "app:1", "environment": environment}]}})
}

/// A stack belongs to the folder that it was applied from, so all of these come from the same one.
fn stack(mut content: Value) -> Stack {
    thread_local!(static DIR: tempfile::TempDir = tempfile::tempdir().unwrap());
    let file = DIR.with(|dir| dir.path().join("stack.json"));
    content["name"] = "shop".into();
    std::fs::write(&file, content.to_string()).unwrap();
    input::stack(&file).unwrap().value
}

fn web(program: Program, count: u32) -> Stack {
    let mut web = workload(program);
    web["count"] = count.into();
    stack(json!({"services": {"web": web}}))
}

fn failing_job(name: &str) -> Stack {
    stack(json!({"jobs": {name: workload(Program::job(100, 3))}}))
}

#[tokio::test(start_paused = true)]
async fn a_rollback_and_a_failed_job_are_each_told_once_and_the_host_is_then_idle() {
    let mut fixture = Fixture::start().await;
    for stack in [web(Program::server(10), 2), web(Program::job(50, 1), 2), failing_job("migrate")] {
        fixture.host.apply(stack).await;
        pass(120).await;
    }
    fixture.restart(true).await;
    pass(60).await;
    assert_eq!(fixture.told(), ["rolled-back web", "job-failed migrate"]);
    let job = fixture.told.lock().unwrap()[1].clone();
    assert_eq!(job["task"], json!(fixture.host.engine.snapshot().tasks[0].id));
    assert_eq!(
        json!([job["kind"], job["stack"], job["exitCode"], job["hostId"]]),
        json!(["job", "shop", 3, "5171a7ed0000"])
    );

    let commits = fixture.host.commits().len();
    pass(3_600).await;
    assert_eq!(fixture.host.commits().len(), commits);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_is_told_once_for_all_replicas_and_through_restarts_of_the_agent() {
    let mut fixture = Fixture::start().await;
    fixture.host.apply(web(Program::job(50, 1), 3)).await;
    for _ in 0..5 {
        pass(600).await;
        fixture.restart(true).await;
    }
    assert_eq!(fixture.told(), ["crash-loop web"]);
    assert_eq!(fixture.told.lock().unwrap()[0]["exitCode"], 1);
}

#[tokio::test(start_paused = true)]
async fn rare_crashes_are_no_loop_and_a_loop_after_a_recovery_is_told_again() {
    let fixture = Fixture::start().await;
    fixture.host.apply(web(Program::server(10), 5)).await;
    pass(60).await;
    for (seconds_between, loops) in [(700, 0), (20, 1), (700, 1), (20, 2)] {
        for _ in 0..4 {
            fixture.host.exit("web", 1);
            pass(seconds_between).await;
        }
        assert_eq!(fixture.told().len(), loops);
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_whose_restart_policy_gives_up_early_is_a_crash_loop() {
    let fixture = Fixture::start().await;
    let mut proxy = workload(Program::job(50, 1));
    proxy["restart"] = json!({"maxAttempts": 1});
    fixture.host.apply(stack(json!({"daemons": {"proxy": proxy}}))).await;
    pass(60).await;
    assert_eq!(fixture.told(), ["crash-loop proxy"]);
}

#[tokio::test(start_paused = true)]
async fn each_failed_run_of_a_scheduled_job_is_told() {
    let fixture = Fixture::start().await;
    let mut backup = workload(Program::job(100, 3));
    backup["schedule"] = "@every 10m".into();
    fixture.host.apply(stack(json!({"jobs": {"backup": backup}}))).await;
    pass(45 * 60).await;
    assert_eq!(fixture.told(), ["job-failed backup"; 4]);
    let told = fixture.told.lock().unwrap();
    assert!(told.iter().all(|it| it["exitCode"] == 3) && told[0]["task"] != told[1]["task"], "{told:?}");
}

#[tokio::test(start_paused = true)]
async fn what_happened_without_a_command_is_never_told() {
    let mut fixture = Fixture::start().await;
    for (has_command, job) in [(false, "earlier"), (true, "later")] {
        fixture.restart(has_command).await;
        fixture.host.apply(failing_job(job)).await;
        pass(60).await;
    }
    assert_eq!(fixture.told(), ["job-failed later"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_command_is_tried_four_times_and_holds_up_no_other() {
    let fixture = Fixture::start().await;
    for (job, seconds) in [("unwanted", 5), ("other", 3_600)] {
        fixture.host.apply(failing_job(job)).await;
        pass(seconds).await;
    }
    let expected = ["unwanted", "other", "unwanted", "unwanted", "unwanted"].map(|job| format!("job-failed {job}"));
    assert_eq!(fixture.told(), expected);
    assert!(fixture.host.ports.store.scan(Notification::key("")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_effect_loses_no_notification_and_repeats_at_most_one() {
    let job = failing_job("migrate");
    let mut repeats = 0;
    for crash in [Crash::KillBefore, Crash::KillDuring, Crash::KillAfter, Crash::PowerLoss] {
        for skipped in 0.. {
            let mut fixture = Fixture::start().await;
            fixture.host.engine.apply(Apply { stacks: vec![job.clone()], ..Apply::default() }).await.unwrap();
            fixture.host.crash_after(skipped, crash);
            pass(4).await;
            if fixture.host.engine.ping().await.is_ok() {
                assert!(skipped > 5 && fixture.told().len() == 1, "the crashes have covered the whole delivery");
                break;
            }
            fixture.restart(true).await;
            pass(120).await;
            let told = fixture.told.lock().unwrap();
            assert!(matches!(&told[..], [_]) || matches!(&told[..], [a, b] if a == b), "{crash} {skipped}: {told:?}");
            repeats += told.len() - 1;
        }
    }
    assert!(repeats > 0);
}

fn history_of(events: impl IntoIterator<Item = (EventKind, String)>) -> History {
    let mut history = History::default();
    for ((kind, message), cursor) in events.into_iter().zip(1..) {
        let event = Event::new(Now::at_ms(0).wall, Subject::Service, Some(&name("web")), None, kind);
        history.events.push_back(Arc::new(Event { cursor, message, ..event }));
    }
    history
}

#[test]
fn what_a_container_printed_is_left_out() {
    let message = ReasonText::from("it is unhealthy").quoting(Quote::HealthCheck, "password hunter2");
    let told = Detector::default().advance(&history_of([(EventKind::RolledBack, message.to_string())]));
    assert_eq!(told[0].message, "service web was rolled back: it is unhealthy");
}

#[test]
fn a_full_queue_drops_its_oldest() {
    let mut notifier = Notifier::restore(&Records::new(), 0);
    notifier.read_events(&history_of(vec![(EventKind::RolledBack, String::new()); QUEUE_MAX + 5]));
    assert_eq!((notifier.queue.len(), notifier.queue.keys().next()), (QUEUE_MAX, Some(&6)));
    assert_eq!(notifier.unstored.values().filter(|write| write.json.is_some()).count(), QUEUE_MAX + 1);
}

#[test]
fn stored_records_keep_their_bytes() {
    assert_round_trips::<Detector>("records/notifier");
    assert_round_trips::<Notification>("records/notification");
}
