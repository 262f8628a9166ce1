//! The proxy, which is the system daemon `longshore-ingress`.

use std::io;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
