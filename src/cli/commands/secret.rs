//! `secret`: sets, lists and removes the secrets of a fleet.

use std::io::Read;

use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::fleet::SecretRequest;

/// More than the agent takes is read, so that it can refuse a value that is too long.
const INPUT_BYTES_MAX: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read a value from standard input, and give it to the hosts whose tasks use it
    Set {
        /// The name by which task definitions refer to it
        name: String,
    },
    /// List the names of the secrets
    #[command(alias = "list")]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret that nothing uses
    #[command(alias = "rm")]
    Remove {
        /// The secret's name
        name: String,
    },
}

pub async fn run(command: Command, client: &Client) -> Outcome {
    match command {
        Command::Ls { json: true } => output::print_json(&client.secrets().await?)?,
        Command::Ls { json: false } => output::print_lines(client.secrets().await?)?,
        Command::Remove { name } => {
            client.set_secret(&SecretRequest { name: name.clone(), value: None }).await?;
            output::print(format!("secret {name} removed"))?;
        }
        Command::Set { name } => {
            let mut value = Vec::new();
            std::io::stdin().take(INPUT_BYTES_MAX).read_to_end(&mut value)?;
            let users =
                client.set_secret(&SecretRequest { name: name.clone(), value: Some(hex::encode(value)) }).await?;
            output::print(format!("secret {name} set"))?;
            if !users.is_empty() {
                output::eprint(format!(
                    "note: the running tasks of {} get it at the next `longshore apply --fleet`",
                    listed(users)
                ));
            }
        }
    }
    Ok(())
}
