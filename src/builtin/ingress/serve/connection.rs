//! Takes a new connection, and finds out what it speaks.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpStream;

use super::client::Client;
use super::stream::{Duplex, Stream};
use super::worker::Worker;
use super::{http1, http2, tunnel};
use crate::builtin::ingress::shared::{BackendKey, Descriptor, Entrance};
use crate::builtin::sockets::Endpoint;
use crate::spec::AppProtocol;

/// A connection on its way from a listener to a worker.
pub struct Accepted {
    pub socket: std::net::TcpStream,
    pub peer: IpAddr,
    pub endpoint: Endpoint,
    pub descriptor: Descriptor,
}

/// Keeps a connection counted until its task ends or is aborted.
struct Registration {
    worker: Rc<Worker>,
    id: u64,
    _counts: (Descriptor, Arc<()>),
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.worker.clients.remove(self.id);
    }
}

pub fn start(worker: &Rc<Worker>, accepted: Accepted, load: Arc<()>) {
    let Accepted { socket, peer, endpoint, descriptor } = accepted;
    let Some(entrance) = worker.view().routing.entrances.get(&endpoint).cloned() else { return };
    let Ok(socket) = TcpStream::from_std(socket) else { return };
    let client = Rc::new(Client::new(peer, endpoint, entrance));
    worker.clients.spawn(client.clone(), |id| {
        let registration = Registration { worker: worker.clone(), id, _counts: (descriptor, load) };
        async move {
            serve(&registration.worker, &client, socket).await;
            drop(registration);
        }
    });
}

/// The boxes keep the state of every other protocol out of an idle HTTP/1.1 connection.
async fn serve(worker: &Rc<Worker>, client: &Rc<Client>, socket: TcpStream) -> Option<()> {
    let mut stream = match &client.entrance {
        Entrance::Http => Stream::new(socket),
        Entrance::Https => {
            client.progress.limit(None, Some(worker.shared.limits.head_time));
            Stream::new(client.progress.within(Box::pin(worker.shared.tls.accept(socket))).await?.ok()?)
        }
        Entrance::Backend(key) => to_backend(worker, client, key, socket).await?,
        Entrance::Peers => Box::pin(from_peer(worker, client, socket)).await?,
    };
    let head = http1::read_head(worker, client, &mut stream).await?;
    if head.starts_with(http2::PREFACE) {
        stream.unread(head);
        Box::pin(http2::serve(worker, client, stream)).await;
    } else {
        http1::serve(worker, client, &mut stream, head).await;
    }
    Some(())
}

/// Gives the stream of a port that speaks HTTP, and serves any other to its end.
async fn to_backend(
    worker: &Worker,
    client: &Client,
    key: &BackendKey,
    socket: impl Duplex + 'static,
) -> Option<Stream> {
    let balancer = worker.view().balancer(key)?.clone();
    client.idle_timeout.set(balancer.backend.spec.idle_timeout);
    if balancer.backend.spec.protocol == AppProtocol::Tcp {
        Box::pin(tunnel::tcp(worker, client, socket, balancer)).await;
        return None;
    }
    Some(Stream::new(socket))
}

async fn from_peer(worker: &Worker, client: &Client, socket: TcpStream) -> Option<Stream> {
    client.progress.limit(None, Some(worker.shared.limits.head_time));
    let accepting = worker.shared.peers.accept(socket, |host, (key, _)| {
        let view = worker.view();
        !view.routing.removed_hosts.contains(host) && view.balancer(key).is_some_and(|balancer| balancer.has_own_task())
    });
    let (stream, host, greeting) = client.progress.within(Box::pin(accepting)).await?.ok()?;
    let (_, (key, _)) = &**client.from_host.get_or_init(|| Box::new((host, greeting)));
    to_backend(worker, client, key, stream).await
}
