//! A sample TCP proxy. It resolves the service's name for each connection, so it finds the new replicas in a rollout.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};

/// A connection to a container that has just been removed hangs, so the proxy soon tries another replica.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

/// A longer request is not kept, and so is not sent to a second replica.
const REQUEST_BYTES_MAX: usize = 64 << 10;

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
    let mut request = Vec::new();
    for replica in replicas {
        if let Ok(Ok(mut server)) = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(replica)).await
            && takes_the_request(&mut client, &mut server, &mut request).await?
        {
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
            return Ok(());
        }
    }
    println!("no replica of {to} answers");
    Ok(())
}

/// Passes the request on until the server begins to answer. A replica that is told to stop just then closes the
/// connection instead, so what the client has sent is kept in `request` for the next one.
async fn takes_the_request(client: &mut TcpStream, server: &mut TcpStream, request: &mut Vec<u8>) -> io::Result<bool> {
    let (mut sent, mut answer, mut has_more) = (0, [0], true);
    while server.write_all(&request[sent..]).await.is_ok() {
        sent = request.len();
        if !has_more || sent > REQUEST_BYTES_MAX {
            return Ok(true);
        }
        tokio::select! {
            count = server.peek(&mut answer) => return Ok(count.is_ok_and(|count| count > 0)),
            count = client.read_buf(request) => has_more = count? > 0,
        }
    }
    Ok(false)
}
