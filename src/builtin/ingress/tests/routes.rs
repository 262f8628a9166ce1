//! Public routes, their certificates and their redirects.

use std::sync::Arc;
use std::{fs, io};

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::{App, Host, Http, Raw, eventually};
use crate::spec::AppProtocol;

fn write_certificate_file(host: &Host, pem: &str) {
    fs::create_dir_all(host.folder.certificates()).unwrap();
    let draft = host.folder.certificates().join("draft");
    fs::write(&draft, pem).unwrap();
    fs::rename(draft, host.folder.certificate("shop.test")).unwrap();
}

fn issue(host: &Host) -> CertificateDer<'static> {
    let issued = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
    write_certificate_file(host, &(issued.signing_key.serialize_pem() + &issued.cert.pem()));
    issued.cert.der().clone()
}

async fn connect(host: &Host, name: &'static str, trusted: &CertificateDer<'static>, alpn: &str) -> io::Result<Http> {
    #[allow(deprecated, reason = "this is the provider that the proxy has")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![alpn.into()];
    let socket = Raw::connect(host.https()).await.0;
    let stream = TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), socket).await?;
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(alpn.as_bytes()));
    Ok(Http::over(stream, alpn == "h2").await)
}

#[tokio::test]
async fn a_route_is_chosen_by_its_host_and_then_by_the_longest_path() {
    let (mut host, web) = Host::serving().await;
    let api = App::start("api", host.address(0), AppProtocol::Http).await;
    host.add_service("api").targets.push(api.target());
    host.add_route("shop.test", "/", "web", false);
    host.add_route("shop.test", "/api", "api", false);
    host.add_route("other.test", "/only", "api", false);
    host.publish().await;
    let cases = [
        ("shop.test/", "a"),
        ("shop.test/apiary", "a"),
        ("shop.test/api", "api"),
        ("SHOP.test.:8080/api/x?y", "api"),
        ("shop.test//%61pi/x", "api"),
        ("other.test/only/this", "api"),
        ("other.test/", "Not Found\n"),
        ("unknown.test/", "Not Found\n"),
        ("other.test/only/%2e%2e/secret", "Bad Request: the path has a dot segment\n"),
    ];
    for (target, answer) in cases {
        assert_eq!(Http::once(host.http(), &format!("GET {target}")).await.text, answer, "{target}");
    }

    assert_eq!(Http::two(host.http()).await.ask("HEAD unknown.test/").await.status, 404);

    let absolute = "GET http://shop.test?q HTTP/1.1\r\nHost: other.test\r\n\r\n";
    Raw::sending(host.http(), absolute).await.expect("\r\n\r\na").await;
    assert_eq!(web.last().uri, "/?q");
    assert_eq!(web.last().headers["host"], "shop.test");
}

#[tokio::test]
async fn a_route_with_tls_is_refused_until_its_host_has_a_certificate() {
    let (host, app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", true)).await;
    assert_eq!(Http::once(host.http(), "GET shop.test/").await.status, 503);

    let certificate = issue(&host);
    let redirect = eventually("the route is redirected", async || {
        Some(Http::once(host.http(), "POST shop.test:18081/cart?item=1").await).filter(|reply| reply.status == 308)
    });
    assert_eq!(redirect.await.headers["location"], "https://shop.test:18443/cart?item=1");
    let large = "x".repeat(300_000);
    for alpn in ["h2", "http/1.1"] {
        let mut client = connect(&host, "shop.test", &certificate, alpn).await.unwrap();
        assert_eq!(client.ask("GET shop.test/").await.text, "a");
        assert_eq!(app.last().headers["x-forwarded-proto"], "https");
        assert!(client.send("POST shop.test/echo", &[], &large).await.text == large);
    }
    assert!(connect(&host, "unknown.test", &certificate, "h2").await.is_err());
}

#[tokio::test]
async fn a_certificate_is_replaced_without_a_gap_and_never_by_a_bad_file() {
    let (mut host, _app) = Host::serving().await;
    let first = issue(&host);
    host.add_route("shop.test", "/", "web", true);
    host.publish().await;
    let mut early = connect(&host, "shop.test", &first, "h2").await.unwrap();

    let stranger = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
    let wrong_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    for bad in ["nonsense".to_owned(), stranger.cert.pem(), wrong_key + &stranger.cert.pem()] {
        write_certificate_file(&host, &bad);
        // Each table makes the proxy look at the files.
        host.publish().await;
        connect(&host, "shop.test", &first, "h2").await.unwrap();
    }

    let second = issue(&host);
    eventually("the old certificate is gone", async || connect(&host, "shop.test", &first, "h2").await.err()).await;
    connect(&host, "shop.test", &second, "h2").await.unwrap();
    assert_eq!(early.ask("GET shop.test/").await.text, "a");
}

#[tokio::test]
async fn only_a_trusted_proxy_that_has_used_https_escapes_the_redirect() {
    let (mut host, _app) = Host::serving().await;
    issue(&host);
    host.add_route("shop.test", "/", "web", true);
    for (trusted, scheme, status) in
        [("10.0.0.0/8", "https", 308), ("127.0.0.0/8", "https", 200), ("127.0.0.0/8", "http", 308)]
    {
        host.table.trusted_proxies = vec![trusted.parse().unwrap()];
        host.publish().await;
        let reply = Http::one(host.http()).await.send("GET shop.test/", &[("x-forwarded-proto", scheme)], "").await;
        assert_eq!(reply.status, status, "{trusted} {scheme}");
    }
}

#[tokio::test]
async fn a_challenge_is_answered_from_its_folder_and_from_nowhere_else() {
    let (host, _app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", true)).await;
    fs::create_dir(host.folder.challenges()).unwrap();
    fs::write(host.folder.challenges().join("To-ken_1"), "proof").unwrap();
    fs::write(host.folder.table(), "private").unwrap();
    let get = async |token| Http::once(host.http(), &format!("GET shop.test/.well-known/acme-challenge/{token}")).await;
    assert_eq!(get("To-ken_1").await.text, "proof");
    assert_eq!(get("other").await.status, 503);
    assert_eq!(get("../table.json").await.status, 400);
}
