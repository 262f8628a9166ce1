//! The calls on the ACME authority: the account, an order, and the question of when to renew.

use std::sync::Arc;
use std::time::Duration;

use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, CertificateIdentifier, ChallengeType, Error, Identifier,
    NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CertificateSigningRequest, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Semaphore};

use super::challenge::Answer;
use super::files::Files;
use super::http::Connection;
use super::plan::Advice;
use super::sharing::Sharing;
use super::time::now;
use crate::base::clock::Timestamp;
use crate::ports::secrets::Pair;
use crate::spec::AcmeConfig;

/// A host with many routes must not flood the authority.
const CONCURRENT_CALLS_MAX: usize = 4;
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(180));
const ADVICE_INTERVAL_MIN: Duration = Duration::from_secs(60);
const ADVICE_RETRY: Duration = Duration::from_secs(3600);
const ADVICE_INTERVAL_MAX: Duration = Duration::from_secs(24 * 3600);
const NO_SUCH_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

pub struct Authority {
    config: AcmeConfig,
    files: Files,
    pub fleet: Option<Arc<dyn Sharing>>,
    /// Keeps two hosts that start together from making an account each.
    account_lock: Mutex<()>,
    permits: Semaphore,
}

/// Why an order has failed.
pub struct Failure {
    pub message: String,
    pub retry_after: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct StoredAccount {
    email: Option<String>,
    credentials: AccountCredentials,
}

fn other(message: impl Into<String>) -> Error {
    Error::Other(message.into().into())
}

/// Returns a new key as PEM, and the request for its certificate. With the library's default of P-384, a handshake
/// would cost the proxy several times as much.
fn signing_request(host: &str) -> Result<(String, CertificateSigningRequest), rcgen::Error> {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let mut parameters = CertificateParams::new([host.to_owned()])?;
    parameters.distinguished_name = DistinguishedName::new();
    Ok((key.serialize_pem(), parameters.serialize_request(&key)?))
}

impl Authority {
    pub fn new(config: AcmeConfig, files: Files, fleet: Option<Arc<dyn Sharing>>) -> Authority {
        Authority { config, files, fleet, account_lock: Mutex::new(()), permits: Semaphore::new(CONCURRENT_CALLS_MAX) }
    }

    pub fn config(&self) -> &AcmeConfig {
        &self.config
    }

    /// Orders a certificate with a new key. An order that names the certificate it replaces is exempt from rate limits.
    pub async fn order(&self, host: &str, replaced: Option<&Pair>) -> Result<Pair, Failure> {
        let _permit = self.permits.acquire().await;
        let connection =
            Connection::open(&self.config).await.map_err(|message| Failure { message, retry_after: None })?;
        let cause = match self.place_order(&connection, host, replaced).await {
            Ok(pair) => return Ok(pair),
            Err(Error::Api(problem)) => {
                // The authority has forgotten the account, so the next order makes another.
                if problem.r#type.as_deref() == Some(NO_SUCH_ACCOUNT) {
                    let _ = tokio::fs::remove_file(self.files.account()).await;
                }
                problem.to_string().replacen("API error", "it says", 1)
            }
            Err(Error::Json(_)) => "its answer is not that of an ACME server; check acme.directory".to_owned(),
            Err(error) => error.to_string(),
        };
        let message = format!("the order at {} failed, as {cause:.600}", self.config.directory());
        Err(Failure { message, retry_after: connection.retry_after() })
    }

    async fn place_order(&self, connection: &Connection, host: &str, replaced: Option<&Pair>) -> Result<Pair, Error> {
        let account = self.account(connection).await?;
        let identifiers = [Identifier::Dns(host.to_owned())];
        let mut request = NewOrder::new(&identifiers);
        if let Some(id) = replaced.and_then(|pair| CertificateIdentifier::try_from(&pair.leaf).ok()) {
            request = request.replaces(id);
        }
        let mut order = account.new_order(&request).await?;
        let _answers = self.answer_challenges(host, &mut order).await?;
        if order.poll_ready(&POLLING).await? != OrderStatus::Ready {
            return Err(validation_error(&mut order).await);
        }
        let (key, request) = signing_request(host).map_err(|error| other(error.to_string()))?;
        order.finalize_csr(request.der()).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        let pair = Pair::parse(&chain, &key, host).map_err(|error| other(error.to_string()))?;
        if pair.not_after <= now() {
            return Err(other("its certificate has expired already; check this host's clock"));
        }
        Ok(pair)
    }

    async fn answer_challenges(&self, host: &str, order: &mut Order) -> Result<Vec<Answer>, Error> {
        let mut answers = Vec::new();
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let challenge = authorization.challenge(ChallengeType::Http01);
            let mut challenge = challenge.ok_or_else(|| other("it offers no HTTP-01 challenge"))?;
            let text = challenge.key_authorization();
            answers.push(Answer::publish(&self.files, &challenge.token, text.as_str()).await.map_err(other)?);
            if let Some(fleet) = &self.fleet {
                fleet.answer_everywhere(host, &challenge.token, text.as_str()).await;
            }
            challenge.set_ready().await?;
        }
        Ok(answers)
    }

    /// Returns the stored account, or else makes one.
    async fn account(&self, connection: &Connection) -> Result<Account, Error> {
        let _held = self.account_lock.lock().await;
        let builder = Account::builder_with_http(Box::new(connection.clone()));
        let email = self.config.email.clone();
        let mailto = email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(mailto.as_deref());
        let (account, credentials) = match self.files.read_json::<StoredAccount>(self.files.account()).await {
            Some(stored) if stored.email == email => return builder.from_credentials(stored.credentials).await,
            Some(StoredAccount { credentials, .. }) => {
                // The credentials cannot be cloned.
                let copy = serde_json::from_str(&serde_json::to_string(&credentials)?)?;
                let account = builder.from_credentials(copy).await?;
                account.update_contacts(&contact).await?;
                (account, credentials)
            }
            None => {
                let terms_of_service_agreed = self.config.accepts_terms;
                let request = NewAccount { contact: &contact, terms_of_service_agreed, only_return_existing: false };
                builder.create(&request, self.config.directory().to_owned(), None).await?
            }
        };
        self.files.write_json(self.files.account(), &StoredAccount { email, credentials }).await.map_err(other)?;
        Ok(account)
    }

    /// Asks when to renew. If the authority does not say, the advice has no time.
    pub async fn advice(&self, pair: &Pair) -> Advice {
        let _permit = self.permits.acquire().await;
        let (renew_at, interval) = match self.ask_for_window(pair).await {
            Ok((time, interval)) => (Some(time), interval.clamp(ADVICE_INTERVAL_MIN, ADVICE_INTERVAL_MAX)),
            Err(Error::Unsupported(_)) => (None, ADVICE_INTERVAL_MAX),
            Err(error) => {
                tracing::debug!("the authority does not say when to renew a certificate: {error}");
                (None, ADVICE_RETRY)
            }
        };
        Advice { renew_at, ask_again_at: Timestamp(now().0 + interval) }
    }

    async fn ask_for_window(&self, pair: &Pair) -> Result<(Timestamp, Duration), Error> {
        let id = CertificateIdentifier::try_from(&pair.leaf).map_err(other)?;
        let account = self.account(&Connection::open(&self.config).await.map_err(other)?).await?;
        let (info, interval) = account.renewal_info(&id).await?;
        let window = info.suggested_window;
        let (start, end) = (
            Timestamp::from_unix_time(window.start.unix_timestamp()),
            Timestamp::from_unix_time(window.end.unix_timestamp()),
        );
        // The digest spreads the renewals of many hosts over the window, and picks the same time after a restart.
        let share = u32::from(Sha256::digest(&pair.leaf)[0]);
        Ok((Timestamp(start.0 + end.since(start) * share / 256), interval))
    }
}

/// Finds out why the authority could not validate the host, which the order itself does not say.
async fn validation_error(order: &mut Order) -> Error {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        if let Ok(state) = authorization.refresh().await
            && let Some(problem) = state.challenges.iter().find_map(|challenge| challenge.error.clone())
        {
            return Error::Api(problem);
        }
    }
    other("it could not validate the host; check that the name leads here, and that port 80 is open")
}
