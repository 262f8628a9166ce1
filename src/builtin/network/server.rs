//! The name server: listens on the address of each view, over UDP and TCP, and forwards what is not in the table.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use hickory_proto::op::{Message, MessageType, ResponseCode};
use ipnet::Ipv4Net;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::answers::{Answered, Zone, response_to};
use crate::builtin::agent_link::AgentLink;
use crate::model::ingress::{AddressIndex, Table};

/// How long the upstream server may take. Docker gives each of its own servers four seconds.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(10);
/// How many forwarded queries and TCP connections there may be at a time.
const CONCURRENT_MAX: usize = 512;
const TCP_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const DATAGRAM_SIZE_MAX: usize = 4_096;

#[derive(Clone, Copy)]
pub struct NameServer {
    pub subnet: Ipv4Net,
    pub port: u16,
    pub upstream: SocketAddr,
}

struct Shared {
    server: NameServer,
    /// One lock covers both, so that a report counts every answer that an earlier table has given.
    names: Mutex<(Arc<Table>, Answered)>,
    slots: Arc<Semaphore>,
}

impl NameServer {
    /// Follows the tables, and reports on each.
    pub async fn serve(self, mut link: AgentLink) {
        let shared =
            Arc::new(Shared { server: self, names: Mutex::default(), slots: Arc::new(Semaphore::new(CONCURRENT_MAX)) });
        // Dropping a view's tasks closes its sockets.
        let mut views: BTreeMap<AddressIndex, JoinSet<()>> = BTreeMap::new();
        loop {
            let received = link.tables.borrow_and_update().clone();
            let (cached, mut wake_at) = {
                let (table, answered) = &mut *shared.names();
                *table = received.table.clone();
                answered.still_cached(table, Instant::now())
            };
            views.retain(|address, _| received.table.views.iter().any(|view| view.address == *address));
            for view in &received.table.views {
                let Entry::Vacant(place) = views.entry(view.address) else { continue };
                let Some(address) = view.address.in_subnet(self.subnet) else { continue };
                match listen(&shared, view.address, (address, self.port).into()).await {
                    Ok(tasks) => drop(place.insert(tasks)),
                    Err(error) => {
                        eprintln!("cannot answer names on {address}: {error}");
                        wake_at = Some(Instant::now() + RETRY_DELAY);
                    }
                }
            }
            link.report(&received, |report| {
                report.subnet = Some(self.subnet);
                report.cached = cached;
            });
            tokio::select! {
                _ = link.tables.changed() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }
}

impl Shared {
    fn names(&self) -> MutexGuard<'_, (Arc<Table>, Answered)> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, view: AddressIndex, request: &Message, size_max: u16) -> Option<Vec<u8>> {
        let (table, answered) = &mut *self.names();
        Zone { table, view, subnet: self.server.subnet }.answer(request, size_max.into(), answered)
    }
}

async fn listen(shared: &Arc<Shared>, view: AddressIndex, address: SocketAddr) -> io::Result<JoinSet<()>> {
    let (udp, tcp) = (UdpSocket::bind(address).await?, TcpListener::bind(address).await?);
    let mut tasks = JoinSet::new();
    tasks.spawn(serve_udp(shared.clone(), view, Arc::new(udp)));
    tasks.spawn(serve_tcp(shared.clone(), view, tcp));
    Ok(tasks)
}

fn parse_query(bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|message| message.metadata.message_type == MessageType::Query)
}

fn failure(request: &Message) -> Vec<u8> {
    response_to(request, ResponseCode::ServFail).to_vec().unwrap_or_default()
}

async fn serve_udp(shared: Arc<Shared>, view: AddressIndex, socket: Arc<UdpSocket>) {
    let mut buffer = vec![0; DATAGRAM_SIZE_MAX];
    loop {
        let Ok((size, client)) = socket.recv_from(&mut buffer).await else { continue };
        let Some(request) = parse_query(&buffer[..size]) else { continue };
        let response =
            match (shared.answer(view, &request, request.max_payload()), shared.slots.clone().try_acquire_owned()) {
                (Some(response), _) => response,
                (None, Err(_)) => failure(&request),
                (None, Ok(slot)) => {
                    let (socket, query, upstream) = (socket.clone(), buffer[..size].to_vec(), shared.server.upstream);
                    tokio::spawn(async move {
                        let forwarded = timeout(FORWARD_TIMEOUT, forward_udp(upstream, &query)).await;
                        let response = forwarded.ok().and_then(Result::ok).unwrap_or_else(|| failure(&request));
                        let _ = socket.send_to(&response, client).await;
                        drop(slot);
                    });
                    continue;
                }
            };
        let _ = socket.send_to(&response, client).await;
    }
}

async fn forward_udp(upstream: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect(upstream).await?;
    socket.send(query).await?;
    let mut response = Vec::with_capacity(DATAGRAM_SIZE_MAX);
    socket.recv_buf(&mut response).await?;
    Ok(response)
}

async fn serve_tcp(shared: Arc<Shared>, view: AddressIndex, listener: TcpListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        let Ok(slot) = shared.slots.clone().try_acquire_owned() else { continue };
        let shared = shared.clone();
        tokio::spawn(async move {
            let _ = serve_connection(&shared, view, stream).await;
            drop(slot);
        });
    }
}

/// Over TCP, each message follows its length in two bytes.
pub fn framed(stream: TcpStream) -> Framed<TcpStream, LengthDelimitedCodec> {
    LengthDelimitedCodec::builder().length_field_type::<u16>().new_framed(stream)
}

async fn serve_connection(shared: &Shared, view: AddressIndex, stream: TcpStream) -> Option<()> {
    let mut client = framed(stream);
    loop {
        let query = timeout(TCP_IDLE_TIMEOUT, client.next()).await.ok()??.ok()?.freeze();
        let request = parse_query(&query)?;
        let response = match shared.answer(view, &request, u16::MAX) {
            Some(response) => response.into(),
            None => {
                let forwarded = timeout(FORWARD_TIMEOUT, forward_tcp(shared.server.upstream, query)).await;
                forwarded.ok().flatten().unwrap_or_else(|| failure(&request).into())
            }
        };
        timeout(TCP_IDLE_TIMEOUT, client.send(response)).await.ok()?.ok()?;
    }
}

async fn forward_tcp(upstream: SocketAddr, query: Bytes) -> Option<Bytes> {
    let mut upstream = framed(TcpStream::connect(upstream).await.ok()?);
    upstream.send(query).await.ok()?;
    Some(upstream.next().await?.ok()?.freeze())
}
