//! The images of the simulated Docker, and the registry that they come from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::spec::{Image, PinnedImage};

#[derive(Default)]
pub struct Images {
    /// The ids of the images that are on the host.
    present: BTreeSet<Arc<str>>,
    /// The id that each name stands for on the host.
    tags: BTreeMap<Image, Arc<str>>,
    /// How often each name has been built again. The registry has every build, and the last one under the name.
    builds: BTreeMap<Image, u32>,
}

impl Images {
    pub fn has(&self, id: &str) -> bool {
        self.present.contains(id)
    }

    pub fn find(&self, image: &Image) -> Option<PinnedImage> {
        self.tags.get(image).map(|id| pinned(image, id.clone()))
    }

    /// Pulls the pinned image by its digest, or else the registry's image of this name.
    pub fn pull(&mut self, image: &Image, pin: Option<&PinnedImage>) -> PinnedImage {
        let pulled = pin.cloned().unwrap_or_else(|| {
            let id: Arc<str> = format!("{image}#{}", self.builds.get(image).unwrap_or(&0)).into();
            self.tags.insert(image.clone(), id.clone());
            pinned(image, id)
        });
        self.present.insert(pulled.id.clone());
        pulled
    }

    /// Builds and pushes every image again under its old name, as a CI job on the host would.
    pub fn move_tags(&mut self) {
        for image in self.tags.keys().cloned().collect::<Vec<_>>() {
            *self.builds.entry(image.clone()).or_default() += 1;
            self.pull(&image, None);
        }
    }

    /// Removes the images that have no name, as `docker image prune` does, except for those in use.
    pub fn prune(&mut self, in_use: &BTreeSet<Arc<str>>) {
        self.present.retain(|id| in_use.contains(id) || self.tags.values().any(|tagged| tagged == id));
    }
}

fn pinned(image: &Image, id: Arc<str>) -> PinnedImage {
    PinnedImage { id, digest: Some(image.clone()) }
}
