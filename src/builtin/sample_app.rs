//! The quick start's application. It takes a moment to stop and logs meanwhile, as real ones do.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use axum::http::Uri;
use tokio::net::TcpListener;

const TICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The port to answer on
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// A sample database, as HOST:PORT, whose schema it tells of
    #[arg(long)]
    db: Option<String>,
    /// Count its starts in this file
    #[arg(long, value_name = "FILE")]
    count_starts: Option<PathBuf>,
}

pub async fn run(Args { port, db, count_starts }: Args) -> io::Result<()> {
    let mut stop = pin!(super::stop_signal()?);
    if let Some(file) = count_starts {
        let starts = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0_u64) + 1;
        fs::write(&file, format!("{starts}\n"))?;
        println!("this is start {starts}, according to {}", file.display());
    }
    let schema = match db {
        Some(db) => format!(", which found schema {}", super::sample_db::raise(&db, 0).await?),
        None => String::new(),
    };
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
    let greeting = format!("Hello from {}{schema}\n", rustix::system::uname().nodename().to_string_lossy());
    let greet = async move |uri: Uri| {
        println!("answered {}", uri.path());
        greeting
    };
    let (closing, closed) = tokio::sync::oneshot::channel::<()>();
    let server =
        axum::serve(listener, Router::new().fallback(greet)).with_graceful_shutdown(async { drop(closed.await) });
    tokio::spawn(server.into_future());
    println!("listening on port {port}");
    for tick in 1_u64.. {
        if tokio::time::timeout(TICK, &mut stop).await.is_ok() {
            break;
        }
        println!("tick {tick}");
    }
    drop(closing);
    println!("asked to stop; finishing up");
    tokio::time::sleep(TICK).await;
    println!("this is the last line");
    Ok(())
}
