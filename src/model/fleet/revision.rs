//! One version of a workload, with all that a host needs to run it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{FileCopy, HostId, ReleaseNumber};
use crate::spec::{CsiVolume, Image, Name, PinnedImage, Pins, SecretRef, TaskDefinition, Tls, Workload, digest_of};

/// Identifies a [`Revision`] by its content.
pub type Digest = Arc<str>;

/// The label that each host gives a revision's tasks. It is what makes the host replace them for a new release.
pub const RELEASE_LABEL: &str = "fleet.longshore.release";

/// The id of the image that each host has under one name.
pub type Builds = BTreeMap<HostId, Arc<str>>;

/// What an image's name stands for in a fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FleetImage {
    /// Every host gets this image from its registry.
    Pulled(PinnedImage),
    /// No registry has the image, so each host has its own copy, which it may have built itself.
    Built(Builds),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// A service has the count 0 here, so that scaling makes no revision.
    pub spec: Workload,
    /// The CSI volumes that the workload binds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<Name, CsiVolume>,
    /// The files that it mounts or takes its environment from, by the paths that they were read from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, FileCopy>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<Image, FleetImage>,
    /// The release that brought these tasks. A revision that replaces no task has the number of the one before it.
    #[serde(default, skip_serializing_if = "ReleaseNumber::is_first")]
    pub release: ReleaseNumber,
}

impl Revision {
    pub const CERTIFICATE_PREFIX: &str = "longshore-acme/";

    pub fn digest(&self) -> Digest {
        digest_of(self)[..24].into()
    }

    /// Whether a task of this revision is also one of the other.
    pub fn has_same_tasks(&self, other: &Revision) -> bool {
        let (ours, theirs) = (&self.spec, &other.spec);
        (ours.task(), ours.volumes(), ours.driver()) == (theirs.task(), theirs.volumes(), theirs.driver())
            && (&self.images, &self.files) == (&other.images, &other.files)
    }

    /// The images that this host is to run. Without a host, one of the builds stands for all.
    pub fn pins(&self, host: Option<&HostId>) -> Pins {
        let pin = |image: &FleetImage| match image {
            FleetImage::Pulled(pinned) => Some(pinned.clone()),
            FleetImage::Built(builds) => {
                let id = host.map_or(builds.values().next(), |host| builds.get(host))?;
                Some(PinnedImage { id: id.clone(), digest: None })
            }
        };
        let images = self.images.iter().filter_map(|(name, image)| Some((name.clone(), pin(image)?)));
        Pins { images: images.collect(), ..Pins::default() }
    }

    /// The names of the secrets that a host needs for this revision. One without a task needs only those of the routes.
    pub fn secrets(&self, has_tasks: bool) -> BTreeSet<String> {
        let of_volumes = self.volumes.values().flat_map(|volume| volume.secrets.values());
        let of_tasks = self.spec.task().secret_references().chain(of_volumes).filter(|_| has_tasks);
        let named = of_tasks.chain(self.spec.route_secrets()).map(Revision::secret_name);
        named.chain(self.acme_hosts().map(Revision::certificate_name)).collect()
    }

    pub fn acme_hosts(&self) -> impl Iterator<Item = &str> {
        self.spec.routes().iter().filter(|route| route.tls == Some(Tls::Acme)).map(|route| route.host.as_str())
    }

    /// The name of the secret in which the leader keeps the certificate that it has ordered for a route's host.
    pub fn certificate_name(host: &str) -> String {
        format!("{}{host}", Revision::CERTIFICATE_PREFIX)
    }

    /// The name under which `secret set` stores the secret that a reference stands for.
    pub fn secret_name(reference: &SecretRef) -> String {
        reference.locator().name.trim_start_matches('/').to_owned()
    }
}

impl TaskDefinition {
    /// The fleet's release that has brought this definition to a host. The host counts its own releases differently.
    pub fn fleet_release(&self) -> Option<ReleaseNumber> {
        self.containers.first()?.docker_labels.get(RELEASE_LABEL)?.parse().ok().map(ReleaseNumber)
    }
}
