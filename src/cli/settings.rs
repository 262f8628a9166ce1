//! Reads the agent's configuration. Flags override the environment, which overrides the file.

use std::path::{Path, PathBuf};

use super::failure::{Exit, Outcome};
use crate::adapters::linux::StateDir;
use crate::input;
use crate::spec::{Config, Problems};

const SYSTEM_DIR: &str = "/etc/longshore";

#[derive(Default, clap::Args)]
pub struct Settings {
    /// The agent's configuration, in TOML [default: /etc/longshore/config.toml, for /var/lib/longshore]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, over the file and the environment
    #[arg(long = "set", value_name = "SECTION.KEY=VALUE")]
    settings: Vec<String>,
}

impl Settings {
    /// Whether `--config` or `--set` was given.
    pub fn has_flags(&self) -> bool {
        self.config.is_some() || !self.settings.is_empty()
    }

    /// Builds and checks the configuration for the agent of this state directory.
    pub fn read(&self, dir: &StateDir) -> Outcome<Config> {
        let mut config = Config { stacks_dir: system_path(dir, "stacks"), ..Config::default() };
        config.cni.list = system_path(dir, "cni.conflist").filter(|path| path.exists());
        let file = self.file(dir);
        if let Some(file) = &file {
            config = input::config(file, config)?;
        }
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let Some(setting) = name.strip_prefix("LONGSHORE_").map(str::to_lowercase) else { continue };
            if let Some((section, key)) = setting.split_once('_')
                && input::SECTIONS.contains(&section)
            {
                config = input::setting(&name, section, key, &value.to_string_lossy(), config)?;
            }
        }
        for setting in &self.settings {
            let Some((section, key, value)) = split_setting(setting) else {
                let message = format!("--set {setting}: write SECTION.KEY=VALUE, as in images.pull=never");
                return Err(Exit::BadInput.because(message));
            };
            config = input::setting("--set", section, key, value, config)?;
        }
        match config.check() {
            None => Ok(config),
            Some(problem) => Err(Problems::from(problem.in_file(file.as_deref().map(input::shown).as_deref())).into()),
        }
    }

    /// The configuration file: that of `--config`, else that of `LONGSHORE_CONFIG`, else the system's if it exists.
    fn file(&self, dir: &StateDir) -> Option<PathBuf> {
        let from_environment = std::env::var_os("LONGSHORE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.config.clone().or(from_environment).or(system_path(dir, "config.toml").filter(|path| path.exists()))
    }
}

/// A path in `/etc/longshore`, for the system's agent only. A second agent must not take over the host's stacks.
fn system_path(dir: &StateDir, name: &str) -> Option<PathBuf> {
    if dir.is_system() { Some(Path::new(SYSTEM_DIR).join(name)) } else { None }
}

/// Splits `SECTION.KEY=VALUE` into its three parts.
fn split_setting(setting: &str) -> Option<(&str, &str, &str)> {
    let (name, value) = setting.split_once('=')?;
    let (section, key) = name.trim().split_once('.')?;
    Some((section, key, value))
}
