//! Finds the image that a container is to have: the one that its release has pinned, or else the one that its name
//! stands for.

use std::sync::Arc;

use super::{Images, PullRequest, platform};
use crate::ports::runtime::{Container, FetchedImage, ImageStore, Result, RuntimeError};
use crate::ports::secrets::Login;
use crate::spec::{ContainerDefinition, Image, PinnedImage, PullPolicy, short_image_id};

impl Images {
    fn policy(&self, definition: &ContainerDefinition) -> PullPolicy {
        definition.pull_policy.unwrap_or(self.config.pull)
    }

    /// The pin that binds the container. With the pull policy `always`, each start takes what the name stands for then.
    fn binding_pin<'a>(&self, container: &'a Container) -> Option<&'a PinnedImage> {
        container.pinned_image().filter(|_| self.policy(container.definition()) != PullPolicy::Always)
    }

    /// Makes sure that the container's image is on the host.
    pub async fn ensure(self: &Arc<Self>, container: &Container) -> Result<FetchedImage> {
        let image = &container.definition().image;
        let request = PullRequest::new(container.definition(), container.resolved.login.clone());
        let mut policy = self.policy(container.definition());
        if let Some(pin) = self.binding_pin(container) {
            self.ensure_pinned(image, pin, policy, request).await?;
            return Ok(FetchedImage { image: Some(pin.clone()), pull_failure: None });
        }
        if container.assignment.pins.pulls_first && policy == PullPolicy::Missing {
            policy = PullPolicy::Always;
        }
        let pull_failure = self.join_or_start_fetch(image, policy, request).await?;
        let image = self.describe(image, &image.tagged(), container.definition().platform()).await?;
        Ok(FetchedImage { image, pull_failure })
    }

    async fn ensure_pinned(
        self: &Arc<Self>,
        image: &Image,
        pin: &PinnedImage,
        policy: PullPolicy,
        request: PullRequest,
    ) -> Result<()> {
        if self.local_reference(image, pin).await?.is_some() {
            return Ok(());
        }
        // A tarball is found by the image's name alone, so the name is tried where there is a tarball or no digest.
        let is_in_tarball = self.tarballs.find(image).await.is_some() && self.id_of(&image.tagged()).await?.is_none();
        let by_name = (is_in_tarball || pin.digest.is_none()).then_some(image);
        let mut why = "its name stands for another image now".to_owned();
        for reference in by_name.into_iter().chain(&pin.digest) {
            match self.join_or_start_fetch(reference, policy, request.clone()).await {
                Ok(_) if self.local_reference(image, pin).await?.is_some() => return Ok(()),
                Ok(_) => {}
                Err(RuntimeError::Refused(error)) => why = error,
                Err(error) => return Err(error),
            }
        }
        Err(RuntimeError::Refused(format!(
            "its release has {}, which has gone from this host ({why}); load that image again, or take what the name \
             stands for now with `longshore restart`, or in a fleet with `apply --fleet`",
            short_image_id(&pin.id)
        )))
    }

    /// Pulls the image that the definition's name stands for in its registry, unless the pull policy is `never`.
    pub async fn refresh(self: &Arc<Self>, definition: &ContainerDefinition, login: Option<Login>) -> Result<()> {
        if self.policy(definition) == PullPolicy::Never {
            // A tarball may have it. If none does, the task's start says so.
            let _ = self.join_or_start_fetch(&definition.image, PullPolicy::Never, PullRequest::default()).await;
            return Ok(());
        }
        match self
            .join_or_start_fetch(&definition.image, PullPolicy::Always, PullRequest::new(definition, login))
            .await?
        {
            Some(failure) => Err(RuntimeError::Refused(failure)),
            None => Ok(()),
        }
    }

    /// Returns the reference from which to create the container.
    pub async fn reference_for(&self, container: &Container) -> Result<String> {
        let image = &container.definition().image;
        match self.binding_pin(container) {
            Some(pin) => self.local_reference(image, pin).await?.ok_or(RuntimeError::NoSuchImage),
            None => self.reference(image),
        }
    }

    /// Returns a reference to the pinned image, if the host has it. The name is preferred while it stands for that
    /// image, because `docker ps` and log agents show the reference. The digest serves where Docker has given the image
    /// another id, as it does when its image store is changed.
    async fn local_reference(&self, image: &Image, pin: &PinnedImage) -> Result<Option<String>> {
        if self.id_of(&image.tagged()).await?.as_deref() == Some(&pin.id) {
            return Ok(Some(image.tagged()));
        }
        for reference in [&*pin.id].into_iter().chain(pin.digest.as_ref().map(Image::as_str)) {
            if self.id_of(reference).await?.is_some() {
                return Ok(Some(reference.to_owned()));
            }
        }
        Ok(None)
    }

    /// Returns the id of the image with this name or id, and its digest in the repository of `image`. Gives `None` for
    /// the built-in image, and for one that is not on the host or is for another platform.
    pub async fn describe(
        &self,
        image: &Image,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Option<PinnedImage>> {
        if image.is_builtin() {
            return Ok(None);
        }
        let found = self.client.image(reference).await?;
        let Some(found) = found.filter(|found| platform::matches(platform, found)) else { return Ok(None) };
        let mut digests = found.repo_digests.into_iter().flatten().filter_map(|digest| digest.parse::<Image>().ok());
        let digest = digests.find(|digest| digest.has_same_repository(image));
        Ok(found.id.map(|id| PinnedImage { id: id.into(), digest }))
    }
}
