//! The system daemon `longshore-network`.

use std::io;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
