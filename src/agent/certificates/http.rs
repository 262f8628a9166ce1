//! Lets instant-acme speak through the HTTP client that the agent has already.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, ClientBuilder, Response};

use super::time::now;
use crate::base::clock::Timestamp;
use crate::base::text::root_cause;
use crate::spec::AcmeConfig;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// This is far more than a chain of certificates takes.
const RESPONSE_MAX: usize = 1 << 20;
/// The longest of Let's Encrypt's rate limits lasts a week.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn builder() -> ClientBuilder {
    #[allow(deprecated, reason = "the other provider is a large C library, and this executable is also an image")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none())
}

/// The connection to the authority for one order, or for one question.
#[derive(Clone)]
pub struct Connection {
    client: reqwest::Client,
    /// instant-acme drops the headers of an error, so the time that a refusal names is kept here.
    retry_after: Arc<Mutex<Option<Timestamp>>>,
}

impl Connection {
    pub async fn open(config: &AcmeConfig) -> Result<Connection, String> {
        let mut builder = builder().timeout(CALL_TIMEOUT);
        if let Some(path) = &config.ca {
            let pem = tokio::fs::read(path).await.map_err(|error| format!("cannot read acme.ca, {path:?}: {error}"))?;
            let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            if roots.is_empty() {
                return Err(format!("acme.ca, {path:?}, holds no certificate in PEM; name a file that does"));
            }
            builder = builder.tls_certs_only(roots);
        }
        let client = builder.build().map_err(|error| format!("cannot set up HTTPS: {}", root_cause(&error)))?;
        Ok(Connection { client, retry_after: Arc::default() })
    }

    /// Returns the time before which the authority has asked not to be tried again, if it has.
    pub fn retry_after(&self) -> Option<Timestamp> {
        *self.retry_after.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send(self, request: hyper::Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, reqwest::Error> {
        let (head, body) = request.into_parts();
        let Ok(body) = body.collect().await;
        let request = self.client.request(head.method, head.uri.to_string()).headers(head.headers);
        let response = request.body(body.to_bytes()).send().await?;
        if !response.status().is_success() {
            *self.retry_after.lock().unwrap_or_else(PoisonError::into_inner) = retry_after(&response);
        }
        Ok(hyper::Response::<reqwest::Body>::from(response).map(|body| Limited::new(body, RESPONSE_MAX)).into())
    }
}

impl HttpClient for Connection {
    fn request(
        &self,
        request: hyper::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, instant_acme::Error>> {
        let connection = self.clone();
        Box::pin(async move {
            let unreachable = |error| format!("it cannot be reached ({})", root_cause(&error));
            connection.send(request).await.map_err(|error| instant_acme::Error::Other(unreachable(error).into()))
        })
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(response: &Response) -> Option<Timestamp> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => Timestamp::from_unix_time(jiff::fmt::rfc2822::parse(text).ok()?.timestamp().as_second()).since(now()),
    };
    Some(Timestamp(now().0 + delay.min(RETRY_AFTER_MAX)))
}
