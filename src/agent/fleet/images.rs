//! Finds out what the images of an apply stand for, so that the leader can pin them.

use std::collections::{BTreeMap, BTreeSet};

use super::gather::Gather;
use super::host_calls::{Callee, HostCall};
use crate::model::RequestError;
use crate::model::fleet::{Builds, Command, FoundImage, HostState, Liveness, Revision};
use crate::ports::secrets::{Login, Secret, parse_login};
use crate::spec::{ContainerDefinition, Image, PinnedImage, PullPolicy, Stack, Workload};

/// So many hosts are asked to pull an image, because one may lack a login or have another architecture.
const PULLS_MAX: usize = 3;

/// When the registry is asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Pull {
    /// As in a dry run.
    Never,
    IfMissing,
    /// An image that the hosts have serves if the registry does not answer.
    First,
    Always,
}

/// The manager's own copy of an image from a registry stands for the fleet. Of any other image, each host has its own.
pub async fn find(
    fleet: &Gather,
    own: &Callee,
    stacks: &[Stack],
    pull: Pull,
) -> Result<BTreeMap<Image, FoundImage>, RequestError> {
    let specs: Vec<_> = stacks.iter().flat_map(Stack::workloads).map(|(_, spec)| spec).collect();
    let mut users = BTreeMap::new();
    for (spec, container) in specs.iter().flat_map(|spec| spec.task().containers.iter().map(move |it| (spec, it))) {
        let image = &container.image;
        if !image.is_builtin() && !image.is_pinned() && container.pull_policy != Some(PullPolicy::Always) {
            users.insert(image.clone(), (spec, container));
        }
    }
    let mut found = BTreeMap::new();
    for (name, (spec, container)) in users.iter().filter(|_| matches!(pull, Pull::First | Pull::Always)) {
        match pull_on_a_host(fleet, spec, container).await {
            Ok(image @ FoundImage::Pulled { .. }) => drop(found.insert(name.clone(), image)),
            Err(error) if pull == Pull::Always => return Err(error),
            _ => {}
        }
    }

    let rest = |found: &BTreeMap<_, _>| {
        let rest = users.iter().filter(|(name, _)| !found.contains_key(*name));
        rest.map(|(name, (_, container))| (name.clone(), container.platform().map(str::to_owned))).collect()
    };
    let host = &fleet.running.member.host;
    for (name, image) in own.find_images(rest(&found)).await?.into_iter().filter(|(_, it)| it.digest.is_some()) {
        found.insert(name, FoundImage::Pulled { image, host: host.clone(), is_fresh: false });
    }
    let names: Vec<_> = rest(&found);
    if names.is_empty() {
        return Ok(found);
    }

    let pinned: BTreeSet<Image> = fleet.running.command(Command::Images, None).await?;
    let answers = fleet.call_all::<BTreeMap<Image, PinnedImage>>(&HostCall::FindImages(names.clone())).await;
    for (name, platform) in names {
        let copies = answers.iter().filter_map(|(host, images)| Some((&host.id, images.get(&name)?)));
        // The fleet's pin may be for another platform, if no host has a copy for this one.
        let is_pinned = pinned.contains(&name) && (platform.is_none() || copies.clone().next().is_some());
        let image = if copies.clone().any(|(_, image)| image.digest.is_none()) {
            FoundImage::Built(copies.map(|(host, image)| (host.clone(), image.id.clone())).collect())
        } else if is_pinned || pull == Pull::Never {
            continue;
        } else {
            let (spec, container) = users[&name];
            match (pull_on_a_host(fleet, spec, container).await, { copies }.next()) {
                (Err(_), Some((host, it))) => {
                    FoundImage::Pulled { image: it.clone(), host: host.clone(), is_fresh: false }
                }
                (pulled, _) => pulled?,
            }
        };
        found.insert(name, image);
    }
    Ok(found)
}

/// Asks the hosts that may run the workload first, and among those this one.
async fn pull_on_a_host(
    fleet: &Gather,
    spec: &Workload,
    container: &ContainerDefinition,
) -> Result<FoundImage, RequestError> {
    let mut hosts: Vec<_> = fleet.overview.hosts.iter().filter(|host| host.liveness == Liveness::Up).collect();
    hosts.sort_by_key(|host| {
        let has_labels = spec.placement().labels.iter().all(|(key, value)| host.labels.get(key) == Some(value));
        (!has_labels, host.state != HostState::Active, host.id != fleet.running.member.host)
    });
    let call = HostCall::PullImage(Box::new(container.clone()), login_of(fleet, container).await?);
    let mut first_failure = None;
    for host in hosts.into_iter().take(PULLS_MAX) {
        match fleet.call::<PinnedImage>(host, &call).await {
            Ok(image) if image.digest.is_none() => {
                return Ok(FoundImage::Built(Builds::from([(host.id.clone(), image.id)])));
            }
            Ok(image) => return Ok(FoundImage::Pulled { image, host: host.id.clone(), is_fresh: true }),
            Err(error) => drop(first_failure.get_or_insert(format!("host {} says: {error}", host.name))),
        }
    }
    let why = first_failure.unwrap_or_else(|| "none is up".to_owned());
    let message = format!("no host can get image {} ({why}); nothing was deployed", container.image);
    Err(RequestError::invalid(message))
}

/// The container's login for its registry, if that is one of the fleet's secrets.
async fn login_of(fleet: &Gather, container: &ContainerDefinition) -> Result<Option<Login>, RequestError> {
    let Some(reference) = &container.secrets.registry_login else { return Ok(None) };
    let sealed: Option<String> = fleet.running.command(Command::Secret(Revision::secret_name(reference)), None).await?;
    let key = &fleet.running.manager()?.keys.seal_key;
    let login = sealed.and_then(|sealed| key.open(&sealed)).map(|value| parse_login(reference, Secret::Saved(value)));
    login.transpose().map_err(|error| RequestError::invalid(error.to_string()))
}
