//! The quick start's application. It takes a moment to stop and logs meanwhile, as real ones do.

use std::io;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::Uri;
use tokio::net::TcpListener;

const TICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The port to answer on
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

pub async fn run(Args { port }: Args) -> io::Result<()> {
    let mut stop = pin!(super::stop_signal()?);
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
    let greet = async |uri: Uri| {
        println!("answered {}", uri.path());
        format!("Hello from {}\n", rustix::system::uname().nodename().to_string_lossy())
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(greet)).into_future());
    println!("listening on port {port}");
    for tick in 1_u64.. {
        if tokio::time::timeout(TICK, &mut stop).await.is_ok() {
            break;
        }
        println!("tick {tick}");
    }
    println!("asked to stop; finishing up");
    tokio::time::sleep(TICK).await;
    println!("this is the last line");
    Ok(())
}
