//! Where an agent is, and how a connection to it is opened.

mod https;
mod socket;
mod ssh;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use url::Url;

use self::https::Listener;
use self::ssh::Tunnel;
pub use self::ssh::serve_tunnel;
use super::error::Result;

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

#[derive(Clone)]
pub enum Endpoint {
    /// The socket in a state directory on this machine.
    Socket(PathBuf),
    Ssh(Arc<Tunnel>),
    Listener(Arc<Listener>),
}

impl Endpoint {
    /// Reads the value of `--host`. With ssh, `state_dir` is a directory on that host. The error says what to write.
    pub fn remote(address: &str, state_dir: Option<&Path>, token: Option<&str>) -> Result<Endpoint, String> {
        const FORMS: &str = "write ssh://USER@HOST, or https://HOST:PORT";
        let url = Url::parse(address.trim()).ok().filter(Url::has_host).ok_or(FORMS)?;
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(format!("it may have no password, ? or #; {FORMS}"));
        }
        match url.scheme() {
            "ssh" | "ssh+sudo" => Ok(Endpoint::Ssh(Arc::new(Tunnel::new(&url, state_dir)?))),
            "http" | "https" => Ok(Endpoint::Listener(Arc::new(Listener::new(url, token)?))),
            _ => Err(FORMS.to_owned()),
        }
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Connection>> {
        match self {
            Endpoint::Socket(state_dir) => Ok(Box::new(socket::connect(state_dir).await?)),
            Endpoint::Ssh(tunnel) => Ok(Box::new(tunnel.connect().await?)),
            Endpoint::Listener(listener) => listener.connect().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api_v1::token;

    #[test]
    fn an_address_that_cannot_work_or_would_leak_the_token_is_refused_with_its_fix() {
        let token = token::compose("ab", &token::pin_of(b"key"));
        let error = |address, token| Endpoint::remote(address, None, token).err().unwrap_or_default();
        for address in ["ssh://a@b", " ssh://b:2222/\n", "ssh+sudo://a@[::1]", "https://b:7443/", "http://localhost:1"]
        {
            assert_eq!(error(address, Some(&token)), "", "{address}");
        }
        for (address, words) in [
            ("root@host", "write ssh://USER@HOST"),
            ("host:7443", "write ssh://USER@HOST"),
            ("tcp://host", "write ssh://USER@HOST"),
            ("ssh://a:secret@b", "no password"),
            ("ssh://b/var/lib/longshore", "--state-dir"),
            ("ssh://-oProxyCommand=x", "begins with -"),
            ("http://10.0.0.5:7443", "write https://"),
            ("https://user@b", "LONGSHORE_TOKEN"),
        ] {
            assert!(error(address, Some(&token)).contains(words), "{address}: {}", error(address, Some(&token)));
        }
        assert!(error("https://b", None).contains("set LONGSHORE_TOKEN"));
        assert!(error("https://b", Some(&token[..40])).contains("copy all of it"));
        assert_eq!(error("https://b", Some(&format!("{token}\r\n"))), "");
    }
}
