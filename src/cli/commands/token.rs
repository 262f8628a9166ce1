//! `token`: manages the tokens with which clients use the network listener.

use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::api_v1::{CreateTokenRequest, TokenSummary};
use crate::spec::Name;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token, which cannot be shown again
    Create {
        /// The name under which the history shows it [default: a random one]
        name: Option<Name>,
        /// Make a token that changes nothing, and sees no value of an environment
        #[arg(long)]
        read_only: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the tokens
    #[command(alias = "list")]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Refuse a token from now on, and end the streams that it has open
    Revoke {
        /// The token's name
        name: Name,
    },
}

pub async fn run(command: Command, client: &Client) -> Outcome {
    match command {
        Command::Create { name, read_only, json } => {
            let created = client.create_token(&CreateTokenRequest { name, read_only }).await?;
            if json {
                return Ok(output::print_json(&created)?);
            }
            let access = if read_only { "is read-only" } else { "grants root on this host" };
            output::eprint(format!(
                "token {} {access}; put it in LONGSHORE_TOKEN, as it is not shown again",
                created.name
            ));
            output::print(created.token)?;
        }
        Command::Ls { json: true } => output::print_json(&client.tokens().await?)?,
        Command::Ls { json: false } => {
            output::print_lines(output::table(
                ["NAME", "ACCESS", "CREATED", "BY"],
                client.tokens().await?.iter().map(row),
            ))?;
        }
        Command::Revoke { name } => output::print(format!("token {} revoked", client.revoke_token(&name).await?.name))?,
    }
    Ok(())
}

fn row(TokenSummary { name, read_only, created_at, created_by }: &TokenSummary) -> [String; 4] {
    [
        name.to_string(),
        if *read_only { "read-only" } else { "full" }.to_owned(),
        humantime::format_rfc3339_seconds(created_at.0).to_string(),
        output::or_empty(created_by.as_ref()),
    ]
}
