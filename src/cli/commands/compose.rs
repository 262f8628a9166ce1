//! The flags that say how Compose files are read, and the builds that those files ask for.

use std::path::PathBuf;

use crate::adapters::docker::{BuildPolicy, Connection};
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::input::{ComposeOptions, Input};
use crate::spec::{Build, Name};

const HEADING: &str = "Compose files";

#[derive(clap::Args)]
pub struct ComposeFlags {
    /// Also run the services of this profile
    #[arg(long = "profile", value_name = "NAME", help_heading = HEADING)]
    profiles: Vec<String>,
    /// Read variables from this file, and not from .env
    #[arg(long = "env-file", value_name = "FILE", help_heading = HEADING)]
    env_files: Vec<PathBuf>,
    /// Start relative paths from this folder, and not from that of the first file
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    project_directory: Option<PathBuf>,
}

impl ComposeFlags {
    /// Finds what the command line names. If it names nothing, that is the working directory.
    pub fn inputs(&self, paths: &[PathBuf], files: &[PathBuf]) -> Outcome<Vec<Input>> {
        let here = [self.project_directory.clone().unwrap_or_else(|| ".".into())];
        let inputs = Input::all(if paths.is_empty() && files.is_empty() { &here } else { paths }, files);
        let is_used = !self.profiles.is_empty() || !self.env_files.is_empty() || self.project_directory.is_some();
        if is_used && !inputs.iter().any(Input::is_compose) {
            let message = "--profile, --env-file and --project-directory are for Compose files; leave them out";
            return Err(Exit::BadInput.because(message));
        }
        Ok(inputs)
    }

    pub fn options(&self, name: Option<Name>, is_remote: bool) -> ComposeOptions {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        ComposeOptions {
            name,
            default_name: None,
            profiles: self.profiles.clone(),
            env_files: self.env_files.clone(),
            project_directory: self.project_directory.clone(),
            environment: variables.collect(),
            is_remote,
        }
    }
}

#[derive(clap::Args)]
pub struct BuildFlags {
    /// Of the images that a Compose file builds, build only those that the host lacks
    #[arg(long, help_heading = HEADING)]
    pub no_build: bool,
}

impl BuildFlags {
    pub async fn build(&self, builds: &[Build], pulls: bool, is_dry_run: bool) -> Outcome {
        let policy = BuildPolicy::of(self.no_build, pulls);
        for build in builds {
            if is_dry_run {
                output::eprint(format!(
                    "note: a dry run does not build {}, so it shows no change to that",
                    build.image
                ));
            } else if let Err(error) = Connection::from_environment().build(build, policy).await {
                return Err(Exit::Failed.because(error.to_string()));
            }
        }
        Ok(())
    }
}
