//! The programs inside the built-in image, whose entry point is `longshore builtin`.

mod csi_local;
mod endpoint;
mod forward;
mod log_sink;
mod pause;
mod sample_app;
mod sample_db;
mod sample_proxy;

use std::io;
use std::net::Ipv4Addr;
use std::pin::pin;

use clap::Subcommand;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use self::endpoint::Endpoint;

#[derive(Subcommand)]
pub enum Program {
    /// A CSI driver whose volumes are folders
    CsiLocal(csi_local::Args),
    /// Collect from Docker's fluentd log driver, and append to files
    LogSink(log_sink::Args),
    /// Hold the namespaces of a task until it is stopped
    Pause,
    /// Answer HTTP requests, and print a numbered line every second
    SampleApp(sample_app::Args),
    /// Keep a schema's version in a file, for the example of a whole application
    SampleDb(sample_db::Args),
    /// Raise the version in such a database
    SampleMigration(sample_db::Migration),
    /// Pass each connection on to one of a service's replicas
    SampleProxy(sample_proxy::Args),
    /// Exit with 0 if an address accepts a connection, as a health check
    Probe {
        /// unix:///PATH or tcp://IP:PORT
        address: Endpoint,
    },
}

impl Program {
    pub async fn run(self) -> io::Result<()> {
        match self {
            Program::CsiLocal(args) => csi_local::run(args).await,
            Program::LogSink(args) => log_sink::run(args).await,
            Program::Pause => pause::run().await,
            Program::SampleApp(args) => sample_app::run(args).await,
            Program::SampleDb(args) => sample_db::run(args).await,
            Program::SampleMigration(args) => sample_db::migrate(args).await,
            Program::SampleProxy(args) => sample_proxy::run(args).await,
            Program::Probe { address } => address.probe().await,
        }
    }
}

/// Hands each connection to a task of its own, until the stop signal.
async fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    port: u16,
    handle: impl Fn(TcpStream) -> F,
) -> io::Result<()> {
    let (mut stop, listener) = (pin!(stop_signal()?), TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?);
    println!("listening on port {port}");
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(tokio::spawn(handle(accepted?.0))),
            () = &mut stop => return Ok(()),
        }
    }
}

/// A container's first process gets no signal that it does not handle, so this listens from the moment it is called.
fn stop_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
