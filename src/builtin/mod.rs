//! The programs inside the built-in image, whose entry point is `longshore builtin`.

mod csi_local;
mod endpoint;
mod forward;
mod log_sink;
mod pause;
mod sample_app;

use std::io;

use clap::Subcommand;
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
            Program::Probe { address } => address.probe().await,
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
