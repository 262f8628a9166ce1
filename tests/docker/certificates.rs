//! Certificates from secrets, and by ACME from Pebble, as curl sees them. Everything listens on loopback.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::kit::process::Process;
use crate::kit::web::{Public, SITE, curl, self_signed};
use crate::kit::*;

tests![
    a_certificate_is_issued_trusted_and_renewed_without_a_failed_request,
    a_failed_order_rolls_nothing_back_and_its_back_off_outlasts_a_kill,
    a_certificate_from_secrets_is_swapped_without_a_gap,
];

/// Let's Encrypt's test authority, with a name server that leads every name to loopback.
pub struct Pebble {
    server: Process,
    _names: Process,
    /// The `[acme]` section for this authority.
    pub config: String,
}

impl Pebble {
    /// Starts an authority that validates on this port, and writes its root to the host's file `root.pem`.
    fn start(host: &Host, http_port: u16, life_seconds: u32) -> Pebble {
        Pebble::validating_at("127.0.0.1", host, http_port, life_seconds)
    }

    pub fn validating_at(address: &str, host: &Host, http_port: u16, life_seconds: u32) -> Pebble {
        let [dns, unused, api, management] = [(); 4].map(|()| format!("127.0.0.1:{}", http::free_port()));
        let mut names = Command::new("pebble-challtestsrv");
        names.args(["-dns01", &dns, "-management", &unused, "-defaultIPv4", address]);
        let names = Process::spawn(names.args(["-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01="]));
        until("the name server listens", || std::net::TcpStream::connect(&dns).is_ok());

        let (certificate, key) = self_signed("127.0.0.1");
        host.write("pebble.crt", certificate);
        host.write("pebble.key", key);
        let settings = json!({
            "listenAddress": api,
            "managementListenAddress": management,
            "certificate": "pebble.crt",
            "privateKey": "pebble.key",
            "httpPort": http_port,
            "tlsPort": http_port,
            "certificateValidityPeriod": life_seconds,
        });
        host.write("pebble.json", json!({"pebble": settings}));
        let mut server = Command::new("pebble");
        server.current_dir(host.path("")).args(["-config", "pebble.json", "-dnsserver", &dns]);
        let server = Process::spawn(server.env_clear().envs([
            ("PATH", std::env::var("PATH").unwrap().as_str()),
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
        ]));
        let ca = host.path("pebble.crt");
        let get = |url: String| Some(curl(&url, &["--cacert", ca.to_str().unwrap()])).filter(|it| it.code == Some(0));
        host.write("root.pem", eventually("Pebble has a root", || get(format!("https://{management}/roots/0"))).stdout);
        eventually("Pebble answers", || get(format!("https://{api}/dir")));
        let config = format!(
            "[acme]\naccept_terms = true\ndirectory = 'https://{api}/dir'\nca = 'pebble.crt'\nemail = 'ops@{SITE}'\n"
        );
        Pebble { server, _names: names, config }
    }

    pub fn orders(&self) -> usize {
        self.server.stdout().matches("Added order").count()
    }
}

pub fn site(tls: Value) -> Value {
    let web = runs(builtin("app", &["sample-app"])).with(json!({
        "ports": {"http": {"port": 80, "to": 8080}},
        "routes": [{"host": SITE, "tls": tls}],
        "rollout": {"settle": 0},
    }));
    json!({"services": {"web": web}})
}

fn certificate(host: &Host) -> Value {
    host.ok(&["routes", "--json"]).json()["certificates"][0].take()
}

fn metrics(host: &Host) -> String {
    curl("http://longshore/metrics", &["--unix-socket", host.path("state/api.sock").to_str().unwrap()]).exits(0).stdout
}

pub fn is_trusted_by(host: &Host, public: Public, file: &str) -> bool {
    public.https(&["--cacert", host.path(file).to_str().unwrap()]).stdout.starts_with("Hello")
}

/// Checks that the file with the site's key is private, and that the key is in nothing that the agent shows or stores.
fn assert_key_is_private(host: &Host) {
    let file = format!("state/ingress/certificates/{SITE}.pem");
    assert_eq!(host.path(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let pem = host.read(&file);
    let shown =
        [host.all_output(), host.ok(&["routes", "--json"]).stdout, host.ok(&["logs", "longshore-ingress"]).stdout];
    assert!(pem.starts_with("-----BEGIN PRIVATE KEY") && !shown.concat().contains(pem.lines().nth(2).unwrap()));
}

fn a_certificate_is_issued_trusted_and_renewed_without_a_failed_request() {
    let (host, public) = (Host::new(), Public::new());
    let pebble = Pebble::start(&host, public.http, 18);
    let host = host.configured(&(public.config() + &pebble.config));
    host.apply(&site(json!("acme")));
    until("the site is trusted", || is_trusted_by(&host, public, "root.pem"));
    let plain = curl(&format!("http://{SITE}:{}/a?b", public.http), &["--write-out", "%{http_code} %{redirect_url}"]);
    assert_eq!(plain.stdout, format!("308 https://{SITE}:{}/a?b", public.https));

    // The dates are not checked here, because on a busy machine so short a certificate may expire before its renewal.
    let served = || public.https(&["--insecure", "--output", "/dev/null", "--write-out", "%{certs}"]).exits(0).stdout;
    let first = served();
    until("the certificate is renewed", || served() != first);
    until("the new one is trusted", || is_trusted_by(&host, public, "root.pem"));
    assert!(!host.log().contains("the order at"), "an order has failed: {}", host.log());
    assert_key_is_private(&host);
}

fn a_failed_order_rolls_nothing_back_and_its_back_off_outlasts_a_kill() {
    let (host, public) = (Host::new(), Public::new());
    // The authority validates on a port where nothing listens, as if a firewall were in the way.
    let pebble = Pebble::start(&host, http::free_port(), 3600);
    let mut host = host.configured(&(public.config() + &pebble.config));
    host.apply(&site(json!("acme")));
    let refused =
        |host: &Host| Some(certificate(host)).filter(|it| text(&it["error"]).contains("acme:error:connection"));
    let before = eventually("the order fails", || refused(&host));
    curl(&format!("http://{SITE}:{}/", public.http), &[]).says("503");
    for target in [&["why", "--json"][..], &["why", "--json", "web"]] {
        let why = host.ok(target).json().as_array().unwrap().last().unwrap().clone();
        let message = text(&why["message"]);
        assert!(message.starts_with("web has no certificate for shop.test") && message.contains("connection refused"));
        assert_eq!(why["code"], "certificate");
    }
    for metric in ["missing", "failing"] {
        assert!(metrics(&host).contains(&format!("\nlongshore_certificate_{metric}{{host=\"{SITE}\"}} 1\n")));
    }

    host.start();
    assert_eq!(eventually("the new agent knows of the failure", || refused(&host)), before);
    assert_eq!(pebble.orders(), 1);
}

fn a_certificate_from_secrets_is_swapped_without_a_gap() {
    let public = Public::new();
    let host = Host::new().configured(&public.config());
    let stack = site(json!({"certificate": "crt", "key": "key"}));
    host.renew_secrets("first.pem");
    host.apply(&stack);
    until("the site is trusted", || is_trusted_by(&host, public, "first.pem"));

    host.write("state/secrets/key", self_signed(SITE).1);
    host.apply(&stack);
    until("why tells of the wrong key", || host.ok(&["why"]).stdout.contains("the key is not that of"));
    assert!(is_trusted_by(&host, public, "first.pem"));

    // No `apply` follows, so the agent must notice the new secrets by itself.
    host.renew_secrets("second.pem");
    host.write("both.pem", host.read("first.pem") + &host.read("second.pem"));
    until("the new certificate is served", || {
        assert!(is_trusted_by(&host, public, "both.pem"), "a request has failed");
        is_trusted_by(&host, public, "second.pem")
    });
    assert_key_is_private(&host);
    let scrape = metrics(&host);
    let log = host.ok(&["logs", "longshore-ingress"]).stdout;
    assert!(log.contains(&format!("\"GET {SITE}")), "{log}");
    for line in ["certificate_expiry_timestamp_seconds{host=", r#"ingress_requests_total{name="web",status="2xx"}"#] {
        assert!(scrape.contains(&format!("\nlongshore_{line}")), "{line} is not in {scrape}");
    }

    host.ok(&["remove", "web"]);
    until("the key is gone", || !host.path(&format!("state/ingress/certificates/{SITE}.pem")).exists());
}
