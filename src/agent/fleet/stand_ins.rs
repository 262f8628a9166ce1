//! Hosts for the benchmark of a large fleet. Each joins a real manager and speaks the real protocol over mutual TLS.
//! None has an engine: it reports at once that whatever it was ordered to run is ready.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::enrolment::Token;
use crate::adapters::fleet::{Peers, SealKey, new_key, public_key_of};
use crate::base::tls::Mutual;
use crate::model::fleet::{
    HostFacts, HostPort, HostReport, Join, Order, Orders, Poll, PollReply, Profile, WorkloadFacts,
};
use crate::model::{Capacity, HostId, WorkloadState};
use crate::ports::fleet::Leader;
use crate::spec::{Cpu, Memory, Resources};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Runs a host for each token, with the label `stand-in=yes`. It returns only if one cannot join.
pub async fn stand_ins(tokens: Vec<String>) -> Result<(), Error> {
    let mut hosts = JoinSet::new();
    for (number, token) in (1..).zip(tokens) {
        let (peers, profile) = join(number, &token).await?;
        hosts.spawn(follow(peers, profile));
    }
    std::future::pending().await
}

async fn join(number: u32, token: &str) -> Result<(Peers, Profile), Error> {
    let (token, key) = (Token::parse(token).map_err(|error| error.message)?, new_key()?);
    let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + number);
    let profile = Profile {
        name: format!("s{number}").parse()?,
        address: SocketAddr::new(address.into(), HostPort::DEFAULT_BASE),
        labels: [("stand-in".to_owned(), "yes".to_owned())].into(),
        seal_key: SealKey::generate().public(),
    };
    let host = HostId::random(&mut fastrand::Rng::new());
    let join = Join { secret: token.secret.clone(), host, profile: profile.clone(), public_key: public_key_of(&key)? };
    let welcome = token.redeem(&join).await.map_err(|error| error.message)?;
    let tls = Mutual::new((key + &welcome.certificate).as_bytes())?;
    Ok((Peers::new(tls.client, welcome.managers, watch::channel(Arc::default()).1, Vec::new()), profile))
}

async fn follow(leader: Peers, profile: Profile) {
    let (mut orders, mut number, mut is_reported) = (Arc::<Orders>::default(), 0, false);
    loop {
        if !is_reported {
            number += 1;
            is_reported = leader.report(&report(number, &profile, &orders)).await.is_ok();
        }
        match leader.poll(&Poll { obeyed: orders.version, report: number, needs_proof: false }).await {
            Ok(PollReply::Orders(new)) => (orders, is_reported) = (new, false),
            Ok(PollReply::NeedsReport { .. }) => is_reported = false,
            Ok(PollReply::Unchanged | PollReply::Wait) => {}
            Ok(PollReply::Removed) => return,
            Err(_) => tokio::time::sleep(Duration::from_millis(250)).await,
        }
    }
}

fn report(number: u64, profile: &Profile, orders: &Orders) -> HostReport {
    let facts = |&Order { count, .. }: &Order| WorkloadFacts {
        state: WorkloadState::Ready,
        count,
        ready: count,
        serving: count,
        unended: count,
        is_settling: false,
        failures: 0,
        last_failure: None,
        rollout_failure: None,
        schedule: None,
    };
    HostReport {
        number,
        profile: profile.clone(),
        stored: orders.version,
        obeyed: orders.version,
        revisions: orders.workloads.iter().map(|(name, order)| (name.clone(), order.digest.clone())).collect(),
        refusals: BTreeMap::new(),
        facts: HostFacts {
            capacity: Capacity { cpu: Cpu(8 * Cpu::CORE.0), memory: Memory(16_384), gpus: 0 },
            reserved_locally: Resources::default(),
            is_drained: false,
            workloads: orders.workloads.iter().map(|(name, order)| (name.clone(), facts(order))).collect(),
            volumes: Default::default(),
            nodes: BTreeMap::new(),
        },
        orders: None,
    }
}
