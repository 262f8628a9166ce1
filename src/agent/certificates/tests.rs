//! Tests of the keeper with real files, the real source of secrets and a mock authority on loopback. The orders that
//! succeed are tested against Pebble, in `tests/docker/certificates.rs`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path as UrlPath, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::time::now;
use super::*;
use crate::adapters::secrets::Sources;
use crate::model::CertificateStatus;
use crate::ports::secrets::{Pair, PairError};

const HOST: &str = "shop.example.com";

/// Returns a certificate that is valid from 2020 until the start of the year `until`, and its key.
fn certificate(name: &str, until: i32) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    (params.not_before, params.not_after) = (date_time_ymd(2020, 1, 1), date_time_ymd(until, 1, 1));
    params.use_authority_key_identifier_extension = true;
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

fn expires_in(status: &CertificateStatus, year: i32) -> bool {
    status.expires.is_some_and(|time| time.to_string().starts_with(&year.to_string()))
}

fn fails_with(status: &CertificateStatus, text: &str) -> bool {
    status.error.as_ref().is_some_and(|error| error.contains(text))
}

struct Fixture {
    dir: TempDir,
    config: Config,
    keeper: Keeper,
}

impl Fixture {
    fn new(mut config: Config) -> Fixture {
        // With a command, a secret that has no file is never asked of AWS.
        config.secrets.command = vec!["false".to_owned()];
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("secrets")).unwrap();
        Fixture { keeper: Fixture::keeper(&dir, &config), dir, config }
    }

    fn keeper(dir: &TempDir, config: &Config) -> Keeper {
        Keeper::new(
            dir.path(),
            config,
            Arc::new(Sources::new(&config.secrets, dir.path())),
            Certificates::default(),
            None,
        )
    }

    async fn restart(&mut self) {
        self.keeper.tasks.shutdown().await;
        self.keeper = Fixture::keeper(&self.dir, &self.config);
    }

    async fn route(&mut self, tls: Option<Tls>) {
        self.keeper.keep(tls.map(|tls| (HOST.to_owned(), tls)).into_iter().collect()).await;
    }

    fn apply_secrets(&self, (certificate, key): &(String, String)) {
        fs::write(self.dir.path().join("secrets/crt"), certificate).unwrap();
        fs::write(self.dir.path().join("secrets/key"), key).unwrap();
        self.keeper.statuses.note_apply();
    }

    async fn store_issued(&self, (certificate, key): (String, String)) {
        self.keeper.files.write(self.keeper.files.issued(HOST), key + &certificate).await.unwrap();
    }

    async fn status_when(&self, is_reached: impl Fn(&CertificateStatus) -> bool) -> CertificateStatus {
        for _ in 0..6_000 {
            if let Some(status) = self.keeper.statuses.all().into_iter().find(&is_reached) {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the status stays {:?}", self.keeper.statuses.all());
    }
}

/// An authority that advises renewal on one day, and refuses every order. It also stands in for the proxy.
struct Mock {
    address: SocketAddr,
    files: Files,
    renewal_day: &'static str,
    is_proxy_up: AtomicBool,
    orders: Mutex<Vec<Value>>,
}

impl Mock {
    async fn start(renewal_day: &'static str) -> (Arc<Mock>, Fixture) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut config = Config::default();
        config.ingress.http = address;
        config.acme.directory = Some(format!("http://{address}/directory"));
        config.acme.accepts_terms = true;
        let fixture = Fixture::new(config);
        let files = fixture.keeper.files.clone();
        let mock = Arc::new(Mock { address, files, renewal_day, is_proxy_up: true.into(), orders: Mutex::default() });
        tokio::spawn(axum::serve(listener, Mock::routes().with_state(mock.clone())).into_future());
        (mock, fixture)
    }

    fn routes() -> Router<Arc<Mock>> {
        let directory = async |State(mock): State<Arc<Mock>>| {
            let names = ["newNonce", "newAccount", "newOrder", "renewalInfo"];
            Json(names.into_iter().map(|name| (name, format!("http://{}/{name}", mock.address))).collect::<Value>())
        };
        let window = async |State(mock): State<Arc<Mock>>| {
            let [start, end] = ["00", "23"].map(|hour| format!("{}T{hour}:00:00Z", mock.renewal_day));
            ([("retry-after", "21600")], Json(json!({"suggestedWindow": {"start": start, "end": end}})))
        };
        let order = async |State(mock): State<Arc<Mock>>, body: String| {
            let signed: Value = serde_json::from_str(&body).unwrap();
            let payload = URL_SAFE_NO_PAD.decode(signed["payload"].as_str().unwrap()).unwrap();
            mock.orders.lock().unwrap().push(serde_json::from_slice(&payload).unwrap());
            let problem = json!({"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many orders"});
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "86400")], Json(problem))
        };
        let challenge = async |State(mock): State<Arc<Mock>>, UrlPath(token): UrlPath<String>| {
            let answer = fs::read(mock.files.challenge(&token).unwrap()).ok();
            answer.filter(|_| mock.is_proxy_up.load(Ordering::SeqCst)).ok_or(StatusCode::NOT_FOUND)
        };
        Router::new()
            .route("/directory", get(directory))
            .route("/newNonce", get(async || [("replay-nonce", "nonce")]))
            .route("/newAccount", post(async || ([("location", "account")], "{}")))
            .route("/renewalInfo/{id}", get(window))
            .route("/newOrder", post(order))
            .route("/.well-known/acme-challenge/{token}", get(challenge))
    }

    fn orders(&self) -> Vec<Value> {
        self.orders.lock().unwrap().clone()
    }
}

#[test]
fn a_pair_must_parse_match_and_cover_its_host() {
    let (chain, key) = certificate("*.example.com", 2999);
    let error = |chain: &str, key: &str, host| Pair::parse(chain, key, host).err();
    let both = format!("{key}{chain}").replace('\n', "\r\n");
    assert!(Pair::parse(&both, &both, HOST).unwrap().pem == Pair::parse(&chain, &key, HOST).unwrap().pem);
    assert_eq!(error(&key, &chain, HOST), Some(PairError::Certificate));
    assert_eq!(error(&chain, &key.replace("PRIVATE", "ENCRYPTED PRIVATE"), HOST), Some(PairError::Key));
    assert_eq!(error(&chain, &chain.replace("CERTIFICATE", "PRIVATE KEY"), HOST), Some(PairError::KeyKind));
    assert_eq!(error(&chain, &certificate(HOST, 2999).1, HOST), Some(PairError::Mismatch));
    assert!(error(&chain, &key, "example.com").unwrap().to_string().contains("for *.example.com and not for example"));
}

#[tokio::test]
async fn the_file_follows_the_secrets_and_the_last_good_one_stays() {
    let mut fixture = Fixture::new(Config::default());
    let served = fixture.keeper.files.served(HOST);
    fixture.route(Some(Tls::Secrets { certificate: "crt".parse().unwrap(), key: "key".parse().unwrap() })).await;
    assert_eq!(fixture.status_when(|status| fails_with(status, "cannot read the secret")).await.expires, None);

    let (first, second) = (certificate(HOST, 2901), certificate(HOST, 2902));
    fixture.apply_secrets(&first);
    fixture.status_when(|status| expires_in(status, 2901) && status.error.is_none()).await;
    let written = fs::metadata(&served).unwrap();
    assert_eq!(written.mode() & 0o777, 0o600);

    for (bad, expected) in
        [((second.0.clone(), first.1.clone()), "is not that of"), (certificate(HOST, 2021), "expired")]
    {
        fixture.apply_secrets(&bad);
        let status = fixture.status_when(|status| fails_with(status, expected)).await;
        assert!(expires_in(&status, 2901) && !fails_with(&status, bad.1.lines().nth(1).unwrap()));
    }
    fixture.apply_secrets(&first);
    fixture.status_when(|status| status.error.is_none()).await;
    assert_eq!(fs::metadata(&served).unwrap().ino(), written.ino(), "an unchanged certificate is not written again");

    fixture.apply_secrets(&second);
    fixture.status_when(|status| expires_in(status, 2902)).await;
    fixture.route(None).await;
    assert!(!served.exists() && fixture.keeper.statuses.all().is_empty());
}

#[tokio::test]
async fn the_authority_can_bring_a_renewal_forward_and_its_rate_limit_outlasts_a_restart() {
    let (mock, mut fixture) = Mock::start("2021-01-01").await;
    fixture.store_issued(certificate(HOST, 2999)).await;
    fixture.route(Some(Tls::Acme)).await;
    let refused = fixture.status_when(|status| fails_with(status, "too many orders")).await;
    assert!(expires_in(&refused, 2999) && refused.next_attempt.unwrap().since(now()) > Duration::from_secs(80_000));
    assert!(mock.orders()[0]["replaces"].is_string());
    assert_eq!(fs::metadata(mock.files.account()).unwrap().mode() & 0o777, 0o600);

    fixture.restart().await;
    fixture.route(Some(Tls::Acme)).await;
    fixture.status_when(|status| status.next_attempt == refused.next_attempt).await;
    assert_eq!(mock.orders().len(), 1);
}

#[tokio::test]
async fn an_issued_certificate_outlives_its_route_until_it_expires() {
    let (mock, mut fixture) = Mock::start("2500-06-01").await;
    fixture.store_issued(certificate(HOST, 2999)).await;
    for _ in 0..2 {
        fixture.route(Some(Tls::Acme)).await;
        let is_advised = |time: crate::base::clock::Timestamp| time.to_string().starts_with("2500-06-01");
        fixture.status_when(|status| expires_in(status, 2999) && status.next_attempt.is_some_and(is_advised)).await;
        fixture.route(None).await;
        assert!(!mock.files.served(HOST).exists() && mock.orders().is_empty());
    }
    fixture.store_issued(certificate(HOST, 2021)).await;
    fixture.route(None).await;
    assert!(!mock.files.issued(HOST).exists() && mock.files.account().exists());
}

#[tokio::test]
async fn another_authority_is_asked_anew_but_only_once_the_proxy_answers() {
    let (mock, mut fixture) = Mock::start("2500-06-01").await;
    fixture.store_issued(certificate(HOST, 2999)).await;
    fixture.route(Some(Tls::Acme)).await;
    fixture.status_when(|status| expires_in(status, 2999)).await;

    mock.is_proxy_up.store(false, Ordering::SeqCst);
    fixture.config.acme.directory.as_mut().unwrap().push_str("?other");
    fixture.restart().await;
    fixture.route(Some(Tls::Acme)).await;
    let waiting = fixture.status_when(|status| fails_with(status, "until the proxy answers")).await;
    assert!(expires_in(&waiting, 2999) && mock.orders().is_empty());

    mock.is_proxy_up.store(true, Ordering::SeqCst);
    fixture.keeper.statuses.note_apply();
    fixture.status_when(|status| fails_with(status, "too many orders")).await;
    assert_eq!(mock.orders(), [json!({"identifiers": [{"type": "dns", "value": HOST}]})]);
}

#[tokio::test]
async fn nothing_is_ordered_without_the_terms_and_no_token_leaves_its_folder() {
    let (mock, mut fixture) = Mock::start("2021-01-01").await;
    fixture.config.acme.accepts_terms = false;
    fixture.restart().await;
    fixture.route(Some(Tls::Acme)).await;
    fixture.status_when(|status| fails_with(status, "acme.accept_terms")).await;
    assert!(!mock.files.account().exists());
    assert!(challenge::Answer::publish(&mock.files, "../table.json", "text").await.is_err());
}
