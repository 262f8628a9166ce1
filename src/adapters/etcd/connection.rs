//! Makes gRPC calls on etcd. After a failure, the next call goes to the next of its URLs, on a new connection.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use prost::Message;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::Code;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic_prost::ProstCodec;

use crate::base::text::root_cause;

pub struct Connection {
    urls: Vec<Uri>,
    tls: Option<Arc<ClientConfig>>,
    /// How many connections have failed, and the present one.
    current: Mutex<(usize, Option<Channel>)>,
}

impl Connection {
    pub fn new(urls: Vec<Uri>, tls: Option<Arc<ClientConfig>>) -> Connection {
        let tls = tls.map(|tls| {
            let mut tls = Arc::unwrap_or_clone(tls);
            tls.alpn_protocols = vec![b"h2".to_vec()];
            Arc::new(tls)
        });
        Connection { urls, tls, current: Mutex::default() }
    }

    fn channel(&self) -> (usize, Channel) {
        let (failures, channel) = &mut *self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let (url, tls) = (self.urls[*failures % self.urls.len()].clone(), self.tls.clone());
        let connector = tower::service_fn(move |_| Box::pin(connect(url.clone(), tls.clone())));
        (
            *failures,
            channel
                .get_or_insert_with(|| Endpoint::from_static("http://etcd").connect_with_connector_lazy(connector))
                .clone(),
        )
    }

    /// `method` has the form `Service/Method`.
    pub async fn call<Response: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
        timeout: Duration,
    ) -> Result<Response, String> {
        let (failures, channel) = self.channel();
        let mut grpc = Grpc::new(channel).max_decoding_message_size(usize::MAX);
        let call = async {
            grpc.ready().await.map_err(|error| tonic::Status::from_error(error.into()))?;
            let path = format!("/etcdserverpb.{method}").parse().expect("a valid path");
            grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await
        };
        let url = &self.urls[failures % self.urls.len()];
        let why = match tokio::time::timeout(timeout, call).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            // The connection is sound, and other calls are using it.
            Ok(Err(status)) if status.code() == Code::FailedPrecondition => {
                return Err(format!("etcd at {url}: {}", status.message()));
            }
            Ok(Err(status)) => {
                std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), root_cause)
            }
            Err(_) => "it gives no answer, as when it has no quorum".to_owned(),
        };
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.0 == failures {
            *current = (failures + 1, None);
        }
        Err(format!("etcd at {url}: {why}"))
    }
}

async fn connect(
    url: Uri,
    tls: Option<Arc<ClientConfig>>,
) -> io::Result<TokioIo<Either<TcpStream, tokio_rustls::client::TlsStream<TcpStream>>>> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let socket = TcpStream::connect((host.as_str(), url.port_u16().unwrap_or(2379))).await?;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(match tls {
        Some(tls) => {
            Either::Right(TlsConnector::from(tls).connect(host.try_into().map_err(io::Error::other)?, socket).await?)
        }
        None => Either::Left(socket),
    }))
}
