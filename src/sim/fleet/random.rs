//! Turns a seed into a run of requests and faults, after which the fleet must settle and then be still.

use super::*;
use crate::model::api_v1::ScaleRequest;
use crate::sim::run::on_paused_time;

const HOSTS: usize = 4;

async fn disturb(fleet: &mut Fleet, rng: &mut fastrand::Rng, step: u32, snapshot: &mut crate::ports::store::Records) {
    let host = rng.usize(..HOSTS);
    let is_off = fleet.network.state().off.contains(&host);
    match rng.u32(..18) {
        0..=2 => {
            let web = if rng.u32(..3) == 0 { Program { version: step, ..Program::job(100, 1) } } else { version(step) };
            fleet.tell(format_args!("apply {web:?}"));
            let stack = shop(web, rng.u32(2..6));
            let _ = fleet.ask::<ApplyResult>(|| apply(&stack)).await;
        }
        3 => {
            let counts = BTreeMap::from([(["db", "solo"][rng.usize(..2)].to_owned(), rng.u32(..2))]);
            fleet.tell(format_args!("scale {counts:?}"));
            let _ = fleet
                .ask::<ApplyResult>(|| Command::Scale(ScaleRequest { counts: counts.clone(), dry_run: false }))
                .await;
        }
        4 => fleet.set_cut(host, true),
        5 => fleet.hosts_of("db").into_iter().for_each(|holder| fleet.set_cut(holder, true)),
        6 => (0..HOSTS).for_each(|host| fleet.set_cut(host, false)),
        7 if !is_off => fleet.kill_agent(host),
        8 => fleet.power_off(fleet.hosts_of("db").first().filter(|_| rng.bool()).copied().unwrap_or(host)),
        9 | 10 => {
            for host in 0..HOSTS {
                if fleet.hosts[host].tasks.is_empty() && rng.u32(..4) > 0 {
                    fleet.start_agent(host).await;
                }
            }
        }
        11 => drop(fleet.act(fleet.hosts_of("db").first().copied().unwrap_or(host), HostAction::Drain).await),
        12 => drop(fleet.act(host, HostAction::Resume).await),
        13 => {
            let off = fleet.network.state().off.clone();
            for host in off {
                let _ = fleet.act(host, HostAction::MarkOff).await;
            }
        }
        14 => {
            fleet.tell("the leader loses its lease, and is not told");
            let mut state = fleet.network.state();
            (state.lease, state.lies_until) = (None, Instant::now() + Duration::from_secs(rng.u64(..40)));
        }
        15 => {
            fleet.tell("etcd loses its quorum for a while");
            fleet.network.state().has_quorum = false;
            fleet.pass(rng.u64(1..20)).await;
            fleet.network.state().has_quorum = true;
        }
        16 if rng.bool() => {
            fleet.tell("etcd is set back");
            let mut state = fleet.network.state();
            (state.records, state.lease) = (snapshot.clone(), None);
        }
        16 => snapshot.clone_from(&fleet.network.state().records),
        _ => {
            fleet.tell("adopt");
            let _ = fleet.ask::<Vec<String>>(|| Command::Adopt).await;
        }
    }
}

async fn play(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut fleet = Fleet::start(seed, HOSTS).await;
    fleet.apply(shop(version(0), 4)).await;
    let mut snapshot = fleet.network.state().records.clone();
    fleet.network.state().can_fence = rng.bool();
    fleet.network.state().commits_fail_one_in = rng.bool().then_some(15);
    for step in 1..=25 {
        let pause = Duration::from_millis([300, 3_000, 25_000].map(|most| rng.u64(..most))[rng.usize(..3)]);
        fleet.until(pause, |_| false).await;
        disturb(&mut fleet, &mut rng, step, &mut snapshot).await;
    }

    {
        let mut state = fleet.network.state();
        (state.can_fence, state.commits_fail_one_in, state.lies_until) = (false, None, Instant::now());
    }
    fleet.pass(1).await;
    for host in 0..HOSTS {
        fleet.set_cut(host, false);
        if fleet.hosts[host].tasks.is_empty() {
            fleet.start_agent(host).await;
        }
    }
    // A host that was fenced is not heard, so its return can freeze the fleet once more.
    for _ in 0..2 {
        fleet.pass(20).await;
        for host in 0..HOSTS {
            fleet.act(host, HostAction::Resume).await.unwrap();
        }
        fleet.pass(10).await;
        if fleet.overview().await.frozen.is_some() {
            fleet.must::<Vec<String>>(|| Command::Adopt).await;
        }
    }
    fleet.apply(shop(version(100), 4)).await;
    fleet.settle().await;
    fleet.assert_still().await;
    let counts = ["web", "db", "solo", "logs", "migrate"].map(|name| fleet.hosts_of(name).len());
    assert_eq!(counts, [4, 1, 1, HOSTS, 0], "{:#?}", fleet.story);
}

/// `LONGSHORE_SEEDS_OF_FLEETS=500..600` runs other seeds.
#[test]
fn long_runs_of_faults_give_no_second_writer_and_end_in_stillness() {
    let seeds = std::env::var("LONGSHORE_SEEDS_OF_FLEETS").unwrap_or("0..20".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        on_paused_time(play(seed));
    }
}
