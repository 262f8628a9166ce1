//! `fleet`: makes a fleet, joins or leaves one, and backs up and recovers its state.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::host::parse_label;
use crate::agent::fleet::etcd_on_path;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::fleet::{HostPort, InitRequest, JoinRequest, LeaveRequest, RecoverRequest, TokenRequest};
use crate::spec::{Image, Name};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make this host the first manager of a new fleet
    Init {
        #[command(flatten)]
        host: HostFlags,
        #[command(flatten)]
        etcd: EtcdFlags,
    },
    /// Print a token with which one host can join within 15 minutes
    Token {
        /// The host is to be a manager
        #[arg(long)]
        manager: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make this host a part of a fleet
    Join {
        /// What `fleet token` has printed
        token: String,
        #[command(flatten)]
        host: HostFlags,
    },
    /// Take the last host out of its fleet; other hosts leave by `host remove`
    Leave {
        /// Leave in any case, and stop the fleet's tasks here without telling the fleet
        #[arg(long)]
        force: bool,
    },
    /// Write the fleet's state and its keys to a new file
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
    },
    /// Bring back the releases and the secrets of a backup; this stops no task
    Restore {
        /// What `fleet backup` has written
        file: PathBuf,
    },
    /// Begin a new etcd on this manager, after the old one has lost its quorum for good
    Recover,
    /// Make this host the manager of a fleet that has lost all its managers, from a backup
    Takeover {
        /// What `fleet backup` has written
        file: PathBuf,
        #[command(flatten)]
        host: HostFlags,
    },
    /// Rebuild a frozen fleet's state from what its hosts run
    Adopt,
}

#[derive(clap::Args)]
pub struct HostFlags {
    /// This host's address, at which the others reach it [default port: 9480]
    #[arg(long, value_name = "ADDRESS[:PORT]", value_parser = parse_address)]
    advertise: SocketAddr,
    /// Its name in the fleet [default: its host name]
    #[arg(long)]
    name: Option<Name>,
    /// Give it a label, such as zone=a
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// On a manager, run etcd from this image [default: the etcd on the PATH]
    #[arg(long, value_name = "IMAGE")]
    etcd_image: Option<Image>,
}

#[derive(clap::Args)]
pub struct EtcdFlags {
    /// Use the etcd at these URLs, and run none
    #[arg(long, value_name = "URLS", value_delimiter = ',', conflicts_with = "etcd_image")]
    etcd: Vec<String>,
    /// The certificate of that etcd's authority
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_cert"])]
    etcd_ca: Option<PathBuf>,
    /// A client's certificate for that etcd
    #[arg(long, value_name = "FILE", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_ca")]
    etcd_key: Option<PathBuf>,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let alone = text.parse().map(|ip: IpAddr| SocketAddr::new(ip, HostPort::DEFAULT_BASE));
    alone.or(text.parse()).map_err(|_| "write an IP address, as in 10.0.0.5 or 10.0.0.5:9480")
}

fn unusable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Exit::BadInput.because(format!("{}: {error}", path.display()))
}

fn unreadable(path: &Path, error: &std::io::Error) -> Failure {
    unusable(path, format!("cannot read it: {error}; check the path"))
}

fn read_backup(file: &Path) -> Outcome<BTreeMap<String, Value>> {
    let json = fs::read(file).map_err(|error| unreadable(file, &error))?;
    serde_json::from_slice(&json)
        .map_err(|_| unusable(file, "this is no backup; give a file that `longshore fleet backup` has written"))
}

impl HostFlags {
    fn into_request(self, client: &Client) -> InitRequest {
        InitRequest {
            advertise: self.advertise,
            name: self.name,
            labels: self.labels.into_iter().collect(),
            etcd_program: if client.is_remote() { None } else { etcd_on_path() },
            etcd_image: self.etcd_image,
            etcd_urls: Vec::new(),
            etcd_identity: None,
        }
    }
}

pub async fn run(command: Command, client: &Client) -> Outcome {
    let done = match command {
        Command::Init { host, etcd: EtcdFlags { etcd, etcd_ca, etcd_cert, etcd_key } } => {
            let mut etcd_identity: Option<String> = None;
            for path in [etcd_key, etcd_cert, etcd_ca].iter().flatten() {
                let pem = fs::read_to_string(path).map_err(|error| unreadable(path, &error))?;
                etcd_identity.get_or_insert_default().extend([pem.as_str(), "\n"]);
            }
            let host =
                client.init_fleet(&InitRequest { etcd_urls: etcd, etcd_identity, ..host.into_request(client) }).await?;
            format!("host {} is the first manager of a new fleet; `longshore fleet token` lets another join", host.name)
        }
        Command::Token { manager, json } => {
            let token = client.token(&TokenRequest { manager }).await?;
            if json {
                return Ok(output::print_json(&json!({"token": token}))?);
            }
            token
        }
        Command::Join { token, host } => {
            format!(
                "host {} has joined the fleet",
                client.join_fleet(&JoinRequest { token, host: host.into_request(client) }).await?.name
            )
        }
        Command::Leave { force } => {
            client.leave_fleet(&LeaveRequest { force }).await?;
            "this host is in no fleet now".to_owned()
        }
        Command::Backup { file } => {
            let backup = client.backup().await?;
            // It has the fleet's keys.
            let written =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&file).and_then(|mut file| {
                    writeln!(file, "{backup}")?;
                    file.sync_all()
                });
            written.map_err(|error| unusable(&file, error))?;
            format!("the fleet's state and its keys are in {}; keep that file as you would a password", file.display())
        }
        Command::Restore { file } => {
            let [releases, secrets] = client.restore(&read_backup(&file)?).await?;
            format!("restored {} and {}", output::counted(releases, "release"), output::counted(secrets, "secret"))
        }
        Command::Recover => {
            client.recover_fleet(None).await?;
            "this host leads the fleet on a new etcd; run `longshore fleet adopt` next".to_owned()
        }
        Command::Takeover { file, host } => {
            client
                .recover_fleet(Some(RecoverRequest { backup: read_backup(&file)?, host: host.into_request(client) }))
                .await?;
            "this host leads the fleet; run `longshore fleet adopt` next".to_owned()
        }
        Command::Adopt => format!("the fleet goes on with what these hosts run: {}", listed(client.adopt().await?)),
    };
    Ok(output::print(done)?)
}
