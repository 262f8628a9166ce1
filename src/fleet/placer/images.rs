//! Decides which image each name stands for, so that a release is the same on every host and from every manager.

use std::collections::BTreeMap;

use super::Placer;
use super::records::ImageRecord;
use crate::base::text::listed;
use crate::model::fleet::{Builds, FleetImage, FoundImage};
use crate::spec::{Image, Problem, short_image_id};

/// The records of the images that an apply has found, and what its user is to be told.
#[derive(Default)]
pub struct Pinned {
    pub records: BTreeMap<Image, ImageRecord>,
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
}

impl Placer {
    pub(super) fn pin_images(&self, found: BTreeMap<Image, FoundImage>) -> Pinned {
        let mut all = Pinned::default();
        for (name, found) in found {
            let old = self.stored.images.get(&name);
            let mut seen = old.map(|old| old.seen.clone()).unwrap_or_default();
            let pinned = match (found, old.map(|old| &old.pinned)) {
                (FoundImage::Built(builds), Some(FleetImage::Built(before))) => {
                    let has_moved = builds.iter().any(|(host, id)| before.get(host).is_some_and(|old| old != id));
                    all.problems.extend(self.check_builds(&name, before, &builds));
                    FleetImage::Built(if has_moved { builds } else { before.clone() })
                }
                (FoundImage::Built(builds), _) => FleetImage::Built(builds),
                (FoundImage::Pulled { image, host, is_fresh }, before) => {
                    // Another manager may have pulled a newer image since this one got its copy.
                    let is_news = match seen.insert(host, image.id.clone()) {
                        Some(last) => last != image.id,
                        None => !self.has_had(&name, &image.id),
                    };
                    match before {
                        Some(same @ FleetImage::Pulled(old)) if old.id == image.id || old.digest == image.digest => {
                            same.clone()
                        }
                        Some(newer) if !is_fresh && !is_news => {
                            all.notes.push(format!(
                                "note: this host has {name} as {}, and the fleet keeps the image that it got later",
                                short_image_id(&image.id)
                            ));
                            newer.clone()
                        }
                        _ => FleetImage::Pulled(image),
                    }
                }
            };
            all.records.insert(name, ImageRecord { pinned, seen });
        }
        all
    }

    /// Whether a kept revision has this image under this name.
    fn has_had(&self, name: &Image, id: &str) -> bool {
        let mut images = self.stored.revisions.values().filter_map(|revision| revision.images.get(name));
        images.any(|image| matches!(image, FleetImage::Pulled(pinned) if *pinned.id == *id))
    }

    /// Objects if the name has moved on some hosts and not on others, which would then run the old image.
    fn check_builds(&self, name: &Image, before: &Builds, now: &Builds) -> Option<Problem> {
        let known = now.iter().filter_map(|(host, id)| Some((host, id, before.get(host)? != id)));
        let (moved, unmoved): (Vec<_>, Vec<_>) = known.partition(|(.., has_moved)| *has_moved);
        let (first, ..) = moved.first()?;
        let behind = unmoved.iter().filter(|(_, id, _)| moved.iter().all(|(_, new, _)| new != id));
        let behind: Vec<_> = behind.map(|(host, ..)| self.name_of(host)).collect();
        let message = format!(
            "image {name} has changed on host {}, and not on {}; no registry has it, so load or build it there too",
            self.name_of(first),
            listed(&behind)
        );
        (!behind.is_empty()).then(|| Problem::new("", message))
    }
}
