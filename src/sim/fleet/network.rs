//! The network between simulated hosts, and their etcd. Any call can be slow, and its answer can be lost.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};

use crate::fleet::leader::{LeaderHandle, Refusal};
use crate::model::HostId;
use crate::model::fleet::{HostReport, Poll, PollReply, Profile};
use crate::ports::fleet::{Etcd, Hosts, LEASE_TIME, Leader, Lease, POLL_TIME};
use crate::ports::store::{Records, Write};

pub struct State {
    pub rng: fastrand::Rng,
    /// The hosts that reach no other, and no etcd.
    pub cut: BTreeSet<usize>,
    pub off: BTreeSet<usize>,
    /// The actor of each manager whose agent runs.
    pub managers: Vec<Option<LeaderHandle>>,
    pub has_quorum: bool,
    /// One in so many commits stores only a part of its writes, or loses its answer.
    pub commits_fail_one_in: Option<u32>,
    pub records: Records,
    pub commits: usize,
    pub lease: Option<(Lease, Instant)>,
    /// A leader whose lease has been taken is told that it holds for this long, as by a member of etcd that is cut off.
    pub lies_until: Instant,
    pub can_fence: bool,
    /// The hosts whose power the fence command is about to cut.
    pub fences: BTreeSet<usize>,
    /// The highest serial that was ever committed.
    pub serial: u64,
    leases: i64,
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn new(seed: u64, managers: usize) -> Network {
        Network(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            cut: BTreeSet::new(),
            off: BTreeSet::new(),
            managers: vec![None; managers],
            has_quorum: true,
            commits_fail_one_in: None,
            records: Records::new(),
            commits: 0,
            lease: None,
            lies_until: Instant::now(),
            can_fence: false,
            fences: BTreeSet::new(),
            serial: 0,
            leases: 0,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn holds(&mut self, lease: Lease) -> bool {
        self.lease.take_if(|(_, until)| *until <= Instant::now());
        self.lease.is_some_and(|(held, _)| held == lease)
    }
}

pub fn address_of(index: usize) -> SocketAddr {
    ([10, 0, 0, u8::try_from(index).unwrap()], 9480).into()
}

pub fn id_of(index: usize) -> HostId {
    format!("{index:012}").as_str().into()
}

fn index_of(address: SocketAddr) -> usize {
    (0..).find(|index| address_of(*index) == address).unwrap()
}

/// The ports of one host.
pub struct Link {
    pub network: Network,
    pub from: usize,
}

impl Link {
    /// Takes as long as a packet does, or times out. `to` is a host, or else etcd.
    async fn cross(&self, to: Option<usize>) -> Result<(), String> {
        let delay = Duration::from_millis(self.network.state().rng.u64(1..30));
        sleep(delay).await;
        let is_open = {
            let state = self.network.state();
            let is_there = to.map_or(state.has_quorum, |to| !state.cut.contains(&to) && !state.off.contains(&to));
            to == Some(self.from) || (is_there && !state.cut.contains(&self.from))
        };
        if is_open {
            return Ok(());
        }
        sleep(Duration::from_secs(2)).await;
        Err("timed out".to_owned())
    }

    async fn call<T, F: Future<Output = Result<T, Refusal>>>(
        &self,
        call: impl Fn(LeaderHandle) -> F,
    ) -> Result<T, String> {
        let managers = self.network.state().managers.len();
        for to in (0..managers).map(|offset| (self.from + offset) % managers) {
            let is_reached = self.cross(Some(to)).await.is_ok();
            let Some(manager) = self.network.state().managers[to].clone().filter(|_| is_reached) else { continue };
            match timeout(POLL_TIME * 2, call(manager)).await {
                Ok(Err(Refusal::NotLeader)) => {}
                Ok(answer) => return self.cross(Some(to)).await.and(answer.map_err(|error| error.to_string())),
                Err(_) => return Err("timed out".to_owned()),
            }
        }
        Err("no manager leads".to_owned())
    }
}

#[async_trait]
impl Leader for Link {
    async fn poll(&self, poll: &Poll) -> Result<PollReply, String> {
        Ok(self.call(async |leader| leader.poll(id_of(self.from), poll.clone()).await).await?.0)
    }

    async fn report(&self, report: &HostReport) -> Result<(), String> {
        self.call(async |leader| leader.report(id_of(self.from), report.clone()).await).await
    }
}

#[async_trait]
impl Hosts for Link {
    async fn probe(&self, address: SocketAddr) -> bool {
        self.cross(Some(index_of(address))).await.is_ok()
    }

    fn can_fence(&self) -> bool {
        self.network.state().can_fence
    }

    async fn fence(&self, host: &Profile) -> Result<(), String> {
        let index = index_of(host.address);
        self.network.state().fences.insert(index);
        while self.network.state().fences.contains(&index) {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Etcd for Link {
    async fn campaign(&self) -> Result<Option<Lease>, String> {
        self.cross(None).await?;
        let state = &mut *self.network.state();
        if state.lease.is_some_and(|(lease, _)| state.holds(lease)) {
            return Ok(None);
        }
        state.leases += 1;
        let lease = Lease { id: state.leases, revision: state.leases };
        state.lease = Some((lease, Instant::now() + LEASE_TIME));
        Ok(Some(lease))
    }

    async fn renew(&self, lease: Lease) -> Result<bool, String> {
        self.cross(None).await?;
        let mut state = self.network.state();
        let holds = state.holds(lease);
        if holds {
            state.lease = Some((lease, Instant::now() + LEASE_TIME));
        }
        Ok(holds || Instant::now() < state.lies_until)
    }

    async fn resign(&self, lease: Lease) {
        if self.cross(None).await.is_ok() {
            self.network.state().lease.take_if(|(held, _)| *held == lease);
        }
    }

    async fn load(&self) -> Result<Records, String> {
        self.cross(None).await?;
        Ok(self.network.state().records.clone())
    }

    async fn commit(&self, lease: Lease, mut writes: Vec<Write>) -> Result<(), String> {
        self.cross(None).await?;
        {
            let state = &mut *self.network.state();
            if !state.holds(lease) {
                return Err("its lease has expired".to_owned());
            }
            let fails =
                !writes.is_empty() && state.commits_fail_one_in.is_some_and(|one_in| state.rng.u32(..one_in) == 0);
            if fails {
                writes.truncate(state.rng.usize(..=writes.len()));
            }
            state.commits += usize::from(!writes.is_empty());
            for Write { key, json } in writes {
                match json {
                    Some(json) => state.records.insert(key, json),
                    None => state.records.remove(&key),
                };
            }
            let header =
                state.records.get("fleet/").and_then(|json| serde_json::from_slice::<serde_json::Value>(json).ok());
            state.serial = state.serial.max(header.and_then(|header| header["serial"].as_u64()).unwrap_or_default());
            if fails {
                return Err("the connection has broken".to_owned());
            }
        }
        self.cross(None).await
    }

    async fn maintain(&self, _: &[SocketAddr]) -> Result<(), String> {
        Ok(())
    }
}
