//! A sample web application. Like a real application, it takes a moment to stop, and logs while it does.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use axum::http::Uri;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::base::os;
use crate::builtin::stop_signal;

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
    let mut stop = pin!(stop_signal()?);
    if let Some(file) = count_starts {
        let starts = super::read_number::<u64>(&file) + 1;
        fs::write(&file, format!("{starts}\n"))?;
        println!("this is start {starts}, according to {}", file.display());
    }
    let schema = match db {
        Some(db) => format!(", which found schema {}", super::db::raise_version(&db, 0).await?),
        None => String::new(),
    };
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
    let greeting = format!("Hello from {}{schema}\n", os::hostname());
    let greet = async move |uri: Uri| {
        println!("answered {}", uri.path());
        greeting
    };
    let shutdown = CancellationToken::new();
    let server =
        axum::serve(listener, Router::new().fallback(greet)).with_graceful_shutdown(shutdown.clone().cancelled_owned());
    tokio::spawn(server.into_future());
    println!("listening on port {port}");
    for tick in 1_u64.. {
        if tokio::time::timeout(TICK, &mut stop).await.is_ok() {
            break;
        }
        println!("tick {tick}");
    }
    shutdown.cancel();
    println!("asked to stop; finishing up");
    tokio::time::sleep(TICK).await;
    println!("this is the last line");
    Ok(())
}
