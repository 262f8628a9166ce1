//! Where the configuration comes from: flags over the environment, over the file.

use std::path::{Path, PathBuf};

use super::failure::{Exit, Outcome};
use crate::adapters::linux::StateDir;
use crate::input;
use crate::spec::{Config, Problems};

const SYSTEM_DIR: &str = "/etc/longshore";

#[derive(clap::Args)]
pub struct Settings {
    /// The agent's configuration, in TOML [default: /etc/longshore/config.toml, for /var/lib/longshore]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, over the file and the environment
    #[arg(long = "set", value_name = "SECTION.KEY=VALUE")]
    settings: Vec<String>,
}

impl Settings {
    pub fn has_flags(&self) -> bool {
        self.config.is_some() || !self.settings.is_empty()
    }

    /// A second agent, with a state directory of its own, must not take up the host's stacks.
    pub fn read(&self, dir: &StateDir) -> Outcome<Config> {
        let system = |name| Some(Path::new(SYSTEM_DIR).join(name)).filter(|_| dir.is_system());
        let mut config = Config { stacks_dir: system("stacks"), ..Config::default() };
        config.cni.list = system("cni.conflist").filter(|path| path.exists());
        let named = std::env::var_os("LONGSHORE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let file = self.config.clone().or(named).or(system("config.toml").filter(|path| path.exists()));
        let source = file.as_deref().map(input::shown);
        if let Some(file) = file {
            config = input::config(&file, config)?;
        }
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let place = name.strip_prefix("LONGSHORE_").map(str::to_lowercase).unwrap_or_default();
            if let Some((section, key)) = place.split_once('_').filter(|(section, _)| input::SECTIONS.contains(section))
            {
                config = input::setting(&name, section, key, &value, config)?;
            }
        }
        for setting in &self.settings {
            let parts = setting.split_once('=').and_then(|(place, value)| Some((place.trim().split_once('.')?, value)));
            let ((section, key), value) = parts.ok_or_else(|| {
                Exit::BadInput.because(format!("--set {setting}: write SECTION.KEY=VALUE, as in images.pull=never"))
            })?;
            config = input::setting("--set", section, key, value, config)?;
        }
        config.check().map_or(Ok(config), |problem| Err(Problems::from(problem.in_file(source.as_deref())).into()))
    }
}
