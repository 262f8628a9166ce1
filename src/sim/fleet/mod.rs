//! A fleet of simulated hosts: real engines, members and leaders, on a simulated network and etcd.
//!
//! Time passes only in [`Fleet::pass`], which checks at every 20 ms what must always hold.

mod network;
mod random;
mod releases;
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::network::{Link, Network, address_of, id_of};
use super::program::{Program, daemon, name, service, stack, task};
use super::scenarios::csi;
use super::testing::TestHost;
use crate::fleet::leader::{LeaderHandle, LeaderPorts, Refusal, hash_of_token};
use crate::fleet::member::{Member, stored_orders};
use crate::model::api_v1::{ApplyRequest, ExplanationResponse};
use crate::model::fleet::{Command, FleetApply, HostAction, Join, Orders, Overview, Profile};
use crate::model::{Apply, ApplyResult, Capacity, Kind, WorkloadState, WorkloadStatus};
use crate::spec::{Config, Cpu, CsiVolume, Job, Memory, Service, ServicePort, Stack, Update, digest_of};

const MANAGERS: usize = 3;
const VOLUME_ID: &str = "vol-1";
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

struct Host {
    machine: TestHost,
    /// The member and the leader's actor, which end with the agent.
    tasks: JoinSet<()>,
    member: Weak<Member>,
    orders: watch::Sender<Arc<Orders>>,
    /// The highest serial of any orders that it has had.
    serial: u64,
}

struct Fleet {
    hosts: Vec<Host>,
    network: Network,
    /// The hosts on which each definition of a job has run.
    job_hosts: BTreeMap<String, BTreeSet<usize>>,
    /// A host that was said to be off has booted with old orders, and may have run what had moved.
    has_called_off: bool,
    /// What has been done to the fleet, for the message of a failure.
    story: Vec<String>,
    began: Instant,
}

/// A stack with every kind of workload: `db` has a volume that can move, and `solo` may not run twice.
fn shop(web: Program, count: u32) -> Stack {
    let ports = [(name("http"), ServicePort::new(80))].into();
    let web_service =
        Service { needs: vec![name("migrate")], ports, ..service(task("web", [web.container("main")]), count) };
    let solo =
        Service { update: Some(Update::Replace), ..service(task("solo", [Program::server(300).container("main")]), 1) };
    let daemons =
        [daemon(task("logs", [Program::server(100).container("main")]), &[]), csi::driver(Program::server(100))];
    let mut shop = stack(daemons, [web_service, solo, csi::db(Program::server(500))]);
    let volume = CsiVolume { id: Some(VOLUME_ID.to_owned()), ..CsiVolume::of(name(csi::DRIVER)) };
    shop.volumes.insert(name("pgdata"), volume);
    let migrate = Program { version: web.version, ..Program::job(2_000, 0) };
    shop.jobs.insert(name("migrate"), Job::new(task("migrate", [migrate.container("main")])));
    shop
}

fn version(version: u32) -> Program {
    Program { version, ..Program::server(200) }
}

fn profile(index: usize) -> Profile {
    let labels = [("zone".to_owned(), ["a", "b"][index % 2].to_owned())].into();
    Profile { name: name(&format!("h{index}")), address: address_of(index), labels, seal_key: String::new() }
}

impl Fleet {
    /// The first three hosts are managers.
    async fn start(seed: u64, size: usize) -> Fleet {
        let network = Network::new(seed, MANAGERS);
        let mut fleet = Fleet {
            hosts: Vec::new(),
            network,
            job_hosts: BTreeMap::new(),
            has_called_off: false,
            story: vec![format!("seed {seed}")],
            began: Instant::now(),
        };
        for index in 0..size {
            let capacity = Capacity { cpu: Cpu(4 * Cpu::CORE.0), memory: Memory(8_192), gpus: 0 };
            let mut machine = TestHost::seeded(seed * 100 + index as u64, Config::default(), capacity).await;
            machine.turn_on_ingress().await;
            machine.add_csi_volume(VOLUME_ID);
            if index > 0 {
                let secret = index.to_string();
                fleet
                    .must::<serde_json::Value>(|| Command::AddToken {
                        hash: hash_of_token(&secret),
                        is_manager: index < MANAGERS,
                    })
                    .await;
                let join = Join { secret, host: id_of(index), profile: profile(index), public_key: Vec::new() };
                fleet.must::<bool>(|| Command::Join(join.clone())).await;
            }
            fleet.hosts.push(Host {
                machine,
                tasks: JoinSet::new(),
                member: Weak::new(),
                orders: watch::Sender::default(),
                serial: 0,
            });
            fleet.start_member(index).await;
        }
        fleet.pass(2).await;
        fleet
    }

    fn tell(&mut self, what: impl std::fmt::Display) {
        self.story.push(format!("{:.1?} {what}", self.began.elapsed()));
    }

    async fn start_member(&mut self, index: usize) {
        let Host { machine, tasks, orders, member: running, .. } = &mut self.hosts[index];
        let link = Arc::new(Link { network: self.network.clone(), from: index });
        let seed = self.network.state().rng.u64(..);
        if index < MANAGERS {
            let ports =
                LeaderPorts { etcd: link.clone(), hosts: link.clone(), clock: machine.ports.clock.clone(), seed };
            let (handle, actor) = LeaderHandle::new(ports, "fleet".to_owned(), id_of(index));
            self.network.state().managers[index] = Some(handle);
            tasks.spawn(actor);
        }
        orders.send_replace(Arc::new(stored_orders(&*machine.ports.store).await.unwrap()));
        let member = Arc::new(Member {
            engine: machine.engine.clone(),
            store: machine.ports.store.clone(),
            leader: link,
            host: id_of(index),
            boot: machine.ports.host.boot_id(),
            profile: profile(index),
            orders: orders.clone(),
            seed,
            has_left: false.into(),
        });
        *running = Arc::downgrade(&member);
        tasks.spawn(async move {
            member.run().await;
            member.leave().await.unwrap();
        });
    }

    fn kill_agent(&mut self, index: usize) {
        self.tell(format_args!("the agent of h{index} is killed"));
        self.hosts[index].tasks = JoinSet::new();
        self.hosts[index].machine.kill_agent();
        self.network.state().managers.get_mut(index).map(Option::take);
    }

    fn power_off(&mut self, index: usize) {
        self.kill_agent(index);
        self.tell(format_args!("h{index} loses power"));
        self.hosts[index].machine.power_off();
        self.network.state().off.insert(index);
    }

    /// Starts the host's agent, and the host if it is off.
    async fn start_agent(&mut self, index: usize) {
        self.tell(format_args!("the agent of h{index} starts"));
        self.network.state().off.remove(&index);
        self.hosts[index].tasks = JoinSet::new();
        self.hosts[index].machine.restart_agent().await;
        self.start_member(index).await;
    }

    fn set_cut(&mut self, index: usize, is_cut: bool) {
        self.tell(format_args!("h{index} is {}", if is_cut { "cut off" } else { "healed" }));
        let cut = &mut self.network.state().cut;
        if is_cut {
            cut.insert(index)
        } else {
            cut.remove(&index)
        };
    }

    async fn pass(&mut self, seconds: u64) {
        self.until(Duration::from_secs(seconds), |_| false).await;
    }

    async fn until(&mut self, limit: Duration, mut is_done: impl FnMut(&Fleet) -> bool) -> bool {
        let deadline = Instant::now() + limit;
        while !is_done(self) {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(CHECK_INTERVAL).await;
            let fences = std::mem::take(&mut self.network.state().fences);
            for index in fences {
                self.power_off(index);
            }
            self.check();
        }
        true
    }

    fn check(&mut self) {
        let mut hosts_of = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, host) in self.hosts.iter_mut().enumerate() {
            while let Some(ended) = host.tasks.try_join_next() {
                ended.expect("no member or leader panics");
            }
            for run in host.machine.assignments() {
                hosts_of.entry(run.name.to_string()).or_default().insert(index);
                if run.kind == Kind::Job {
                    self.job_hosts.entry(digest_of(&run.task)).or_default().insert(index);
                }
            }
            let serial = host.orders.borrow().version.serial;
            assert!(serial == 0 || serial >= host.serial, "h{index} has obeyed a deposed leader: {:#?}", self.story);
            assert!(
                serial <= self.network.state().serial,
                "h{index} has orders that were never committed: {:#?}",
                self.story
            );
            host.serial = serial;
        }
        let count = |name| hosts_of.get(name).map_or(0, BTreeSet::len);
        assert!(count("db") <= 1, "the volume has two writers: {:#?}", self.story);
        assert!(count("solo") <= 1 || self.has_called_off, "a service that waits runs twice: {:#?}", self.story);
        assert!(self.job_hosts.values().all(|hosts| hosts.len() == 1), "a job has run twice: {:#?}", self.story);
    }

    /// Sends a command to each manager in turn.
    async fn ask<T: DeserializeOwned>(&mut self, command: impl Fn() -> Command) -> Result<T, Refusal> {
        let managers = self.network.state().managers.clone();
        for manager in managers.into_iter().flatten() {
            let (mut answer, mut outcome) = (Box::pin(manager.execute(command(), None)), None);
            self.until(Duration::from_secs(15), |_| {
                outcome = answer.as_mut().now_or_never();
                outcome.is_some()
            })
            .await;
            match outcome.unwrap_or(Err(Refusal::Deposed)) {
                Err(Refusal::NotLeader) => {}
                outcome => return Ok(serde_json::from_value(outcome?).unwrap()),
            }
        }
        Err(Refusal::NotLeader)
    }

    /// Waits for a leader to carry out the command.
    async fn must<T: DeserializeOwned>(&mut self, command: impl Fn() -> Command) -> T {
        for _ in 0..60 {
            match self.ask(&command).await {
                Ok(answer) => return answer,
                Err(Refusal::Refused(error)) => panic!("{error}: {:#?}", self.story),
                Err(_) => self.pass(1).await,
            }
        }
        panic!("the fleet has no leader: {:#?}", self.story)
    }

    async fn apply(&mut self, stack: Stack) -> ApplyResult {
        self.must(|| apply(&stack)).await
    }

    async fn act(&mut self, index: usize, action: HostAction) -> Result<String, Refusal> {
        self.tell(format_args!("h{index}: {action:?}"));
        self.has_called_off |= matches!(action, HostAction::MarkOff);
        self.ask(|| Command::Host(format!("h{index}"), action.clone())).await
    }

    async fn overview(&mut self) -> Overview {
        self.must(|| Command::Overview).await
    }

    async fn status(&mut self, name: &str) -> WorkloadStatus {
        self.overview().await.workloads.into_iter().find(|it| it.name.as_str() == name).unwrap()
    }

    async fn why(&mut self, target: Option<&str>) -> String {
        let found: Vec<ExplanationResponse> = self.must(|| Command::Why(target.map(str::to_owned))).await;
        found.into_iter().map(|it| it.message + "\n").collect()
    }

    /// Waits until every workload is as it was applied.
    async fn settle(&mut self) {
        let is_done = |it: &WorkloadStatus| {
            matches!(it.state, WorkloadState::Ready | WorkloadState::Finished | WorkloadState::Idle)
        };
        for _ in 0..300 {
            if self.overview().await.workloads.iter().all(is_done) {
                return;
            }
            self.pass(1).await;
        }
        let waiting: Vec<_> =
            self.overview().await.workloads.into_iter().filter(|it| !is_done(it)).map(|it| it.name).collect();
        let tasks = self.hosts.iter().map(|host| {
            let snapshot = host.machine.engine.snapshot();
            snapshot
                .tasks
                .iter()
                .map(|it| format!("{} {} {:?}", it.name, it.state, it.waiting.as_ref().map(|it| &it.message)))
                .collect::<Vec<_>>()
        });
        let tasks: Vec<_> = tasks.collect();
        panic!("{waiting:?} do not settle: {}{tasks:#?}\n{:#?}", self.why(None).await, self.story)
    }

    /// The host of each running task of a workload.
    fn hosts_of(&self, name: &str) -> Vec<usize> {
        let each =
            |(index, host): (usize, &Host)| vec![index; host.machine.running().iter().filter(|it| *it == name).count()];
        self.hosts.iter().enumerate().flat_map(each).collect()
    }

    /// The runs on each host.
    fn runs(&self) -> Vec<BTreeSet<String>> {
        self.hosts.iter().map(|host| host.machine.assignments().iter().map(|it| it.run.to_string()).collect()).collect()
    }

    async fn assert_still(&mut self) {
        let activity = |fleet: &Fleet| {
            let of_hosts: Vec<_> = fleet.hosts.iter().map(|host| host.machine.commits().len()).collect();
            (fleet.network.state().commits, of_hosts, fleet.runs())
        };
        self.pass(70).await;
        let before = activity(self);
        self.pass(60).await;
        assert_eq!(activity(self), before, "a settled fleet does something: {:#?}", self.story);
    }
}

fn apply(stack: &Stack) -> Command {
    Command::Apply(Box::new(request(stack)))
}

fn request(stack: &Stack) -> FleetApply {
    let request = ApplyRequest::from(Apply { stacks: vec![stack.clone()], prune: true, ..Apply::default() });
    FleetApply { request, files: BTreeMap::new(), images: BTreeMap::new(), ecs: None }
}
