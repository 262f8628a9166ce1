//! Reaches an agent through the user's own `ssh`, which runs `longshore tunnel` on the host.
//!
//! The two ends speak HTTP/2 on ssh's input and output, and each `CONNECT` in that is one connection to the agent's
//! socket. So a command logs in once however many requests it makes, and its tunnel outlasts a restart of the agent.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full};
use hyper::client::conn::http2::SendRequest;
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::Mutex;
use url::Url;

use super::socket;
use crate::client::error::{ClientError, Result};

/// The first line from the host. A shell's start-up files may print others before it.
const GREETING: &[u8] = b"longshore tunnel 1\n";
const NOISE_BYTES_MAX: u64 = 1 << 20;
/// A connection whose reader has paused holds up to the first of these, so the second is far larger.
const CONNECTION_WINDOW: u32 = 1 << 20;
const TUNNEL_WINDOW: u32 = 1 << 30;
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

pub struct Tunnel {
    host: String,
    ssh_arguments: Vec<String>,
    session: Mutex<Option<SendRequest<Empty<Bytes>>>>,
}

impl Tunnel {
    pub fn new(url: &Url, state_dir: Option<&Path>) -> Result<Tunnel, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        if host.starts_with('-') {
            return Err("its host begins with -; write ssh://USER@HOST".to_owned());
        }
        if !url.path().trim_matches('/').is_empty() {
            return Err("it may have no path; name the host's state directory with --state-dir".to_owned());
        }
        let mut command = format!("{}longshore tunnel", if url.scheme() == "ssh+sudo" { "sudo -n " } else { "" });
        if let Some(dir) = state_dir {
            command += &format!(" '--state-dir={}'", dir.to_string_lossy().replace('\'', r"'\''"));
        }
        let mut ssh_arguments = vec!["-T".to_owned()];
        if !url.username().is_empty() {
            ssh_arguments
                .extend(["-l".to_owned(), percent_decode_str(url.username()).decode_utf8_lossy().into_owned()]);
        }
        ssh_arguments.extend(url.port().into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh_arguments.extend(["--".to_owned(), host.clone(), command]);
        Ok(Tunnel { host, ssh_arguments, session: Mutex::default() })
    }

    pub async fn connect(&self) -> Result<TokioIo<Upgraded>> {
        let request = Request::connect("agent:80").body(Empty::new()).expect("a valid request");
        let response = self.session().await?.send_request(request).await.map_err(ClientError::lost)?;
        let status = response.status();
        if status.is_success() {
            return hyper::upgrade::on(response).await.map(TokioIo::new).map_err(ClientError::lost);
        }
        let why = response.into_body().collect().await.map_err(ClientError::lost)?.to_bytes();
        let message = format!("on {}, {}", self.host, String::from_utf8_lossy(&why));
        Err(if status == StatusCode::FORBIDDEN {
            ClientError::Unusable(message)
        } else {
            ClientError::Unreachable(message)
        })
    }

    /// Logs in unless the last session still works.
    async fn session(&self) -> Result<SendRequest<Empty<Bytes>>> {
        let mut session = self.session.lock().await;
        let opened = match &*session {
            Some(open) if !open.is_closed() => return Ok(open.clone()),
            // The host has answered before, so a failure now may pass.
            Some(_) => {
                tokio::time::sleep(RECONNECT_DELAY).await;
                self.log_in().await.map_err(|error| ClientError::Unreachable(error.to_string()))?
            }
            None => self.log_in().await.map_err(|error| ClientError::Unusable(error.to_string()))?,
        };
        Ok(session.insert(opened).clone())
    }

    async fn log_in(&self) -> io::Result<SendRequest<Empty<Bytes>>> {
        // ssh stays in the terminal's process group, where it can ask for a password. It must not die of the Ctrl-C on
        // which a command has yet to act, so it ends when its input does.
        let mut ssh = Command::new("sh");
        ssh.args(["-c", r#"trap '' INT HUP; exec ssh "$@""#, "longshore"]).args(&self.ssh_arguments);
        let mut ssh = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (input, output) = ssh.stdin.take().zip(ssh.stdout.take()).expect("both are piped");
        let mut output = BufReader::new(output).take(NOISE_BYTES_MAX);
        let mut line = Vec::new();
        while !line.ends_with(GREETING) {
            line.clear();
            if output.read_until(b'\n', &mut line).await? == 0 {
                drop((input, output));
                return Err(io::Error::other(self.explain(ssh.wait().await?.code())));
            }
        }
        let mut http = client::conn::http2::Builder::new(TokioExecutor::new());
        http.initial_stream_window_size(CONNECTION_WINDOW).initial_connection_window_size(TUNNEL_WINDOW);
        http.timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        let pipes = TokioIo::new(tokio::io::join(output.into_inner(), input));
        let (session, connection) = http.handshake(pipes).await.map_err(io::Error::other)?;
        tokio::spawn(async move {
            let _ = connection.await;
            let _ = ssh.kill().await;
        });
        Ok(session)
    }

    /// ssh has printed its own message by now.
    fn explain(&self, exit_code: Option<i32>) -> String {
        let host = &self.host;
        match exit_code {
            Some(255) => format!("ssh cannot log in to {host}; check that `ssh` alone can"),
            Some(127) => {
                format!("a program is missing; this machine needs ssh, and {host} needs longshore on its PATH")
            }
            _ => format!("`longshore tunnel` does not run on {host}; check that it has this version of Longshore"),
        }
    }
}

/// The host's end of the tunnel, on this process's input and output. It returns when the client has gone.
pub async fn serve_tunnel(state_dir: &Path) -> io::Result<()> {
    let mut output = tokio::io::stdout();
    output.write_all(GREETING).await?;
    output.flush().await?;
    let state_dir = state_dir.to_owned();
    let service = hyper::service::service_fn(move |request| {
        let state_dir = state_dir.clone();
        async move { Ok::<_, Infallible>(open(request, &state_dir).await) }
    });
    let mut http = server::conn::http2::Builder::new(TokioExecutor::new());
    http.initial_stream_window_size(CONNECTION_WINDOW).initial_connection_window_size(TUNNEL_WINDOW);
    http.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
    // A client simply exits when it is done, so an error here is nothing to report.
    let _ = http.serve_connection(TokioIo::new(tokio::io::join(tokio::io::stdin(), output)), service).await;
    Ok(())
}

async fn open(request: Request<hyper::body::Incoming>, state_dir: &Path) -> Response<Full<Bytes>> {
    let (status, message) = match socket::connect(state_dir).await {
        Ok(mut agent) => {
            tokio::spawn(async move {
                if let Ok(client) = hyper::upgrade::on(request).await {
                    let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut agent).await;
                }
            });
            return Response::default();
        }
        Err(error @ ClientError::Forbidden(_)) => (StatusCode::FORBIDDEN, error.to_string()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    };
    let hint = if rustix::process::geteuid().is_root() {
        ""
    } else {
        ". For root's agent, write ssh+sudo:// or log in as root"
    };
    Response::builder().status(status).body(Full::from(message + hint)).expect("a valid response")
}
