//! Watches the host's network interfaces.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use rtnetlink::MulticastGroup;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};

use crate::spec::Mac;

/// The kernel drops events when their queue is full.
const RESCAN: Duration = Duration::from_secs(5);

/// An event is only a hint to look again.
pub async fn appearance(mac: Mac) -> io::Result<()> {
    let (connection, kernel, mut events) = rtnetlink::new_multicast_connection(&[MulticastGroup::Link])?;
    let has_it =
        |link: LinkMessage| std::future::ready(link.attributes.contains(&LinkAttribute::Address(mac.0.into())));
    let watch = async {
        while !kernel.link().get().execute().try_any(has_it).await.map_err(io::Error::other)? {
            let _ = tokio::time::timeout(RESCAN, events.next()).await;
        }
        Ok(())
    };
    beside(connection, watch).await
}

/// The address that this host has in a subnet.
pub async fn own_address_in(subnet: Ipv4Addr, prefix: u32) -> io::Result<Option<Ipv4Addr>> {
    let (connection, kernel, _) = rtnetlink::new_connection()?;
    let all = kernel.address().get().execute().try_collect::<Vec<_>>().map_err(io::Error::other);
    let is_inside = |own: &Ipv4Addr| (own.to_bits() ^ subnet.to_bits()).leading_zeros() >= prefix;
    let attributes = beside(connection, all).await?.into_iter().flat_map(|address| address.attributes);
    let mut own =
        attributes.filter_map(|it| if let AddressAttribute::Local(IpAddr::V4(own)) = it { Some(own) } else { None });
    Ok(own.find(is_inside))
}

async fn beside<T>(connection: impl Future + Unpin, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    match select(pin!(work), connection).await {
        Either::Left((done, _)) => done,
        Either::Right(_) => Err(io::Error::other("the netlink socket has closed")),
    }
}
