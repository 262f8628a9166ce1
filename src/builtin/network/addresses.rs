//! Makes the top quarter of the container's subnet its own, with one `local` route.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::{Handle, LinkUnspec, RouteMessageBuilder};

use crate::model::ingress::AddressIndex;

/// Every run has this hardware address, so that the ARP caches of other containers stay right when one is replaced.
const MAC: [u8; 6] = [0x02, 0x4c, 0x53, 0x00, 0x00, 0x01];
/// The number of the kernel's table of local addresses.
const LOCAL_TABLE: u32 = 255;

/// Claims the addresses, and returns the subnet.
pub async fn claim() -> io::Result<Ipv4Net> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let connection = tokio::spawn(connection);
    let claimed = claim_through(&handle).await;
    connection.abort();
    match claimed {
        Ok(Some(subnet)) => Ok(subnet),
        Ok(None) => Err(io::Error::other("the container has no IPv4 subnet with room for more addresses")),
        Err(error) => Err(io::Error::other(format!(
            "cannot claim addresses on the host's network ({error}); allow the container NET_ADMIN, or set \
             capabilities.ingress = \"off\""
        ))),
    }
}

async fn claim_through(handle: &Handle) -> Result<Option<Ipv4Net>, rtnetlink::Error> {
    let messages: Vec<_> = handle.address().get().execute().try_collect().await?;
    let Some((interface, subnet)) = messages.iter().find_map(subnet_of) else { return Ok(None) };
    let Some(range) = AddressIndex::range(subnet) else { return Ok(None) };
    handle.link().set(LinkUnspec::new_with_index(interface).address(MAC.into()).build()).execute().await?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new()
        .destination_prefix(range.network(), range.prefix_len())
        .output_interface(interface)
        .table_id(LOCAL_TABLE)
        .scope(RouteScope::Host)
        .kind(RouteType::Local)
        .build();
    handle.route().add(route).replace().execute().await?;
    Ok(Some(subnet))
}

/// The interface and the subnet of an IPv4 address, unless that is on the loopback interface.
fn subnet_of(message: &AddressMessage) -> Option<(u32, Ipv4Net)> {
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Local(IpAddr::V4(address)) if !address.is_loopback() => {
            Some((message.header.index, Ipv4Net::new(*address, message.header.prefix_len).ok()?.trunc()))
        }
        _ => None,
    })
}
