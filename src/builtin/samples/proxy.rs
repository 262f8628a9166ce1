//! A sample TCP proxy. It resolves the service's name for each connection, so it finds the new replicas in a rollout.

use std::io;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};

/// A connection to a container that has just been removed hangs, so the proxy soon tries another replica.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The port to answer on
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The service, as NAME:PORT
    #[arg(long)]
    to: String,
}

pub async fn run(Args { port, to }: Args) -> io::Result<()> {
    super::serve(port, |client| forward(client, to.clone())).await
}

async fn forward(mut client: TcpStream, to: String) -> io::Result<()> {
    let mut replicas: Vec<_> = lookup_host(&to).await?.collect();
    fastrand::shuffle(&mut replicas);
    for replica in replicas {
        if let Ok(Ok(mut server)) = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(replica)).await {
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
            return Ok(());
        }
    }
    println!("no replica of {to} answers");
    Ok(())
}
