//! The answers to HTTP-01 challenges, which the proxy serves from files, and the check that it does.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::HOST;

use super::files::Files;
use super::http;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// An answer that the proxy gives until this value is dropped.
pub struct Answer(PathBuf);

impl Answer {
    pub async fn publish(files: &Files, token: &str, text: &str) -> Result<Answer, String> {
        // The token comes from the authority, and becomes the name of a file.
        let is_plain = token.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if !is_plain || !(1..=255).contains(&token.len()) {
            return Err("the authority sent a challenge whose token is not valid".to_owned());
        }
        let answer = Answer(files.challenge(token));
        files.write(answer.0.clone(), text.to_owned()).await?;
        Ok(answer)
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        // A file that stays is harmless, and the next agent removes it.
        let _ = std::fs::remove_file(&self.0);
    }
}

/// A challenge of the agent's own, which it requests from the proxy as the authority would.
pub struct Probe {
    client: reqwest::Client,
    address: SocketAddr,
    host: String,
    token: String,
    _answer: Answer,
}

impl Probe {
    pub async fn new(files: &Files, mut address: SocketAddr, host: &str) -> Result<Probe, String> {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let builder = http::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).timeout(PROBE_TIMEOUT);
        let client = builder.build().map_err(|error| http::root_cause(&error))?;
        let token = format!("longshore-{:032x}", fastrand::u128(..));
        let answer = Answer::publish(files, &token, &token).await?;
        Ok(Probe { client, address, host: host.to_owned(), token, _answer: answer })
    }

    pub async fn check(&self) -> Result<(), String> {
        let Probe { address, token, .. } = self;
        let request = self.client.get(format!("http://{address}/.well-known/acme-challenge/{token}"));
        let found = match request.header(HOST, &self.host).send().await {
            Err(error) => http::root_cause(&error),
            Ok(mut response) => {
                if response.chunk().await.is_ok_and(|body| body.is_some_and(|body| body == token.as_bytes())) {
                    return Ok(());
                }
                format!("something else answers with {}", response.status())
            }
        };
        Err(format!("nothing is ordered until the proxy answers on {address} ({found}); see `longshore routes`"))
    }
}
