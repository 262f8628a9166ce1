//! One story for each of a fleet's promises.

use std::time::Duration;

use itertools::Itertools;

use super::*;
use crate::model::api_v1::{HistoryQuery, RollbackRequest, ScaleRequest};
use crate::model::fleet::{Liveness, Revision};
use crate::model::{Drain, DrainCause, ReleaseState, ReleaseSummary, RequestError, Selection};
use crate::sim::program::with_host_path;
use crate::spec::{OnHostLost, Placement, Schedule};

async fn with_shop(size: usize) -> Fleet {
    let mut fleet = Fleet::start(1, size).await;
    fleet.apply(shop(version(1), 4)).await;
    fleet.settle().await;
    fleet
}

fn only(service: Service) -> Stack {
    stack([], [service])
}

async fn states(fleet: &mut Fleet) -> Vec<ReleaseState> {
    let stack = shop(version(1), 1).name;
    let history: Vec<ReleaseSummary> =
        fleet.must(|| Command::History(HistoryQuery { stack: stack.clone(), release: None, show_values: false })).await;
    history.into_iter().map(|release| release.state).collect()
}

async fn refusal(fleet: &mut Fleet, command: impl Fn() -> Command) -> String {
    fleet.ask::<serde_json::Value>(command).await.unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn services_are_spread_daemons_are_everywhere_and_a_job_runs_once() {
    let mut fleet = with_shop(4).await;
    assert_eq!([fleet.hosts_of("web"), fleet.hosts_of("logs")], [[0, 1, 2, 3]; 2]);
    assert_eq!(fleet.job_hosts.len(), 1);
    let runs = fleet.runs();
    assert!(fleet.apply(shop(version(1), 4)).await.releases.is_empty());
    fleet.assert_still().await;
    assert_eq!(fleet.runs(), runs);

    for secret in ["password".to_owned(), Revision::certificate_name("shop.test")] {
        fleet.must::<Vec<String>>(|| Command::SetSecret(secret.clone(), Some("sealed".to_owned()))).await;
    }
    fleet.must::<Selection>(|| Command::Remove(vec![shop(version(1), 1).name.to_string()])).await;
    fleet.settle().await;
    assert!(fleet.hosts.iter().flat_map(|host| host.machine.running()).all(|name| name.starts_with("longshore-")));
    let query = || HistoryQuery { stack: shop(version(1), 1).name, release: None, show_values: false };
    let history = fleet.ask::<Vec<ReleaseSummary>>(|| Command::History(query())).await;
    assert!(history.is_err(), "the releases of a stack go with it");
    assert_eq!(fleet.must::<Vec<String>>(|| Command::Secrets).await, ["password"]);
    assert!(!fleet.network.state().records.keys().any(|key| key.starts_with("revision/")));
}

#[tokio::test(start_paused = true)]
async fn a_worker_hears_of_its_labels_and_of_the_tags_of_its_workloads() {
    let mut fleet = with_shop(4).await;
    let annotation = Arc::new(serde_json::json!({"tags": []}));
    fleet.act(3, HostAction::Label([("zone".to_owned(), Some("cellar".to_owned()))].into())).await.unwrap();
    fleet.settle().await;
    fleet.must::<()>(|| Command::Annotate(name("web"), annotation.clone())).await;
    fleet.pass(10).await;
    let orders = fleet.hosts[3].orders.borrow().clone();
    assert_eq!((&*orders.labels["zone"], &orders.workloads["web"].annotation), ("cellar", &Some(annotation)));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_leaves_without_a_leader_has_no_duties_afterwards() {
    let mut fleet = with_shop(4).await;
    fleet.set_cut(3, true);
    fleet.hosts[3].member.upgrade().unwrap().leave().await.unwrap();
    tokio::time::sleep(Duration::from_secs(120)).await;
    assert!(fleet.hosts[3].machine.engine.duties().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn zones_labels_and_room_decide_where_tasks_go() {
    let mut fleet = Fleet::start(1, 5).await;
    let web =
        |placement, count| only(Service { placement, ..service(task("web", [version(1).container("main")]), count) });
    fleet.apply(web(Placement::default(), 4)).await;
    fleet.settle().await;
    assert_eq!(fleet.hosts_of("web").into_iter().map(|host| host % 2).sorted().collect_vec(), [0, 0, 1, 1]);

    let in_b = Placement {
        labels: [("zone".to_owned(), "b".to_owned())].into(),
        max_per_host: Some(2),
        ..Placement::default()
    };
    fleet.apply(web(in_b.clone(), 4)).await;
    fleet.settle().await;
    assert_eq!(fleet.hosts_of("web"), [1, 1, 3, 3]);
    let mut own =
        stack([], [Service { placement: in_b.clone(), ..service(task("own", [version(1).container("main")]), 1) }]);
    own.name = name("own");
    let result = fleet.hosts[0].machine.engine.apply(Apply { stacks: vec![own], ..Apply::default() }).await.unwrap();
    assert!(result.notes.iter().any(|note| note.contains("only with `apply --fleet`")), "{:?}", result.notes);
    let notes = fleet.apply(web(in_b, 5)).await.notes;
    assert!(
        notes[0].contains("no host can take 1 of its tasks") && notes[0].contains("2 hosts have its maxPerHost"),
        "{notes:?}"
    );

    let mut large = service(task("large", [version(1).container("main")]), 6);
    Arc::make_mut(&mut large.task).memory = Some(Memory(5_000));
    fleet.apply(only(large)).await;
    fleet.pass(30).await;
    assert_eq!(fleet.hosts_of("large"), [0, 1, 2, 3, 4]);
    assert!(fleet.why(Some("large")).await.contains("no host can take 1 of its tasks"));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_keeps_its_count_and_a_bad_one_reaches_one_host() {
    let mut fleet = with_shop(4).await;
    fleet.apply(shop(version(2), 4)).await;
    assert!(!fleet.until(Duration::from_secs(60), |fleet| fleet.hosts_of("web").len() < 4).await);
    fleet.settle().await;

    let (good, mut touched) = (fleet.runs(), BTreeSet::new());
    fleet.apply(shop(Program { version: 3, ..Program::job(500, 1) }, 4)).await;
    let note_new_tasks = |fleet: &Fleet| {
        touched.extend(fleet.hosts_of("web").into_iter().duplicates());
        false
    };
    fleet.until(Duration::from_secs(60), note_new_tasks).await;
    assert_eq!((touched.len(), fleet.runs()), (1, good));
    assert!(fleet.why(Some("web")).await.contains("was rolled back: container main exited with code 1 (on host"));

    let stack = shop(version(1), 1).name;
    let to = Some(crate::model::ReleaseNumber(1));
    fleet
        .must::<ApplyResult>(|| {
            Command::RollBack(RollbackRequest {
                stack: stack.clone(),
                to,
                prune: false,
                dry_run: false,
                show_values: false,
            })
        })
        .await;
    fleet.settle().await;
    use ReleaseState::*;
    assert_eq!(states(&mut fleet).await, [Succeeded, Succeeded, RolledBack, Succeeded]);
    assert_eq!(fleet.job_hosts.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_holds_back_what_needs_it_and_runs_again_only_when_applied_again() {
    let mut fleet = with_shop(3).await;
    let runs = fleet.runs();
    let mut bad = shop(version(2), 4);
    bad.jobs.insert(name("migrate"), Job::new(task("migrate", [Program::job(500, 3).container("main")])));
    fleet.apply(bad.clone()).await;
    fleet.pass(60).await;
    assert_eq!(
        (fleet.status("migrate").await.state, fleet.job_hosts.len(), fleet.runs()),
        (WorkloadState::Failed, 2, runs)
    );
    assert!(fleet.why(Some("web")).await.contains("was rolled back: job migrate has failed"));
    fleet.apply(bad).await;
    fleet.pass(60).await;
    assert_eq!(fleet.job_hosts.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_lost_hosts_replicas_move_and_its_volume_waits_for_a_word_that_it_is_off() {
    let mut fleet = with_shop(4).await;
    let holder = fleet.hosts_of("db")[0];
    fleet.set_cut(holder, true);
    fleet.pass(600).await;
    assert_eq!((fleet.hosts_of("web").len(), fleet.hosts_of("db")), (5, vec![holder]));
    let why = fleet.why(Some("db")).await;
    assert!(
        why.contains(&format!("held by host h{holder}")) && why.contains(&format!("host fence h{holder} --is-off")),
        "{why}"
    );

    // After a boot it restarts its replica, and leaves the volume alone until it has seen its claim.
    fleet.power_off(holder);
    fleet.start_agent(holder).await;
    fleet.pass(120).await;
    assert_eq!((fleet.hosts_of("web").len(), fleet.hosts_of("db")), (5, vec![]));
    fleet.set_cut(holder, false);
    assert!(
        fleet
            .until(Duration::from_secs(10), |fleet| fleet.hosts_of("web").len() == 4
                && fleet.hosts_of("db") == [holder])
            .await
    );
    assert!(matches!(fleet.act(holder, HostAction::MarkOff).await, Err(Refusal::Refused(RequestError::InUse(_)))));

    fleet.power_off(holder);
    fleet.pass(40).await;
    fleet.act(holder, HostAction::MarkOff).await.unwrap();
    fleet.settle().await;
    fleet.start_agent(holder).await;
    fleet.pass(60).await;
    assert!(fleet.hosts_of("db").len() == 1 && !fleet.hosts_of("logs").contains(&holder));
}

#[tokio::test(start_paused = true)]
async fn the_fence_command_frees_a_volume() {
    let mut fleet = with_shop(4).await;
    let holder = fleet.hosts_of("db")[0];
    fleet.network.state().can_fence = true;
    fleet.set_cut(holder, true);
    assert!(
        fleet
            .until(Duration::from_secs(60), |fleet| fleet.hosts_of("db").first().is_some_and(|host| *host != holder))
            .await
    );
    assert!(fleet.network.state().off.contains(&holder));
}

#[tokio::test(start_paused = true)]
async fn dead_agents_and_a_dead_etcd_move_and_stop_nothing() {
    let mut fleet = with_shop(4).await;
    let runs = fleet.runs();
    for host in 0..4 {
        fleet.kill_agent(host);
        fleet.pass(60).await;
        assert_eq!(fleet.overview().await.hosts[host].liveness, Liveness::Away);
        fleet.start_agent(host).await;
    }
    fleet.network.state().has_quorum = false;
    fleet.pass(300).await;
    assert_eq!(fleet.runs(), runs);
    fleet.hosts.iter().for_each(|host| ["web", "db"].into_iter().for_each(|name| host.machine.exit(name, 1)));
    fleet.pass(20).await;
    assert_eq!([fleet.hosts_of("web").len(), fleet.hosts_of("db").len()], [4, 1]);
    let runs = fleet.runs();
    fleet.network.state().has_quorum = true;
    fleet.assert_still().await;
    assert_eq!(fleet.runs(), runs);
}

#[tokio::test(start_paused = true)]
async fn nothing_moves_when_over_a_third_of_the_hosts_are_lost() {
    let mut fleet = Fleet::start(1, 5).await;
    fleet.apply(only(service(task("web", [version(1).container("main")]), 5))).await;
    fleet.settle().await;
    let runs = fleet.runs();
    fleet.set_cut(3, true);
    fleet.pass(2).await;
    fleet.set_cut(4, true);
    fleet.pass(120).await;
    assert_eq!(fleet.runs(), runs);
    assert!(fleet.why(Some("web")).await.contains("over a third of the fleet"));
}

#[tokio::test(start_paused = true)]
async fn a_drain_starts_replicas_first_hands_the_volume_over_and_stops_daemons_last() {
    let mut fleet = with_shop(4).await;
    let holder = fleet.hosts_of("db")[0];
    assert!(
        fleet
            .act(holder, HostAction::Remove { force: true })
            .await
            .unwrap_err()
            .to_string()
            .contains("may still run tasks")
    );
    fleet.act(holder, HostAction::Drain).await.unwrap();
    let is_wrong = |fleet: &Fleet| {
        let has_tasks = ["web", "db", "solo"].iter().any(|name| fleet.hosts_of(name).contains(&holder));
        fleet.hosts_of("web").len() < 4 || (has_tasks && !fleet.hosts_of("logs").contains(&holder))
    };
    assert!(!fleet.until(Duration::from_secs(60), is_wrong).await);
    fleet.settle().await;
    assert!(fleet.hosts[holder].machine.running().iter().all(|name| name.starts_with("longshore-")));
    fleet.act(holder, HostAction::Remove { force: false }).await.unwrap();
    fleet.pass(60).await;
    assert_eq!(fleet.hosts[holder].machine.running(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_resumes_without_a_leader_follows_the_orders_that_came_during_its_drain() {
    let mut fleet = Fleet::start(1, 4).await;
    fleet.apply(only(service(task("web", [version(1).container("main")]), 4))).await;
    fleet.settle().await;
    fleet.hosts[3]
        .machine
        .engine
        .drain(Drain { cause: DrainCause::Operator, deadline: None, keep_daemons: false })
        .await
        .unwrap();
    fleet.pass(60).await;
    fleet.set_cut(3, true);
    fleet.hosts[3].machine.engine.resume(DrainCause::Operator).await.unwrap();
    fleet.pass(60).await;
    assert!(fleet.hosts_of("web").len() == 4 && !fleet.hosts_of("web").contains(&3), "{:?}", fleet.hosts_of("web"));
}

#[tokio::test(start_paused = true)]
async fn a_service_stays_with_its_folder_unless_it_says_replace() {
    let mut fleet = Fleet::start(1, 4).await;
    let writer = |name, on_host_lost| Service {
        placement: Placement { on_host_lost, ..Placement::default() },
        ..service(with_host_path(task(name, [version(1).container("main")]), &format!("/srv/{name}")), 1)
    };
    let both = stack([], [writer("files", None), writer("cache", Some(OnHostLost::Replace))]);
    fleet.apply(both.clone()).await;
    fleet.settle().await;
    let [home, other] = ["files", "cache"].map(|name| fleet.hosts_of(name)[0]);
    let scale = || Command::Scale(ScaleRequest { counts: [("files".to_owned(), 2)].into(), dry_run: false });
    assert!(refusal(&mut fleet, scale).await.contains("which the others would not share"));

    fleet.act(home, HostAction::Drain).await.unwrap();
    fleet.power_off(other);
    fleet.pass(90).await;
    assert_eq!([fleet.hosts_of("files").len(), fleet.hosts_of("cache").len()], [0, 1]);
    assert!(fleet.why(Some("files")).await.contains(&format!("is on host h{home} alone")));
    assert!(fleet.act(home, HostAction::Remove { force: false }).await.unwrap_err().to_string().contains("/srv/files"));

    fleet.must::<Selection>(|| Command::Remove(vec!["files".to_owned()])).await;
    fleet.settle().await;
    fleet.apply(both).await;
    fleet.act(home, HostAction::Resume).await.unwrap();
    fleet.settle().await;
    assert_eq!(fleet.hosts_of("files"), [home]);
}

#[tokio::test(start_paused = true)]
async fn a_schedule_is_on_one_host_at_a_time() {
    let mut fleet = Fleet::start(1, 3).await;
    let job = Job {
        schedule: Some(Arc::new(Schedule::new("rate(1 minute)"))),
        ..Job::new(task("report", [Program::job(1_000, 0).container("main")]))
    };
    fleet.apply(Stack { jobs: [(name("report"), job)].into(), ..stack([], []) }).await;
    assert!(fleet.until(Duration::from_secs(90), |fleet| !fleet.hosts_of("report").is_empty()).await);
    let first = fleet.hosts_of("report")[0];
    fleet.set_cut(first, true);
    fleet.pass(200).await;
    fleet.set_cut(first, false);
    fleet.pass(20).await;
    fleet.act(first, HostAction::Drain).await.unwrap();
    fleet.pass(5).await;
    fleet.job_hosts.clear();
    fleet.pass(200).await;
    assert!(fleet.job_hosts.values().flatten().exactly_one().is_ok_and(|host| *host != first));
}

#[tokio::test(start_paused = true)]
async fn a_fence_moves_nothing_that_its_host_could_start_again_while_cut_off() {
    let mut fleet = Fleet::start(1, 4).await;
    let placement = Placement { labels: [("place".to_owned(), "here".to_owned())].into(), ..Placement::default() };
    let label = || HostAction::Label([("place".to_owned(), Some("here".to_owned()))].into());
    let job = Job {
        schedule: Some(Arc::new(Schedule::new("rate(1 minute)"))),
        placement: placement.clone(),
        ..Job::new(task("report", [Program::job(1_000, 0).container("main")]))
    };
    let solo = Service { placement, ..service(task("solo", [version(1).container("main")]), 1) };
    fleet.act(3, label()).await.unwrap();
    fleet.apply(Stack { jobs: [(name("report"), job)].into(), ..only(solo) }).await;
    fleet.settle().await;
    fleet.act(0, label()).await.unwrap();

    fleet.network.state().can_fence = true;
    fleet.set_cut(3, true);
    fleet.act(3, HostAction::Fence).await.unwrap();
    fleet.pass(60).await;
    fleet.start_agent(3).await;
    fleet.pass(200).await;
    assert_eq!(fleet.hosts_of("solo"), [3]);

    fleet.power_off(3);
    fleet.act(3, HostAction::MarkOff).await.unwrap();
    fleet.pass(200).await;
    assert_eq!(fleet.hosts_of("solo"), [0]);
    assert!(fleet.why(Some("report")).await.contains("longshore host remove h3"));
    fleet.job_hosts.clear();
    fleet.act(3, HostAction::Remove { force: false }).await.unwrap();
    assert!(fleet.until(Duration::from_secs(120), |fleet| fleet.hosts_of("report") == [0]).await);
}

#[tokio::test(start_paused = true)]
async fn a_name_is_a_hosts_own_or_the_fleets() {
    let mut fleet = Fleet::start(1, 3).await;
    let web = only(service(task("web", [version(1).container("main")]), 3));
    fleet.hosts[1]
        .machine
        .apply(Stack { name: name("own"), ..only(service(task("web", [version(2).container("main")]), 1)) })
        .await;
    fleet.apply(web.clone()).await;
    fleet.settle().await;
    assert_eq!(fleet.hosts_of("web").iter().counts()[&1], 1);
    assert_eq!(fleet.hosts_of("web").len(), 4);
    let engine = &fleet.hosts[0].machine.engine;
    assert!(
        engine
            .apply(Apply { stacks: vec![web], ..Apply::default() })
            .await
            .unwrap_err()
            .to_string()
            .contains("add --fleet")
    );
    assert!(engine.stop(crate::model::Stop::of("web")).await.unwrap_err().to_string().contains("is the fleet's"));
}

#[tokio::test(start_paused = true)]
async fn an_etcd_that_is_emptied_or_set_back_freezes_the_fleet_until_it_is_adopted() {
    for is_emptied in [true, false] {
        let mut fleet = with_shop(4).await;
        let backup: BTreeMap<String, serde_json::Value> = fleet.must(|| Command::Backup).await;
        let old = fleet.network.state().records.clone();
        fleet.act(fleet.hosts_of("db")[0], HostAction::Drain).await.unwrap();
        fleet.apply(shop(version(2), 5)).await;
        fleet.settle().await;
        let runs = fleet.runs();
        {
            let mut state = fleet.network.state();
            (state.records, state.lease) = (if is_emptied { Default::default() } else { old }, None);
        }
        fleet.pass(60).await;
        assert!(refusal(&mut fleet, || apply(&shop(version(3), 5))).await.contains("longshore fleet adopt"));
        assert_eq!(fleet.must::<Vec<String>>(|| Command::Adopt).await.len(), 4);
        fleet.must::<[usize; 2]>(|| Command::Restore(backup.clone())).await;
        fleet.settle().await;
        fleet.assert_still().await;
        assert_eq!((fleet.runs(), states(&mut fleet).await), (runs, vec![ReleaseState::Succeeded; 2]));
        assert!(fleet.apply(shop(version(2), 5)).await.releases.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_good_for_one_host_and_for_a_quarter_of_an_hour() {
    let mut fleet = Fleet::start(1, 1).await;
    let join = |secret: &str, index| {
        Command::Join(Join {
            secret: secret.to_owned(),
            host: id_of(index),
            profile: profile(index),
            public_key: Vec::new(),
        })
    };
    for secret in ["one", "two"] {
        fleet.must::<serde_json::Value>(|| Command::AddToken { hash: hash_of_token(secret), is_manager: false }).await;
    }
    for _ in 0..2 {
        assert!(!fleet.must::<bool>(|| join("one", 5)).await);
    }
    assert!(refusal(&mut fleet, || join("one", 6)).await.contains("has been used"));
    fleet.pass(901).await;
    assert!(refusal(&mut fleet, || join("two", 6)).await.contains("has expired"));
}
