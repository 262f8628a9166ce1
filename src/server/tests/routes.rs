//! `GET /routes`, and what `why` and the metrics say of certificates.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::harness::*;
use crate::base::clock::Timestamp;
use crate::base::keyed_hash::HashKey;
use crate::model::{CertificateSource, CertificateStatus};
use crate::ports::Ports;
use crate::ports::secrets::{Secret, SecretError, Secrets};
use crate::spec::{AwsService, SecretRef};

/// The secrets `crt` and `key`.
struct OnePair(rcgen::CertifiedKey<rcgen::KeyPair>);

#[async_trait::async_trait]
impl Secrets for OnePair {
    async fn fetch_each(&self, references: &[&SecretRef], _: AwsService) -> Result<Vec<Secret>, SecretError> {
        let read = |reference: &&SecretRef| match reference.locator().name {
            "crt" => Ok(Secret::Saved(self.0.cert.pem().into())),
            "key" => Ok(Secret::Saved(self.0.signing_key.serialize_pem().into())),
            _ => Err(SecretError::new(reference, "there is no such file")),
        };
        references.iter().map(read).collect()
    }

    async fn hash_key(&self) -> Option<HashKey> {
        None
    }
}

/// Starts an agent whose secrets hold a certificate for `shop.test`.
async fn with_certificate() -> Agent {
    let mut agent = Agent::with_ingress().await;
    let secrets = Arc::new(OnePair(rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap()));
    agent.restart_engine(Ports { secrets, ..agent.host.ports.clone() }).await;
    agent
}

#[tokio::test(start_paused = true)]
async fn a_new_route_needs_a_certificate_that_fits_and_one_in_force_does_not() {
    let mut agent = with_certificate().await;
    let site = |host, key| {
        let route = json!({"host": host, "tls": {"certificate": "crt", "key": key}});
        json!({"services": {"web": idle().with(json!({"ports": {"http": {"port": 80}}, "routes": [route]}))}})
    };
    for (stack, words) in
        [(site("shop.test", "kye"), "cannot read the secret kye"), (site("other.test", "key"), "not for other.test")]
    {
        let refusal = agent.apply(stack, json!({})).await.fails(400, "invalid", words);
        assert!(refusal.to_string().contains("services.web.routes[0].tls"), "{refusal}");
    }
    assert!(agent.host.engine.snapshot().host.workloads.is_empty());

    agent.deploy(site("shop.test", "key")).await;
    agent.restart_engine(agent.host.ports.clone()).await;
    agent.apply(site("shop.test", "key"), json!({})).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_certificate_shows_in_why_while_it_is_missing_expired_or_failing() {
    let agent = with_certificate().await;
    let route = json!({"host": "shop.test", "tls": {"certificate": "crt", "key": "key"}});
    let web = idle().with(json!({"ports": {"http": {"port": 80}}, "routes": [route]}));
    let applies = agent.certificates.applies();
    agent.deploy(json!({"services": {"web": web, "db": idle()}})).await;
    assert!(applies.has_changed().unwrap());

    let routes = agent.get("routes").await.ok();
    assert_eq!(routes["ports"][0]["targets"][0]["state"], "serving");
    let unseen = json!({"host": "shop.test", "source": "secrets", "expires": null, "error": null, "nextAttempt": null});
    assert_eq!(routes["certificates"], json!([unseen]));

    let day = Duration::from_secs(24 * 3600);
    let (past, future) = (Some(Timestamp(SystemTime::now() - day)), Some(Timestamp(SystemTime::now() + day)));
    for (expires, error, is_missing, expected) in [
        (None, Some("no file"), 1, Some("yet, and so answers 503 there: no file; the next attempt is in 2")),
        (past, None, 1, Some("web has a certificate for shop.test that expired at")),
        (future, Some("no file"), 0, Some("web cannot renew its certificate for shop.test")),
        (future, None, 0, None),
    ] {
        let (host, source, error) = ("shop.test".to_owned(), CertificateSource::Secrets, error.map(str::to_owned));
        agent.certificates.set(CertificateStatus { host, source, expires, error, next_attempt: future });
        for (route, expected) in [("why", expected), ("why?target=web", expected), ("why?target=db", None)] {
            let mut found = items(agent.get(route).await.ok());
            found.retain(|item| item["code"] == "certificate");
            assert_eq!(found.len(), expected.iter().len(), "{route}: {found:?}");
            assert!(expected.is_none_or(|words| text(&found[0]["message"]).contains(words)), "{route}: {found:?}");
        }
        let line = format!("\nlongshore_certificate_missing{{host=\"shop.test\"}} {is_missing}\n");
        assert!(agent.get("/metrics").await.text.contains(&line));
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_of_the_proxy_is_read_only_when_it_is_named() {
    let agent = Agent::with_ingress().await;
    agent.deploy(json!({"services": {"web": idle().with(json!({"ports": {"http": {"port": 80}}}))}})).await;
    for (query, is_listed) in
        [("target=longshore-ingress", true), ("target=longshore-ingress&all=true", true), ("all=true", false)]
    {
        let reply = agent.get(&format!("logs?list=true&{query}")).await;
        assert!(
            reply.status == 200 && reply.text.contains("longshore-ingress") == is_listed,
            "{query}: {}",
            reply.text
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_is_held_to_the_settings_of_the_ingress() {
    let agent = Agent::with_ingress().await;
    let web = |route| idle().with(json!({"ports": {"http": {"port": 80}}, "routes": [route]}));
    let own = idle().with(json!({"ports": {"http": {"port": 80, "listen": 80}}}));
    for (services, expected) in [
        (json!({"web": web(json!({"host": "shop.test", "tls": "acme"}))}), "set acme.accept_terms = true"),
        (json!({"web": web(json!({"host": "shop.test"})), "own": own}), "need this port for ingress.http"),
    ] {
        let reply = agent.apply(json!({"services": services}), json!({})).await;
        assert!(reply.status == 400 && reply.text.contains(expected), "{}", reply.text);
    }
}
