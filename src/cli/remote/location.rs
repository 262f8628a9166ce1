//! The flags that say which agent a command is for.

use std::env;
use std::path::PathBuf;

use crate::adapters::linux::StateDir;
use crate::cli::failure::{Exit, Outcome};
use crate::client::{Client, Endpoint};

const HOST_VARIABLE: &str = "LONGSHORE_HOST";
const STATE_DIR_VARIABLE: &str = "LONGSHORE_STATE_DIR";

#[derive(Default, clap::Args)]
pub struct Location {
    /// The agent's machine, as ssh://USER@HOST, or as https://HOST:PORT with a token in LONGSHORE_TOKEN
    #[arg(long = "host", global = true, value_name = "URL", display_order = 100)]
    #[arg(env = HOST_VARIABLE, hide_env_values = true)]
    address: Option<String>,
    /// The agent's state directory [default: /var/lib/longshore for root, else ~/.local/state/longshore]
    #[arg(long, global = true, env = STATE_DIR_VARIABLE, value_name = "DIR", display_order = 101)]
    state_dir: Option<PathBuf>,
}

impl Location {
    pub fn state_dir(&self) -> StateDir {
        StateDir::new(self.state_dir.clone())
    }

    /// An empty address stands for this machine, so that `--host ''` overrides the variable.
    fn address(&self) -> Option<&str> {
        self.address.as_deref().filter(|address| !address.is_empty())
    }

    /// Names the flag or the variable that the address is from.
    fn source(&self) -> &'static str {
        if env::var(HOST_VARIABLE).ok() == self.address { HOST_VARIABLE } else { "--host" }
    }

    pub fn client(&self) -> Outcome<Client> {
        let Some(address) = self.address() else { return Ok(Client::new(self.state_dir().path())) };
        let token = env::var("LONGSHORE_TOKEN").ok();
        let refuse = |why: &str| Exit::BadInput.because(format!("{}: {why}", self.source()));
        let endpoint =
            Endpoint::remote(address, self.state_dir.as_deref(), token.as_deref()).map_err(|why| refuse(&why))?;
        let has_flag = self.state_dir.is_some() && self.state_dir != env::var_os(STATE_DIR_VARIABLE).map(PathBuf::from);
        if has_flag && matches!(endpoint, Endpoint::Listener(_)) {
            return Err(refuse("a listener belongs to one agent; leave out --state-dir"));
        }
        Ok(Client::at(endpoint))
    }

    /// The state directory for a command that does its work itself. It must not act here when another host is meant.
    pub fn on_this_machine(&self, command: &str) -> Outcome<StateDir> {
        if self.address().is_some() {
            let source = self.source();
            let message =
                format!("`longshore {command}` works only on the host itself; run it there, or do without {source}");
            return Err(Exit::BadInput.because(message));
        }
        Ok(self.state_dir())
    }
}
