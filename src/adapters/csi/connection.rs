//! A gRPC connection to a driver's Unix socket.

use std::error::Error;
use std::path::Path;

use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use crate::base::os::SocketPath;
use crate::ports::csi::{Code, CsiError};

pub struct Connection(tonic::client::Grpc<Channel>);

impl Connection {
    /// Connects to `csi.sock` in `socket_dir`. The connection is not re-established if it breaks.
    pub async fn open(socket_dir: &Path) -> Result<Connection, CsiError> {
        let path = SocketPath::to(&socket_dir.join("csi.sock")).map_err(not_listening)?;
        let mut socket = Some(UnixStream::connect(path.as_path()).await.map_err(not_listening)?);
        let connect_once =
            tower::service_fn(move |_| std::future::ready(socket.take().map(TokioIo::new).ok_or("it has hung up")));
        // Strict servers refuse an authority that is empty or is a path.
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(connect_once).await;
        Ok(Connection(tonic::client::Grpc::new(channel.map_err(not_listening)?)))
    }

    /// Makes a unary call. `method` has the form `Service/Method`.
    pub async fn unary<Response: Message + Default + 'static>(
        &mut self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Response, CsiError> {
        self.0.ready().await.map_err(|error| CsiError::new(Code::Unavailable, error))?;
        let path = format!("/csi.v1.{method}").parse().map_err(|error| CsiError::new(Code::Internal, error))?;
        match self.0.unary(tonic::Request::new(request), path, ProstCodec::default()).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => {
                // tonic reports a broken connection as `Unknown`, which drivers also use for their own failures. Only
                // the status of a broken connection has a source.
                let code = if status.source().is_some() { Code::Unavailable } else { status.code() };
                let message = if status.message().is_empty() { code.description() } else { status.message() };
                Err(CsiError::new(code, message))
            }
        }
    }
}

fn not_listening(error: impl Error) -> CsiError {
    CsiError::new(Code::Unavailable, format!("it does not listen ({error})"))
}
