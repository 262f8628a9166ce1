//! The member of etcd that a manager runs as a system daemon, and the client by which it reaches etcd.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use itertools::Itertools;
use tonic::transport::Uri;

use crate::adapters::etcd::{EtcdClient, peer_url};
use crate::adapters::fleet::{EtcdSource, Manager, Membership, public_key_of};
use crate::adapters::linux::{StateDir, ignore_not_found};
use crate::base::tls::Mutual;
use crate::engine::{EngineHandle, system_name as name};
use crate::model::fleet::{ETCD_DAEMON, HostPort};
use crate::spec::{
    ContainerDefinition, Daemon, Image, LogConfiguration, MountPoint, NetworkMode, Ready, Restart, Rollout,
    TaskDefinition, Volume, VolumeSource, Workload,
};

/// The folder in the state directory, which has the member's certificates and its data.
const FOLDER: &str = "etcd";

/// Only the agent of its own host is a member's client.
fn client_url(membership: &Membership) -> String {
    format!(
        "https://{}",
        HostPort::EtcdClient.of(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), membership.profile.address.port()))
    )
}

/// The host's key, with a certificate from the authority of etcd.
fn identity(membership: &Membership, manager: &Manager) -> io::Result<String> {
    let names = [membership.profile.address.ip(), Ipv4Addr::LOCALHOST.into()].map(|address| address.to_string());
    let certificate = public_key_of(&membership.key).and_then(|key| manager.keys.etcd.issue(&key, names.into()));
    Ok(membership.key.clone() + &certificate.map_err(io::Error::other)?)
}

pub fn client(membership: &Membership, manager: &Manager) -> io::Result<EtcdClient> {
    let (urls, identity) = match manager.etcd {
        Some(_) => (vec![client_url(membership)], Some(identity(membership, manager)?)),
        None => (manager.keys.etcd_urls.clone(), manager.keys.etcd_identity.clone()),
    };
    let urls = urls.iter().map(|url| url.parse::<Uri>()).try_collect().map_err(io::Error::other)?;
    let tls = identity.map(|pem| Mutual::new(pem.as_bytes())).transpose().map_err(io::Error::other)?;
    Ok(EtcdClient::new(&membership.fleet, urls, tls.map(|tls| tls.client), manager.etcd.is_some()))
}

/// Has the engine run the host's member, or stop it and delete its data if the host is to have none.
pub async fn arrange(dir: &StateDir, engine: &EngineHandle, membership: Option<&Membership>) -> io::Result<()> {
    let folder = dir.path().join(FOLDER);
    let wanted = membership.and_then(|membership| {
        let manager = membership.manager.as_ref()?;
        Some((membership, manager, manager.etcd.as_ref()?))
    });
    let Some((membership, manager, source)) = wanted else {
        engine.set_etcd(None).await.map_err(io::Error::other)?;
        let name = name(ETCD_DAEMON);
        let _ = tokio::time::timeout(
            Duration::from_secs(20),
            engine.snapshots().wait_for(|it| it.workload(&name).is_none()),
        )
        .await;
        return ignore_not_found(fs::remove_dir_all(folder));
    };
    fs::create_dir_all(&folder)?;
    // etcd reads these for each connection, so a renewal needs no restart.
    dir.save(&format!("{FOLDER}/member.pem"), &identity(membership, manager)?)?;
    dir.save(&format!("{FOLDER}/authority.pem"), &manager.keys.etcd.certificate)?;
    let task = task(&folder.to_string_lossy(), source, arguments(membership, manager));
    let daemon = Daemon {
        required: false,
        ready: Ready::Running,
        restart: Restart { max_delay: Duration::from_secs(5), ..Restart::default() },
        rollout: Rollout { settle: Duration::ZERO, rollback: false, ..Rollout::default() },
        ..Daemon::new(Arc::new(task))
    };
    engine.set_etcd(Some(Workload::Daemon(daemon))).await.map_err(io::Error::other)
}

fn arguments(membership: &Membership, Manager { first_members, generation, .. }: &Manager) -> Vec<String> {
    let (own, client) = (membership.profile.address, client_url(membership));
    let mut flags = vec![
        ("name", own.to_string()),
        ("data-dir", format!("/etcd/data-{generation}")),
        ("listen-client-urls", client.clone()),
        ("advertise-client-urls", client),
        ("listen-peer-urls", peer_url(own)),
        ("initial-advertise-peer-urls", peer_url(own)),
        ("initial-cluster", first_members.iter().map(|member| format!("{member}={}", peer_url(*member))).join(",")),
        ("initial-cluster-state", if first_members.len() == 1 { "new" } else { "existing" }.to_owned()),
        ("initial-cluster-token", generation.clone()),
    ];
    let fixed = [
        ("cert-file", "/etcd/member.pem"),
        ("key-file", "/etcd/member.pem"),
        ("trusted-ca-file", "/etcd/authority.pem"),
        ("client-cert-auth", "true"),
        ("peer-cert-file", "/etcd/member.pem"),
        ("peer-key-file", "/etcd/member.pem"),
        ("peer-trusted-ca-file", "/etcd/authority.pem"),
        ("peer-client-cert-auth", "true"),
        // Without this, a member that comes back after a partition forces an election.
        ("pre-vote", "true"),
        ("auto-compaction-retention", "10m"),
        ("snapshot-count", "5000"),
        ("logger", "zap"),
    ];
    flags.extend(fixed.map(|(flag, value)| (flag, value.to_owned())));
    flags.into_iter().map(|(flag, value)| format!("--{flag}={value}")).collect()
}

fn task(folder: &str, source: &EtcdSource, arguments: Vec<String>) -> TaskDefinition {
    let mut mounts = vec![("data", folder.to_owned(), "/etcd", false)];
    let (image, program) = match source {
        EtcdSource::Image(image) => (image.clone(), "etcd"),
        EtcdSource::Program(path) => {
            mounts.push(("program", path.to_string_lossy().into_owned(), "/etcd-program", true));
            (Image::BUILTIN.parse().expect("a valid image"), "/etcd-program")
        }
    };
    let mut container = ContainerDefinition::new(name("etcd"), image);
    (container.entry_point, container.command) = (vec![program.to_owned()], arguments);
    // Without a quorum etcd does not finish stopping, and a kill loses nothing.
    container.stop_timeout = Some(Duration::from_secs(5));
    // The folder is private, and Docker's default log driver may need a collector that the fleet has yet to start.
    container.user = Some("0".to_owned());
    container.log_configuration = Some(LogConfiguration {
        log_driver: "json-file".to_owned(),
        options: BTreeMap::new(),
        secret_options: BTreeMap::new(),
    });
    container.linux.security_options = ["no-new-privileges", "label=disable"].map(str::to_owned).into();
    container.linux.drop_capabilities = vec!["ALL".to_owned()];
    container.linux.add_capabilities = vec!["DAC_OVERRIDE".to_owned()];
    let mut volumes = Vec::new();
    for (volume, path, inside, read_only) in mounts {
        container.mount_points.push(MountPoint {
            source_volume: name(volume),
            container_path: inside.to_owned(),
            read_only,
        });
        volumes.push(Volume { name: name(volume), source: VolumeSource::Host { path } });
    }
    TaskDefinition {
        volumes,
        network_mode: NetworkMode::Host,
        ..TaskDefinition::new(name(ETCD_DAEMON), vec![container])
    }
}

pub fn etcd_on_path() -> Option<std::path::PathBuf> {
    which::which("etcd").ok()?.canonicalize().ok()
}
