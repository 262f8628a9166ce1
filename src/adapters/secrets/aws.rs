//! Reads from Secrets Manager, SSM and S3. reqsign finds the credentials and signs the requests.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, Profile, RequestSigner, SharedConfig};
use reqsign_core::{Context, OsEnv, Signer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::sources::{DEADLINE, SIZE_MAX};
use super::ssm;
use crate::spec::{AwsService, Locator};

/// For an endpoint that fails. One that throttles is asked for as long as a secret may take.
const RETRIES_MAX: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// The last try begins this long before the deadline, so that the error has AWS's words.
const LAST_TRY: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(9);
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Where S3 is asked first. An object's ARN names no region, and S3 answers with the right one.
const S3_REGION: &str = "us-east-1";

pub struct Aws {
    uses_instance_role: bool,
    /// Made at the first use, as it loads the host's certificates.
    session: OnceLock<Result<Session, String>>,
}

struct Session {
    http: reqwest::Client,
    context: Context,
    /// Its copies share the credentials that it has found.
    signer: Signer<Credential>,
}

/// What one call reads: some parameters, or one of anything else.
pub struct Batch<'a> {
    service: AwsService,
    pub locators: Vec<&'a Locator<'a>>,
}

/// The fewest calls that read all of these. `plain` is the service of a plain name.
pub fn batches<'a>(all: impl IntoIterator<Item = &'a Locator<'a>>, plain: AwsService) -> Vec<Batch<'a>> {
    let mut batches: Vec<Batch<'a>> = Vec::new();
    for locator in all {
        // Only a secret has JSON keys and stages.
        let selects = locator.json_key.or(locator.version_stage).or(locator.version_id).is_some();
        let service = locator.service.unwrap_or(if selects { AwsService::SecretsManager } else { plain });
        let fits = |batch: &&mut Batch<'_>| {
            [batch.service, service] == [AwsService::Ssm; 2] && ssm::has_room(&batch.locators, locator)
        };
        match batches.iter_mut().find(fits) {
            Some(batch) => batch.locators.push(locator),
            None => batches.push(Batch { service, locators: vec![locator] }),
        }
    }
    batches
}

impl Aws {
    pub fn new(uses_instance_role: bool) -> Aws {
        Aws { uses_instance_role, session: OnceLock::new() }
    }

    /// Each of the batch's values, or why there is none. An error goes on from "there is no file, and".
    pub async fn get(&self, batch: &Batch<'_>) -> Result<Vec<Result<Vec<u8>, String>>, String> {
        let (service, last_try) = (batch.service, Instant::now() + DEADLINE - LAST_TRY);
        let session = self.session.get_or_init(|| Session::open(self.uses_instance_role)).as_ref()?;
        let profile =
            SharedConfig::new().load(&session.context).await.map_err(|_| "the AWS config file cannot be read")?;
        let region = batch.locators[0].region.or(profile.region()).or((service == AwsService::S3).then_some(S3_REGION));
        let region = region.ok_or("AWS is not asked, as the agent has no AWS_REGION")?;
        let ask =
            async |region: &str| session.persist(service, region, request(batch, region, &profile)?, last_try).await;

        let mut answer = ask(region).await?;
        let home = answer.headers().get("x-amz-bucket-region").and_then(|home| home.to_str().ok()).map(str::to_owned);
        if let Some(home) = home.filter(|home| home != region && !answer.status().is_success()) {
            answer = ask(&home).await?;
        }
        values(batch, &answer)
    }
}

impl Session {
    fn open(uses_instance_role: bool) -> Result<Session, String> {
        #[allow(deprecated, reason = "the other provider is a large C library, and this executable is also an image")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().timeout(CALL_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
        let http = http.map_err(|error| format!("AWS cannot be asked: {}", cause(&error)))?;
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(reqsign_file_read_tokio::TokioFileRead)
            .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
            .with_http_send(reqsign_http_send_reqwest::ReqwestHttpSend::new(http.clone()));
        // Outside EC2 that address is anybody's, or hangs.
        let places = DefaultCredentialProvider::builder();
        let places = if uses_instance_role { places } else { places.no_imds() };
        let signer = Signer::new(context.clone(), places.build(), RequestSigner::new("s3", S3_REGION));
        Ok(Session { http, context, signer })
    }

    async fn persist(
        &self,
        service: AwsService,
        region: &str,
        request: Request<Bytes>,
        last_try: Instant,
    ) -> Result<Response<Bytes>, String> {
        let (mut head, body) = request.into_parts();
        let signer = self.signer.clone().with_request_signer(RequestSigner::new(name(service), region));
        // Its error can quote what a credential process printed.
        signer.sign(&mut head, None).await.map_err(|_| "the agent has no AWS credentials that it can use")?;
        let (mut failures, mut longest) = (0, FIRST_PAUSE);
        loop {
            let answer = self.send(Request::from_parts(head.clone(), body.clone())).await;
            let is_retryable = match &answer {
                Ok(answer) if is_throttled(answer) => true,
                Ok(answer) if !answer.status().is_server_error() => false,
                _ => {
                    failures += 1;
                    failures <= RETRIES_MAX
                }
            };
            // Calls that were throttled together must not come back together.
            let next_try = Instant::now() + longest.mul_f64(0.5 + fastrand::f64() / 2.0);
            if !is_retryable || next_try > last_try {
                let host = head.uri.host().unwrap_or_default();
                return answer.map_err(|why| format!("AWS cannot be reached at {host}: {why}"));
            }
            tokio::time::sleep_until(next_try).await;
            longest = LONGEST_PAUSE.min(longest * 2);
        }
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let answer = self.http.execute(request.try_into().map_err(|error| cause(&error))?).await;
        let (head, body) = Response::from(answer.map_err(|error| cause(&error))?).into_parts();
        let body = Limited::new(body, SIZE_MAX).collect().await.map_err(|error| cause(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

fn is_throttled(answer: &Response<Bytes>) -> bool {
    let is_of_kind = |kind| complaint(answer).split(':').next().is_some_and(|own| own.contains(kind));
    match answer.status() {
        StatusCode::BAD_REQUEST => is_of_kind("Throttling"),
        StatusCode::SERVICE_UNAVAILABLE => is_of_kind("SlowDown"),
        status => status == StatusCode::TOO_MANY_REQUESTS,
    }
}

fn name(service: AwsService) -> &'static str {
    match service {
        AwsService::SecretsManager => "secretsmanager",
        AwsService::Ssm => "ssm",
        AwsService::S3 => "s3",
    }
}

fn endpoint(service: AwsService, region: &str, profile: &Profile) -> Result<String, String> {
    let variable = match service {
        AwsService::SecretsManager => "AWS_ENDPOINT_URL_SECRETS_MANAGER",
        AwsService::Ssm => "AWS_ENDPOINT_URL_SSM",
        AwsService::S3 => "AWS_ENDPOINT_URL_S3",
    };
    // The region becomes part of a host's name, and a definition must not choose who gets a signed request.
    if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(format!("{region:?} is not an AWS region"));
    }
    let chosen =
        std::env::var(variable).ok().or(profile.endpoint_url().map(str::to_owned)).filter(|url| !url.is_empty());
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    Ok(chosen
        .unwrap_or_else(|| format!("https://{}.{region}.{domain}", name(service)))
        .trim_end_matches('/')
        .to_owned())
}

fn request(batch: &Batch<'_>, region: &str, profile: &Profile) -> Result<Request<Bytes>, String> {
    let (service, locator) = (batch.service, batch.locators[0]);
    let endpoint = endpoint(service, region, profile)?;
    let call = |target: &str, mut body: Value| {
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let request = Request::post(format!("{endpoint}/")).header(CONTENT_TYPE, "application/x-amz-json-1.1");
        (request.header("x-amz-target", target), body.to_string())
    };
    let (request, body) = match service {
        AwsService::SecretsManager => call(
            "secretsmanager.GetSecretValue",
            json!({"SecretId": locator.id, "VersionStage": locator.version_stage, "VersionId": locator.version_id}),
        ),
        AwsService::Ssm => {
            let names: Vec<_> = batch.locators.iter().map(|locator| locator.id).collect();
            call("AmazonSSM.GetParameters", json!({"Names": names, "WithDecryption": true}))
        }
        AwsService::S3 => {
            (Request::get(format!("{endpoint}/{}", utf8_percent_encode(locator.name, IN_PATH))), String::new())
        }
    };
    let request = request.header("x-amz-content-sha256", hex::encode(Sha256::digest(&body)));
    request.body(body.into()).map_err(|_| "the AWS endpoint is not a URL".to_owned())
}

fn values(batch: &Batch<'_>, answer: &Response<Bytes>) -> Result<Vec<Result<Vec<u8>, String>>, String> {
    if !answer.status().is_success() {
        return Err(format!("AWS says {:.300}", complaint(answer)));
    }
    let json = serde_json::from_slice::<Value>(answer.body()).unwrap_or_default();
    let text = |found: Option<&str>, why: &str| found.map(|text| text.into()).ok_or_else(|| why.to_owned());
    let value = |locator: &&Locator<'_>| match batch.service {
        AwsService::S3 => Ok(answer.body().to_vec()),
        AwsService::Ssm => text(ssm::value(&json, locator), "AWS has no such parameter"),
        AwsService::SecretsManager => {
            text(json["SecretString"].as_str(), "AWS gives no text for it; as in ECS, a binary secret cannot be used")
        }
    };
    Ok(batch.locators.iter().map(value).collect())
}

/// The kind of a refusal and its sentence. The rest of S3's can quote the request's token.
fn complaint(answer: &Response<Bytes>) -> String {
    let (body, json) =
        (String::from_utf8_lossy(answer.body()), serde_json::from_slice::<Value>(answer.body()).unwrap_or_default());
    let element = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let kind =
        json["__type"].as_str().or_else(|| element("Code")).map_or_else(|| answer.status().to_string(), str::to_owned);
    let message = json["message"].as_str().or(json["Message"].as_str()).or_else(|| element("Message"));
    message.and_then(|message| message.lines().next()).map_or(kind.clone(), |message| format!("{kind}: {message}"))
}
