//! A proxy for the examples. It looks the name up for each connection, and so follows a rollout.

use std::io;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};

/// The address of a container that has just gone answers nothing.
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
    super::serve(port, |client| pass_on(client, to.clone())).await
}

async fn pass_on(mut client: TcpStream, to: String) -> io::Result<()> {
    let mut replicas: Vec<_> = lookup_host(&to).await?.collect();
    fastrand::shuffle(&mut replicas);
    for replica in replicas {
        if let Ok(Ok(mut server)) = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(replica)).await {
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    println!("no replica of {to} answers");
    Ok(())
}
