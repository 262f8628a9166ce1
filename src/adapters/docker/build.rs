//! Builds images with the `docker` command, which knows `.dockerignore`, BuildKit and the user's logins.

use std::io;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Connection;
use crate::spec::{Build, Image};

/// Which images are built.
#[derive(Clone, Copy, PartialEq)]
pub enum BuildPolicy {
    /// Those that the host lacks.
    Missing,
    /// All but those that came from a registry. Docker's cache gives the same image again if nothing has changed.
    Changed,
    /// The same, after the registries have been asked for newer images.
    Pulled,
}

impl BuildPolicy {
    /// The policy that `--no-build` and `--pull` stand for.
    pub fn of(no_build: bool, pulls: bool) -> BuildPolicy {
        match (no_build, pulls) {
            (true, _) => BuildPolicy::Missing,
            (false, true) => BuildPolicy::Pulled,
            (false, false) => BuildPolicy::Changed,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("cannot run `docker build` for image {0}: {1}; install Docker's command, or build the image elsewhere")]
    Command(Image, io::Error),
    #[error("the build of image {0} has failed, and its output says why; nothing was deployed")]
    Failed(Image),
}

impl Connection {
    /// Builds the image unless the policy lets the host's stand. Docker's output goes to standard error.
    pub async fn build(&self, build: &Build, policy: BuildPolicy) -> Result<(), BuildError> {
        let unusable = |error| BuildError::Command(build.image.clone(), error);
        let digests = self.digests_of(&build.image).await;
        if digests.is_some() && policy == BuildPolicy::Missing {
            return Ok(());
        }
        if build.may_be_pulled && digests.as_ref().is_none_or(|digests| !digests.is_empty()) {
            let is_there = digests.is_some() && policy != BuildPolicy::Pulled;
            let mut pull = self.command(&["pull", &build.image.tagged()]);
            if is_there || pull.stderr(Stdio::null()).status().await.map_err(unusable)?.success() {
                return Ok(());
            }
        }

        let mut command = self.command(&["build", "--force-rm", "--tag", &build.image.tagged()]);
        command.args((policy == BuildPolicy::Pulled).then_some("--pull")).args(&build.flags).envs(&build.environment);
        // An attestation has the time of the build, and would make each build another image.
        command.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1").args(["--", &build.context]).stdin(Stdio::piped());
        let mut child = command.spawn().map_err(unusable)?;
        if let (Some(mut input), Some(text)) = (child.stdin.take(), &build.dockerfile) {
            // A build that ends early says why itself.
            let _ = input.write_all(text.as_bytes()).await;
        }
        if child.wait().await.map_err(unusable)?.success() {
            Ok(())
        } else {
            Err(BuildError::Failed(build.image.clone()))
        }
    }

    /// Returns the digests under which registries have the image, or `None` if the host does not have it.
    async fn digests_of(&self, image: &Image) -> Option<Vec<String>> {
        let found = self.image(&image.tagged()).await.ok()??;
        Some(found.repo_digests.unwrap_or_default())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("docker");
        command.args(arguments).env("DOCKER_HOST", self.address()).env_remove("DOCKER_CONTEXT");
        command.stdin(Stdio::null()).stdout(io::stderr()).kill_on_drop(true);
        command
    }
}
