//! The answers to HTTP-01 challenges, which the proxy serves from files, and the check that it does.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use reqwest::header::HOST;

use super::files::Files;
use super::http;
use crate::base::text::root_cause;
use crate::spec::Config;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_LIFE: Duration = Duration::from_secs(300);

/// An answer that the proxy gives until this value is dropped.
pub struct Answer(PathBuf);

impl Answer {
    pub async fn publish(files: &Files, token: &str, text: &str) -> Result<Answer, String> {
        let Some(path) = files.challenge(token) else {
            return Err("the authority sent a challenge whose token is not valid".to_owned());
        };
        let answer = Answer(path);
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

/// Answers the challenges of a fleet's leader.
#[derive(Clone)]
pub struct Answerer {
    files: Files,
    http: SocketAddr,
}

impl Answerer {
    pub fn new(state_dir: &Path, config: &Config) -> Answerer {
        Answerer { files: Files::new(state_dir, config.acme.directory()), http: config.ingress.http }
    }

    /// Returns once the proxy gives the answer, which it then does for longer than an order lasts.
    pub async fn answer(&self, host: &str, token: &str, text: &str) -> Result<(), String> {
        let answer = Answer::publish(&self.files, token, text).await?;
        tokio::spawn(async move {
            tokio::time::sleep(ANSWER_LIFE).await;
            drop(answer);
        });
        let probe = Probe::new(&self.files, self.http, host).await?;
        (|| probe.check()).retry(ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(80)).await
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
        let client = builder.build().map_err(|error| root_cause(&error))?;
        let token = format!("longshore-{:032x}", fastrand::u128(..));
        let answer = Answer::publish(files, &token, &token).await?;
        Ok(Probe { client, address, host: host.to_owned(), token, _answer: answer })
    }

    pub async fn check(&self) -> Result<(), String> {
        let Probe { address, token, .. } = self;
        let request = self.client.get(format!("http://{address}/.well-known/acme-challenge/{token}"));
        let found = match request.header(HOST, &self.host).send().await {
            Err(error) => root_cause(&error),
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
