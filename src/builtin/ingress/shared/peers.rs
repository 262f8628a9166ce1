//! The connections between the proxies of a fleet's hosts.
//!
//! After mutual TLS, the client names a service's port in a greeting, and the server says whether it has a task for
//! that. From there on, the connection is like one that has come to the port itself.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::{BackendKey, lock};
use crate::base::tls::{Mutual, peer_names};
use crate::model::HostId;
use crate::model::fleet::{ANY_HOST, ID_SUFFIX};
use crate::model::ingress::Hop;

/// A host that has lost power closes nothing, so a connection ends once its peer has been silent for this long.
const SILENCE_MAX: Duration = Duration::from_secs(8);

pub type Greeting = (BackendKey, Hop);

/// This host's identity. Its file is read for each connection, so a renewal needs no restart.
pub struct Peers {
    path: PathBuf,
    latest: Mutex<Option<(Vec<u8>, Mutual)>>,
}

impl Peers {
    pub fn new(path: PathBuf) -> Peers {
        Peers { path, latest: Mutex::default() }
    }

    fn tls(&self, socket: &TcpStream) -> io::Result<Mutual> {
        let probes = TcpKeepalive::new().with_time(SILENCE_MAX / 2).with_interval(SILENCE_MAX / 8);
        SockRef::from(socket).set_tcp_keepalive(&probes)?;
        socket.set_nodelay(true)?;
        let (pem, mut latest) = (fs::read(&self.path)?, lock(&self.latest));
        if let Some((_, tls)) = latest.as_ref().filter(|(known, _)| *known == pem) {
            return Ok(tls.clone());
        }
        let tls = Mutual::new(&pem).map_err(io::Error::other)?;
        *latest = Some((pem, tls.clone()));
        Ok(tls)
    }

    /// Fails unless the other host has a task for the port.
    pub async fn greet(&self, socket: TcpStream, greeting: &Greeting) -> io::Result<client::TlsStream<TcpStream>> {
        let name = ANY_HOST.try_into().map_err(io::Error::other)?;
        let mut stream = TlsConnector::from(self.tls(&socket)?.client).connect(name, socket).await?;
        let json = serde_json::to_vec(greeting)?;
        let length = u16::try_from(json.len()).map_err(io::Error::other)?;
        stream.write_all(&[&length.to_be_bytes()[..], &json].concat()).await?;
        stream.flush().await?;
        match stream.read_u8().await? {
            0 => Err(io::Error::other("that host has no ready task")),
            _ => Ok(stream),
        }
    }

    /// Fails unless the client is a host of the fleet, and `accepts` its greeting.
    pub async fn accept(
        &self,
        socket: TcpStream,
        accepts: impl FnOnce(&HostId, &Greeting) -> bool,
    ) -> io::Result<(server::TlsStream<TcpStream>, HostId, Greeting)> {
        let mut stream = TlsAcceptor::from(self.tls(&socket)?.server).accept(socket).await?;
        let host = peer_names(stream.get_ref().1).iter().find_map(|name| HostId::parse(name.strip_suffix(ID_SUFFIX)?));
        let host = host.ok_or(io::ErrorKind::PermissionDenied)?;
        let mut json = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut json).await?;
        let greeting = serde_json::from_slice(&json)?;
        let is_accepted = accepts(&host, &greeting);
        stream.write_u8(is_accepted.into()).await?;
        stream.flush().await?;
        if is_accepted { Ok((stream, host, greeting)) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }
}
