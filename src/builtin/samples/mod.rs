//! The sample programs that the tutorial and the examples run, so that they need no image from a registry.

pub mod app;
pub mod db;

use std::net::Ipv4Addr;
use std::path::Path;
use std::pin::pin;
use std::str::FromStr;
use std::{fs, io};

use tokio::net::{TcpListener, TcpStream};

use super::stop_signal;

/// Accepts connections until the stop signal, and runs `handle` for each of them in a task of its own.
async fn serve<F>(port: u16, handle: impl Fn(TcpStream) -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut stop = pin!(stop_signal()?);
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
    println!("listening on port {port}");
    loop {
        let (connection, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            () = &mut stop => return Ok(()),
        };
        tokio::spawn(handle(connection));
    }
}

/// Reads the number in a file. A file that is missing or holds no number counts as zero.
fn read_number<T: FromStr + Default>(file: &Path) -> T {
    fs::read_to_string(file).ok().and_then(|text| text.trim().parse().ok()).unwrap_or_default()
}
