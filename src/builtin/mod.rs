//! The programs inside the built-in image, whose entry point is `longshore builtin`.

mod agent_link;
mod csi_local;
mod endpoint;
mod ingress;
pub mod log_sink;
mod network;
mod pause;
mod samples;
mod sockets;

use std::io;

use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use self::endpoint::Endpoint;

#[derive(Subcommand)]
pub enum Program {
    /// A CSI driver whose volumes are folders
    CsiLocal(csi_local::Args),
    /// The proxy behind services' ports and routes, which only the agent starts
    Ingress(ingress::Args),
    /// Collect from Docker's fluentd log driver, and append to files
    LogSink(log_sink::Args),
    /// The name server that also holds the proxy's sockets, which only the agent starts
    Network(network::Args),
    /// Hold the namespaces of a task until it is stopped
    Pause,
    /// Answer HTTP requests, and print a numbered line every second
    SampleApp(samples::app::Args),
    /// Keep a schema's version in a file, for the example of a whole application
    SampleDb(samples::db::Args),
    /// Raise the version in such a database
    SampleMigration(samples::db::Migration),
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
            Program::Ingress(args) => ingress::run(args).await,
            Program::LogSink(args) => log_sink::run(args).await,
            Program::Network(args) => network::run(args).await,
            Program::Pause => pause::run().await,
            Program::SampleApp(args) => samples::app::run(args).await,
            Program::SampleDb(args) => samples::db::run(args).await,
            Program::SampleMigration(args) => samples::db::migrate(args).await,
            Program::Probe { address } => address.probe().await,
        }
    }
}

/// Returns a future that completes at SIGTERM or SIGINT. The handlers are installed at once and not at the first poll,
/// because the kernel discards a signal that a container's first process does not handle.
fn stop_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
