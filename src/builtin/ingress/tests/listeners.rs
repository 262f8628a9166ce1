//! The sockets that the proxy borrows, binds and deposits.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use tokio::net::TcpStream;

use super::{Host, Http, Raw, eventually};
use crate::builtin::sockets::{Borrower, Endpoint, bind};
use crate::model::ingress::AddressIndex;

async fn until_refused(address: SocketAddr) {
    eventually("the port is closed", async || TcpStream::connect(address).await.err()).await;
}

#[tokio::test]
async fn a_port_that_is_taken_is_reported_and_tried_again() {
    let (mut host, _app) = Host::serving().await;
    let listen = host.address(18_082);
    let taken = TcpListener::bind(listen).unwrap();
    host.web().listen = Some(listen);
    host.add_service("far").address = AddressIndex(500);
    host.publish().await;
    let errors = host.report(|_| true).await.listen_errors;
    assert!(errors[&listen.to_string()].contains("in use"), "{errors:?}");
    assert!(errors["far:18080"].contains("has no address left"), "{errors:?}");

    drop(taken);
    host.report(|report| report.listen_errors.len() == 1).await;
    assert_eq!(Http::once(listen, "GET /").await.text, "a");
}

#[tokio::test]
async fn sockets_close_when_the_table_no_longer_has_them() {
    let (mut host, _app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", false)).await;
    host.table.http = None;
    host.publish().await;
    until_refused(host.http()).await;

    host.stop_proxy("first").await.await;
    host.table.backends.clear();
    host.publish().await;
    until_refused(host.service()).await;
}

#[tokio::test]
async fn a_host_port_moves_between_overlapping_addresses() {
    let (mut host, _app) = Host::serving().await;
    host.start_proxy("second").await;
    // An IPv4 address overlaps its mapped form, as it does the wildcard, which would listen beyond the loopback.
    let plain = host.address(18_082);
    let SocketAddr::V4(address) = plain else { unreachable!() };
    let mapped = SocketAddr::from((address.ip().to_ipv6_mapped(), address.port()));
    let other = if bind(mapped).is_ok() { mapped } else { host.address(18_083) };
    for listen in [plain, other, plain] {
        host.web().listen = Some(listen);
        host.publish().await;
        for proxy in ["first", "second"] {
            host.report_of(proxy, |report| report.listen_errors.is_empty()).await;
        }
        assert_eq!(Http::once(listen, "GET /").await.text, "a");
    }
}

#[test]
fn the_ipv6_wildcard_takes_ipv4_too() {
    let listener = TcpListener::from(bind((Ipv6Addr::UNSPECIFIED, 0).into()).unwrap());
    std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port())).unwrap();
}

#[tokio::test]
async fn connections_wait_while_there_is_no_proxy() {
    let (mut host, _app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", false)).await;
    host.stop_proxy("first").await.await;
    let request = "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n";
    let queued = [Raw::sending(host.service(), request).await, Raw::sending(host.http(), request).await];
    host.start_proxy("second").await;
    for mut raw in queued {
        raw.expect("\r\n\r\na").await;
    }
}

#[tokio::test]
async fn host_ports_outlast_the_network_daemon_and_are_deposited_with_the_next() {
    let (mut host, _app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", false)).await;
    host.kill_lender().await;
    host.publish().await;
    let report = host.report(|report| !report.listen_errors.is_empty()).await;
    assert_eq!(
        Vec::from_iter(report.listen_errors),
        [("web:18080".into(), "the network daemon is not running".into())]
    );
    assert_eq!(Http::once(host.http(), "GET shop.test/").await.text, "a");

    host.start_lender();
    host.report(|report| report.listen_errors.is_empty()).await;
    assert_eq!(Http::once(host.service(), "GET /").await.text, "a");
    host.stop_proxy("first").await.await;
    TcpStream::connect(host.http()).await.unwrap();
}

#[tokio::test]
async fn a_socket_that_is_ahead_of_the_lenders_table_stays_open_for_as_long_as_its_proxy_is_connected() {
    let (mut host, _app) = Host::serving().await;
    let (early, endpoint) = (host.address(18_082), Endpoint::Host(host.address(18_082)));
    let borrower = Borrower::connect(&host.folder).unwrap();
    assert!(borrower.borrow(endpoint).await.unwrap().is_err());
    borrower.deposit(endpoint, std::os::fd::AsFd::as_fd(&bind(early).unwrap())).await.unwrap();
    host.table.backends.clear();
    host.publish().await;
    until_refused(host.service()).await;
    TcpStream::connect(early).await.unwrap();
    drop(borrower);
    until_refused(early).await;
}
