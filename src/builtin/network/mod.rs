//! The network daemon, which is the system daemon `longshore-network`. It owns Longshore's addresses on the host's
//! Docker network, answers names on some of them, and keeps the proxy's listening sockets open.
//!
//! An upgrade leaves this daemon running, because its addresses and sockets would go with it. So it does little.

mod addresses;
mod answers;
mod server;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use self::server::NameServer;
use super::agent_link::AgentLink;
use super::sockets;
use crate::model::ingress::Folder;

/// Docker's resolver in this container, which forwards to the servers that Docker has been configured with.
const UPSTREAM: (Ipv4Addr, u16) = (Ipv4Addr::new(127, 0, 0, 11), 53);

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> io::Result<()> {
    let stop = super::stop_signal()?;
    let folder = Folder(Folder::MOUNT_POINT.into());
    let run = AgentLink::own_run()?;
    let subnet = addresses::claim().await?;
    let link = AgentLink::start(folder.clone(), run);
    let names = NameServer { subnet, port: 53, upstream: SocketAddr::from(UPSTREAM) };
    tokio::select! {
        // The lender comes first, so that its socket exists by the time of the first report.
        biased;
        () = stop => Ok(()),
        outcome = sockets::lend(folder, subnet, link.tables.clone()) => outcome,
        () = names.serve(link) => Ok(()),
    }
}
