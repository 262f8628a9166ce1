//! A small client that calls Secrets Manager, SSM, S3 and STS. reqsign finds the credentials and signs the requests.
//!
//! The AWS SDK is not used, because its crates for these four calls would add far more than a quarter to a clean
//! build.

mod batch;
mod error;
mod protocol;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, Profile, RequestSigner, SharedConfig};
use reqsign_core::{Context, OsEnv, Signer};
use tokio::sync::OnceCell;
use tokio::time::Instant;

pub use self::batch::Batch;
pub use self::error::AwsError;
use self::error::{BoxError, ErrorResponse};
use super::{READ_TIMEOUT, SIZE_MAX};
use crate::spec::AwsService;

/// How often a call is repeated after a network or server error. A throttled call is repeated until the time is up.
const RETRIES_MAX: u32 = 2;
/// The jitter makes each delay up to twice as long, so that calls that were throttled together do not return together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
/// No retry starts later than this before the read times out, so that the user sees AWS's error and not the timeout.
const LAST_RETRY_MARGIN: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(9);
/// The ARN of an object or a role names no region. If the agent has none either, this one is called.
const DEFAULT_REGION: &str = "us-east-1";

pub struct AwsClient {
    uses_instance_role: bool,
    /// The session is opened at the first call, because opening it loads the host's certificates.
    session: OnceCell<Session>,
}

struct Session {
    http: reqwest::Client,
    context: Context,
    /// Clones of the signer share its cached credentials.
    signer: Signer<Credential>,
}

impl AwsClient {
    pub fn new(uses_instance_role: bool) -> AwsClient {
        AwsClient { uses_instance_role, session: OnceCell::new() }
    }

    /// Reads a batch, and returns a value or an error for each of its references, in their order.
    pub async fn get(&self, batch: &Batch<'_>) -> Result<Vec<Result<Vec<u8>, AwsError>>, AwsError> {
        let retry_until = Instant::now() + READ_TIMEOUT - LAST_RETRY_MARGIN;
        let (session, profile) = self.open().await?;
        let region = match batch.region().or(profile.region()) {
            Some(region) => region,
            None if batch.service == AwsService::S3 => DEFAULT_REGION,
            None => return Err(AwsError::NoRegion),
        };
        let service = protocol::service_name(batch.service);
        let request = |region: &str| protocol::build_request(batch, region, &profile);
        let body = match session.call(request(region)?, service, region, retry_until).await {
            Err(AwsError::Rejected(ErrorResponse { bucket_region: Some(actual), .. })) if actual != region => {
                session.call(request(&actual)?, service, &actual, retry_until).await?
            }
            outcome => outcome?,
        };
        Ok(protocol::read_values(batch, &body))
    }

    /// Assumes a role with the agent's own credentials, and returns the XML of the response.
    pub async fn assume_role(&self, role: &str, name: &str, duration: Duration) -> Result<Bytes, AwsError> {
        let retry_until = Instant::now() + READ_TIMEOUT - LAST_RETRY_MARGIN;
        let (session, profile) = self.open().await?;
        let region = profile.region().unwrap_or(DEFAULT_REGION);
        session
            .call(protocol::assume_role(role, name, duration, region, &profile)?, protocol::STS, region, retry_until)
            .await
    }

    async fn open(&self) -> Result<(&Session, Profile), AwsError> {
        let session = self.session.get_or_try_init(|| async { Session::open(self.uses_instance_role) }).await?;
        Ok((session, SharedConfig::new().load(&session.context).await.map_err(|_| AwsError::ConfigFile)?))
    }
}

impl Session {
    fn open(uses_instance_role: bool) -> Result<Session, AwsError> {
        #[allow(deprecated, reason = "the other provider is a large C library, and this executable is also an image")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .timeout(CALL_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(AwsError::HttpClient)?;
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(reqsign_file_read_tokio::TokioFileRead)
            .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
            .with_http_send(reqsign_http_send_reqwest::ReqwestHttpSend::new(http.clone()));
        let mut providers = DefaultCredentialProvider::builder();
        if !uses_instance_role {
            // Outside EC2, anyone might answer at the address of the instance metadata service, or the call might hang.
            providers = providers.no_imds();
        }
        let signer = Signer::new(context.clone(), providers.build(), RequestSigner::new("s3", DEFAULT_REGION));
        Ok(Session { http, context, signer })
    }

    /// Signs and sends a request, with retries, and returns the body of the successful response.
    async fn call(
        &self,
        request: Request<Bytes>,
        service: &str,
        region: &str,
        retry_until: Instant,
    ) -> Result<Bytes, AwsError> {
        let (mut head, body) = request.into_parts();
        let request_signer = RequestSigner::new(service, region);
        let signer = self.signer.clone().with_request_signer(request_signer);
        signer.sign(&mut head, None).await.map_err(|_| AwsError::NoCredentials)?;
        let request = Request::from_parts(head, body);
        with_retries(|| self.send(request.clone()), retry_until).await
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Bytes, AwsError> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let response = self.exchange(request).await.map_err(|source| AwsError::Unreachable { host, source })?;
        if !response.status().is_success() {
            return Err(AwsError::Rejected(ErrorResponse::parse(&response)));
        }
        Ok(response.into_body())
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let response = self.http.execute(request.try_into()?).await?;
        let (head, body) = Response::from(response).into_parts();
        let body = Limited::new(body, SIZE_MAX).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// Repeats `send` while its error is retryable. No retry starts after `retry_until`.
async fn with_retries<F>(send: impl FnMut() -> F, retry_until: Instant) -> Result<Bytes, AwsError>
where
    F: Future<Output = Result<Bytes, AwsError>>,
{
    let mut failures = 0;
    let is_retryable = move |error: &AwsError| match error {
        AwsError::Rejected(response) if response.is_throttling() => true,
        AwsError::Rejected(response) if !response.status.is_server_error() => false,
        _ => {
            failures += 1;
            failures <= RETRIES_MAX
        }
    };
    send.retry(BACKOFF)
        .when(is_retryable)
        .adjust(move |_, delay| delay.filter(|delay| Instant::now() + *delay <= retry_until))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the tries of a call that always gets this response, in a limit of 27 seconds.
    async fn count_tries(status: u16, body: &'static str) -> u32 {
        let response = Response::builder().status(status).body(Bytes::from(body)).unwrap();
        let retry_until = Instant::now() + Duration::from_secs(27);
        let mut tries = 0;
        let send = || {
            tries += 1;
            assert!(Instant::now() <= retry_until + Duration::from_millis(1));
            std::future::ready(Err(AwsError::Rejected(ErrorResponse::parse(&response))))
        };
        assert!(matches!(with_retries(send, retry_until).await, Err(AwsError::Rejected(_))));
        tries
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_error_is_retried_twice_and_a_client_error_never() {
        assert_eq!(count_tries(500, "").await, 3);
        assert_eq!(count_tries(400, r#"{"__type": "AccessDeniedException"}"#).await, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_call_is_retried_until_the_time_is_up() {
        let responses =
            [(400, r#"{"__type": "ThrottlingException"}"#), (503, "<Error><Code>SlowDown</Code></Error>"), (429, "")];
        for (status, body) in responses {
            // These are the counts for the longest and the shortest delays that the jitter can choose.
            assert!((9..=16).contains(&count_tries(status, body).await), "{status}");
        }
    }
}
