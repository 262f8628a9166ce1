//! Reads the host's network interfaces, and reads and adds their addresses, through netlink.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use rtnetlink::MulticastGroup;
use rtnetlink::packet_route::address::{AddressAttribute, AddressScope};
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};

use crate::spec::Mac;

/// The interfaces are listed this often even without an event, because the kernel drops events when its queue is full.
const RESCAN_INTERVAL: Duration = Duration::from_secs(5);

/// Waits until the host has an interface with this MAC address. An event only prompts a new listing of the interfaces.
pub async fn wait_for_interface(mac: Mac) -> io::Result<()> {
    let (connection, handle, mut events) = rtnetlink::new_multicast_connection(&[MulticastGroup::Link])?;
    let has_mac =
        |link: LinkMessage| std::future::ready(link.attributes.contains(&LinkAttribute::Address(mac.0.into())));
    let wait = async {
        while !handle.link().get().execute().try_any(has_mac).await.map_err(io::Error::other)? {
            let _ = tokio::time::timeout(RESCAN_INTERVAL, events.next()).await;
        }
        Ok(())
    };
    with_connection(connection, wait).await
}

/// Returns this host's address in a subnet, if it has one.
pub async fn own_address_in(subnet: Ipv4Addr, prefix: u32) -> io::Result<Option<Ipv4Addr>> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let list = handle.address().get().execute().try_collect::<Vec<_>>().map_err(io::Error::other);
    let messages = with_connection(connection, list).await?;
    for attribute in messages.into_iter().flat_map(|message| message.attributes) {
        if let AddressAttribute::Local(IpAddr::V4(address)) = attribute
            && (address.to_bits() ^ subnet.to_bits()).leading_zeros() >= prefix
        {
            return Ok(Some(address));
        }
    }
    Ok(None)
}

/// Gives the host's loopback interface this address, unless it has it already.
pub async fn add_loopback_address(address: Ipv4Addr) -> io::Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    if own_address_in(address, 32).await?.is_some() {
        return Ok(());
    }
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let mut request = handle.address().add(LOOPBACK_INDEX, address.into(), 32).replace();
    // With a wider scope, the kernel could choose the address as the source of the host's own connections.
    request.message_mut().header.scope = AddressScope::Host;
    with_connection(connection, request.execute().map_err(io::Error::other)).await
}

/// Runs `work` while it polls `connection`, without which no request on the netlink socket makes progress.
async fn with_connection<T>(
    connection: impl Future + Unpin,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match select(pin!(work), connection).await {
        Either::Left((result, _)) => result,
        Either::Right(_) => Err(io::Error::other("the netlink socket has closed")),
    }
}
