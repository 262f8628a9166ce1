//! Watches the host's network interfaces.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt};
use rtnetlink::MulticastGroup;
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
    match select(pin!(watch), connection).await {
        Either::Left((seen, _)) => seen,
        Either::Right(_) => Err(io::Error::other("the netlink socket has closed")),
    }
}
