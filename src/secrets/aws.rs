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

use super::sources::SIZE_MAX;
use crate::spec::{AwsService, Locator};

const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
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

impl Aws {
    pub fn new(uses_instance_role: bool) -> Aws {
        Aws { uses_instance_role, session: OnceLock::new() }
    }

    /// An error goes on from "there is no file, and".
    pub async fn get(&self, locator: &Locator<'_>) -> Result<Vec<u8>, String> {
        let session = self.session.get_or_init(|| Session::open(self.uses_instance_role)).as_ref()?;
        let profile =
            SharedConfig::new().load(&session.context).await.map_err(|_| "the AWS config file cannot be read")?;
        // As in ECS, a plain name is a parameter's. Only a secret has JSON keys and stages.
        let selects = locator.json_key.or(locator.version_stage).or(locator.version_id).is_some();
        let plain = if selects { AwsService::SecretsManager } else { AwsService::Ssm };
        let service = locator.service.unwrap_or(plain);
        let region = locator.region.or(profile.region()).or((service == AwsService::S3).then_some(S3_REGION));
        let region = region.ok_or("AWS is not asked, as the agent has no AWS_REGION")?;
        let ask =
            async |region: &str| session.persist(service, region, request(service, region, &profile, locator)?).await;

        let mut answer = ask(region).await?;
        let home = answer.headers().get("x-amz-bucket-region").and_then(|home| home.to_str().ok()).map(str::to_owned);
        if let Some(home) = home.filter(|home| home != region && !answer.status().is_success()) {
            answer = ask(&home).await?;
        }
        value(service, &answer)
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
    ) -> Result<Response<Bytes>, String> {
        let (mut head, body) = request.into_parts();
        let signer = self.signer.clone().with_request_signer(RequestSigner::new(name(service), region));
        // Its error can quote what a credential process printed.
        signer.sign(&mut head, None).await.map_err(|_| "the agent has no AWS credentials that it can use")?;
        let mut pauses = PAUSES.into_iter();
        loop {
            let answer = self.send(Request::from_parts(head.clone(), body.clone())).await;
            match pauses.next().filter(|_| answer.as_ref().map_or(true, may_pass)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => {
                    return answer.map_err(|why| {
                        format!("AWS cannot be reached at {}: {why}", head.uri.host().unwrap_or_default())
                    });
                }
            }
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

fn may_pass(answer: &Response<Bytes>) -> bool {
    let is_throttled = answer.status() == StatusCode::BAD_REQUEST && complaint(answer).contains("Throttling");
    is_throttled || answer.status().is_server_error() || answer.status() == StatusCode::TOO_MANY_REQUESTS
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

fn request(
    service: AwsService,
    region: &str,
    profile: &Profile,
    locator: &Locator<'_>,
) -> Result<Request<Bytes>, String> {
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
        AwsService::Ssm => call("AmazonSSM.GetParameter", json!({"Name": locator.id, "WithDecryption": true})),
        AwsService::S3 => {
            (Request::get(format!("{endpoint}/{}", utf8_percent_encode(locator.name, IN_PATH))), String::new())
        }
    };
    let request = request.header("x-amz-content-sha256", hex::encode(Sha256::digest(&body)));
    request.body(body.into()).map_err(|_| "the AWS endpoint is not a URL".to_owned())
}

fn value(service: AwsService, answer: &Response<Bytes>) -> Result<Vec<u8>, String> {
    if !answer.status().is_success() {
        return Err(format!("AWS says {:.300}", complaint(answer)));
    }
    let json = || serde_json::from_slice::<Value>(answer.body()).unwrap_or_default();
    let text = |value: &Value| value.as_str().map(|text| text.as_bytes().to_vec());
    let found = match service {
        AwsService::S3 => Some(answer.body().to_vec()),
        AwsService::Ssm => text(&json()["Parameter"]["Value"]),
        AwsService::SecretsManager => text(&json()["SecretString"]),
    };
    found.ok_or_else(|| "AWS gives no text for it; as in ECS, a binary secret cannot be used".to_owned())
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
