//! Changes a host's membership: `fleet init`, `join`, `leave` and `recover`, the renewal of its certificate, and the
//! end of its time as a manager.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Uri;

use super::etcd_daemon;
use super::running::{Context, Running, invalid};
use crate::adapters::fleet::{
    Authority, CallError, EtcdSource, Manager, Membership, Peers, SealKey, SharedKeys, new_key, public_key_of,
};
use crate::base::os;
use crate::base::random::random_hex;
use crate::base::text::listed;
use crate::base::tls::{Mutual, is_loopback, trusting};
use crate::fleet::leader::hash_of_token;
use crate::model::api_v1::{ApiError, ErrorCode};
use crate::model::fleet::{
    ANY_HOST, ANY_MANAGER, Command, HostPort, HostRecord, ID_SUFFIX, InitRequest, Join, JoinRequest, Orders, Overview,
    Profile, RecoverRequest,
};
use crate::model::ingress::{Folder, PROXY_DAEMON};
use crate::model::{HostId, RequestError};
use crate::spec::{Capability, Name};

const TOKEN_PREFIX: &str = "longshore1-";

pub const KEYS_IN_BACKUP: &str = "keys/";

/// How long `init` and `join` wait for the host to work in its fleet. That may take a pull of etcd's image.
const START_TIMEOUT: Duration = Duration::from_secs(120);

const JOIN_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub managers: Vec<SocketAddr>,
    /// The certificate of the fleet's authority, by which the joining host knows a manager.
    pub authority: String,
    pub secret: String,
    /// The host is to run a member of etcd.
    runs_etcd: bool,
}

/// What the leader gives a host that joins.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub fleet: String,
    pub certificate: String,
    pub managers: Vec<SocketAddr>,
    pub keys: Option<SharedKeys>,
}

pub fn issue(keys: &SharedKeys, host: &HostId, public_key: &[u8], is_manager: bool) -> Result<String, ApiError> {
    let names = [format!("{host}{ID_SUFFIX}"), ANY_HOST.to_owned()]
        .into_iter()
        .chain(is_manager.then(|| ANY_MANAGER.to_owned()));
    keys.hosts.issue(public_key, names.collect()).map_err(invalid)
}

impl Token {
    pub async fn make(running: &Running, is_manager: bool) -> Result<String, ApiError> {
        let (manager, secret) = (running.manager()?, random_hex(16));
        let managers = running.command(Command::AddToken { hash: hash_of_token(&secret), is_manager }, None).await?;
        let token = Token {
            managers,
            authority: manager.keys.hosts.certificate.clone(),
            secret,
            runs_etcd: is_manager && manager.etcd.is_some(),
        };
        Ok(TOKEN_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&token).map_err(invalid)?))
    }

    pub fn parse(text: &str) -> Result<Token, ApiError> {
        // A terminal or a mail can break a long word into lines.
        let text: String = text.split_whitespace().collect();
        let json = text.strip_prefix(TOKEN_PREFIX).and_then(|rest| BASE64_URL_SAFE_NO_PAD.decode(rest).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or_else(|| invalid("this is not a whole token; copy all that `longshore fleet token` prints"))
    }

    /// Asks the leader to take the host in. It may be asked again, because the token stays good for the same host.
    pub async fn redeem(&self, join: &Join) -> Result<Welcome, ApiError> {
        let tls = Arc::new(trusting(self.authority.as_bytes()).map_err(invalid)?.with_no_client_auth());
        let peers = Peers::new(tls, self.managers.clone(), tokio::sync::watch::channel(Arc::default()).1, Vec::new());
        for _ in 0..20 {
            match peers.call_leader("join", join, JOIN_TIMEOUT).await {
                Err(CallError::NoLeader(_)) => sleep(Duration::from_millis(500)).await,
                outcome => return Ok(outcome?),
            }
        }
        Ok(peers.call_leader("join", join, JOIN_TIMEOUT).await?)
    }
}

/// Checks that the host can be in a fleet at this address, and makes its keys. The caller adds the fleet's id
/// and the certificate.
async fn prepare(context: &Context, request: &InitRequest) -> Result<Membership, ApiError> {
    let address = request.advertise;
    let status = context.engine.snapshot().host.clone();
    if !status.capabilities.iter().any(|capability| capability.name == Capability::Ingress && capability.on) {
        return Err(invalid("a host of a fleet needs the capability ingress; `longshore doctor` says why it is off"));
    } else if status.drain.is_some() {
        return Err(RequestError::Drained.into());
    } else if address.ip().is_unspecified()
        || address.port() == 0
        || address.port() > u16::MAX - HostPort::EtcdPeer as u16
    {
        return Err(invalid("--advertise: give the address at which the other hosts reach this one"));
    }
    for port in [address, HostPort::Proxy.of(address), HostPort::EtcdClient.of(address), HostPort::EtcdPeer.of(address)]
    {
        let fix = "give an address of this host, with the first of four free ports";
        TcpListener::bind(port)
            .await
            .map_err(|error| invalid(format!("--advertise: cannot listen on {port} ({error}); {fix}")))?;
    }
    let own_name = Name::nearest(&os::hostname());
    let name = request
        .name
        .clone()
        .or(own_name)
        .ok_or_else(|| invalid("the host has no usable name; give one with --name"))?;
    let seal_key = SealKey::generate();
    Ok(Membership {
        fleet: String::new(),
        profile: Profile { name, address, labels: request.labels.clone(), seal_key: seal_key.public() },
        key: new_key().map_err(invalid)?,
        certificate: String::new(),
        issued_at: context.engine.now(),
        seal_key,
        managers: vec![address],
        manager: None,
    })
}

fn etcd_source(request: &InitRequest) -> Result<EtcdSource, ApiError> {
    let program = request.etcd_program.clone().or_else(etcd_daemon::etcd_on_path).map(EtcdSource::Program);
    let source = request.etcd_image.clone().map(EtcdSource::Image).or(program);
    source.ok_or_else(|| {
        invalid("a manager runs etcd, and there is none on the PATH; install it, or name an image with --etcd-image")
    })
}

fn check_etcd_urls(InitRequest { etcd_urls, etcd_identity, .. }: &InitRequest) -> Result<(), ApiError> {
    for text in etcd_urls {
        let url: Uri =
            text.parse().map_err(|_| invalid(format!("--etcd: {text:?} is no URL; write https://HOST:2379")))?;
        let is_local = url.host().is_some_and(is_loopback);
        match (url.scheme_str(), etcd_identity) {
            (Some("https"), Some(pem)) => drop(
                Mutual::new(pem.as_bytes())
                    .map_err(|why| invalid(format!("the files for etcd cannot be used, as {why}")))?,
            ),
            (Some("http"), None) if is_local => {}
            _ => {
                return Err(invalid(format!(
                    "--etcd: {text} would not have mutual TLS; use https, with --etcd-ca, --etcd-cert and --etcd-key"
                )));
            }
        }
    }
    Ok(())
}

fn in_a_fleet_already() -> ApiError {
    ErrorCode::InUse.because("this host is in a fleet already; `longshore fleet leave` takes it out")
}

/// The membership of a fleet's only manager, which begins a new etcd unless the fleet has one from elsewhere.
async fn sole_manager(
    context: &Context,
    request: &InitRequest,
    fleet: String,
    keys: SharedKeys,
) -> Result<Membership, ApiError> {
    if context.saved.membership.borrow().is_some() {
        return Err(in_a_fleet_already());
    }
    let etcd = keys.etcd_urls.is_empty().then(|| etcd_source(request)).transpose()?;
    let mut membership = Membership { fleet, ..prepare(context, request).await? };
    membership.certificate = issue(&keys, &context.host_id(), &public_key_of(&membership.key).map_err(invalid)?, true)?;
    let manager = Manager { keys, etcd, first_members: membership.managers.clone(), generation: random_hex(4) };
    if manager.etcd.is_none() {
        etcd_daemon::client(&membership, &manager).map_err(invalid)?.has_leader().await.map_err(invalid)?;
    }
    Ok(Membership { manager: Some(manager), ..membership })
}

pub async fn init(context: &Context, request: InitRequest) -> Result<Profile, ApiError> {
    let _lock = context.changing.lock().await;
    check_etcd_urls(&request)?;
    let fleet = random_hex(6);
    let authority = |of: &str| Authority::new(format!("Longshore fleet {fleet} {of}")).map_err(invalid);
    let keys = SharedKeys {
        hosts: authority("hosts")?,
        etcd: authority("etcd")?,
        seal_key: SealKey::generate(),
        etcd_urls: request.etcd_urls.clone(),
        etcd_identity: request.etcd_identity.clone(),
    };
    let started = start(context, sole_manager(context, &request, fleet, keys).await?).await;
    if started.is_err()
        && let Ok(running) = context.running().await
    {
        leave(context, &running).await?;
    }
    started
}

/// Makes a new host the manager of a fleet that has lost all of its own. The hosts find it at a known address.
pub async fn replace_manager(
    context: &Context,
    RecoverRequest { backup, host }: RecoverRequest,
) -> Result<(), ApiError> {
    let _lock = context.changing.lock().await;
    let fleet = backup.get("fleet/").and_then(|header| header["fleet"].as_str());
    let keys = backup.get(KEYS_IN_BACKUP).and_then(|keys| SharedKeys::deserialize(keys).ok());
    let Some((fleet, keys)) = fleet.zip(keys) else {
        return Err(invalid("this is not a whole backup; give a file that `longshore fleet backup` has written"));
    };
    let hosts = backup.values().filter_map(|record| HostRecord::deserialize(record).ok());
    let addresses: Vec<_> = hosts.filter(|it| it.is_manager).map(|it| it.profile.address).collect();
    if !addresses.contains(&host.advertise) {
        let known = listed(addresses);
        return Err(invalid(format!(
            "--advertise: the hosts look for a manager only at {known}; give this host that address"
        )));
    }
    context.save(Some(sole_manager(context, &host, fleet.to_owned(), keys).await?))?;
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match async { context.manager().await?.command::<[usize; 2]>(Command::Restore(backup.clone()), None).await }
            .await
        {
            Err(error) if error.code == ErrorCode::Unavailable && Instant::now() < deadline => {
                sleep(Duration::from_millis(200)).await
            }
            outcome => return outcome.map(drop),
        }
    }
}

pub async fn join(context: &Context, JoinRequest { token, host: request }: JoinRequest) -> Result<Profile, ApiError> {
    let _lock = context.changing.lock().await;
    let token = Token::parse(&token)?;
    let etcd = token.runs_etcd.then(|| etcd_source(&request)).transpose()?;
    let present = context.saved.membership.borrow().clone();
    let mut membership = match present {
        None => prepare(context, &request).await?,
        Some(own)
            if own.certificate.ends_with(&token.authority)
                && own.manager.is_none()
                && own.profile.address == request.advertise =>
        {
            Membership::clone(&own)
        }
        Some(_) => return Err(in_a_fleet_already()),
    };
    let public_key = public_key_of(&membership.key).map_err(invalid)?;
    let join =
        Join { secret: token.secret.clone(), host: context.host_id(), profile: membership.profile.clone(), public_key };
    let Welcome { fleet, certificate, managers, keys } = token.redeem(&join).await?;
    membership.manager =
        keys.map(|keys| Manager { keys, etcd, first_members: managers.clone(), generation: random_hex(4) });
    start(context, Membership { fleet, certificate, managers, issued_at: context.engine.now(), ..membership }).await
}

/// Saves the membership, and waits until the host has its orders, its proxy, and its place in etcd's quorum.
async fn start(context: &Context, membership: Membership) -> Result<Profile, ApiError> {
    let profile = membership.profile.clone();
    context.save(Some(membership))?;
    let mut why = String::new();
    let working = async {
        loop {
            match lacks(context).await {
                Ok(()) => return,
                Err(lack) => why = lack,
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    match timeout(START_TIMEOUT, working).await {
        Ok(()) => Ok(profile),
        Err(_) => Err(ErrorCode::Unavailable
            .because(format!("the host does not work in the fleet yet: {why}; see `longshore ps --system`"))),
    }
}

async fn lacks(context: &Context) -> Result<(), String> {
    let running = context.running().await.map_err(|error| error.message)?;
    if let Some((_, etcd)) = &running.leading {
        etcd.has_leader().await?;
    }
    if context.saved.orders.borrow().managers.is_empty() {
        return Err("it has no orders".to_owned());
    }
    let is_ready =
        context.engine.snapshot().host.system.tasks.iter().any(|task| task.ready && task.name.as_str() == PROXY_DAEMON);
    is_ready.then_some(()).ok_or_else(|| "its proxy does not run".to_owned())
}

/// Begins a new etcd with this host as its only member. The fleet is then frozen until `fleet adopt`.
pub async fn recover(context: &Context) -> Result<(), ApiError> {
    let _lock = context.changing.lock().await;
    let running = context.manager().await?;
    let mut membership = Membership::clone(&running.membership);
    let Some(manager) = membership.manager.as_mut().filter(|manager| manager.etcd.is_some()) else {
        return Err(invalid(
            "the fleet does not run its own etcd; bring that etcd back, even empty, and run `longshore fleet adopt`",
        ));
    };
    if running.command::<Overview>(Command::Overview, None).await.is_ok() {
        return Err(ErrorCode::InUse.because("the fleet has a leader, so its etcd needs no recovery"));
    }
    (manager.first_members, manager.generation) = (vec![membership.profile.address], random_hex(4));
    start(context, membership).await?;
    context.manager().await?.command::<Overview>(Command::Overview, None).await.map(drop)
}

/// The membership goes last, so that a host which is killed meanwhile hears again that it has been removed.
pub async fn leave(context: &Context, running: &Running) -> Result<(), ApiError> {
    running.member.leave().await?;
    etcd_daemon::arrange(&context.dir, &context.engine, None).await.map_err(invalid)?;
    let _ = std::fs::remove_file(Folder::in_state_dir(context.dir.path()).fleet_identity());
    context.save(None)
}

/// Returns once it has saved a new certificate, which it does after a third of the old one's life.
pub async fn renew_when_due(context: &Context, running: &Running) -> Result<(), ApiError> {
    let membership = &running.membership;
    let public_key = public_key_of(&membership.key).map_err(invalid)?;
    loop {
        let is_due = context.engine.now().since(membership.issued_at) >= Authority::CERTIFICATE_LIFE / 3;
        if is_due {
            let renewed = match &membership.manager {
                Some(manager) => issue(&manager.keys, &context.host_id(), &public_key, true),
                None => running
                    .peers
                    .call_leader("renew", &hex::encode(&public_key), JOIN_TIMEOUT)
                    .await
                    .map_err(ApiError::from),
            };
            if let Ok(certificate) = renewed {
                tracing::info!("this host has renewed its certificate for the fleet");
                return context.save(Some(Membership {
                    certificate,
                    issued_at: context.engine.now(),
                    ..Membership::clone(membership)
                }));
            }
        }
        sleep(Duration::from_secs(if is_due { 10 } else { 3_600 })).await;
    }
}

/// Returns once it has given up the managers' keys, as it must after another manager has recovered the fleet.
pub async fn step_down_when_told(context: &Context, running: &Running) -> Result<(), ApiError> {
    let (mut orders, host) = (context.saved.orders.subscribe(), context.host_id());
    // Orders from before this host became a manager may be on their way. Those have no claim to be the latest.
    let mut was_manager = false;
    let is_told = |orders: &Arc<Orders>| {
        was_manager |= orders.managers.contains_key(&host);
        running.membership.manager.is_some()
            && was_manager
            && !orders.managers.is_empty()
            && !orders.managers.contains_key(&host)
    };
    drop(orders.wait_for(is_told).await.map_err(invalid)?);
    tracing::warn!("this host is no longer a manager of its fleet");
    context.save(Some(Membership { manager: None, ..Membership::clone(&running.membership) }))
}
