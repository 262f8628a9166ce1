//! `--host https://`, tokens, and the listener's certificate.

use std::process::Command;

use super::*;
use crate::kit::process::Process;

tests![
    every_command_works_with_a_token,
    only_the_tokens_own_host_or_a_vouched_certificate_gets_the_token,
    loopback_has_no_tls_and_a_revocation_ends_a_follower
];

fn laptop_for(address: String, token: &str) -> Host {
    let mut laptop = Host::new();
    laptop.environment.extend([("LONGSHORE_HOST", address), ("LONGSHORE_TOKEN", token.to_owned())]);
    laptop
}

fn every_command_works_with_a_token() {
    let (mut host, port) = listening_on(NOT_KNOWN_AS_LOOPBACK, "");
    let mut laptop = laptop_for(format!("https://127.0.0.1:{port}"), &create_token(&host, &["ci"]));
    works_from_afar(&mut host, &mut laptop, "token ci");
    let token = &laptop.environment["LONGSHORE_TOKEN"];
    assert!(!host.all_output().contains(token.split('_').nth(1).unwrap()));

    let curl = |flags: &[&str]| {
        let url = format!("https://localhost:{port}/api/v1/caller");
        Process::spawn(
            Command::new("curl").args(["-sS", "--noproxy", "*", &url]).args(flags).current_dir(host.path("state")),
        )
        .finish()
    };
    assert_eq!(curl(&["--cacert", "api.crt", "--oauth2-bearer", token]).exits(0).json()["name"], "token ci");
    assert_eq!(curl(&["--cacert", "api.crt"]).exits(0).json()["code"], "unauthorized");
    assert_eq!(http::get(port, "/api/v1/status").0, 0, "plain HTTP gets no answer");
}

fn only_the_tokens_own_host_or_a_vouched_certificate_gets_the_token() {
    let ((mut host, port), other) = (listening_on(NOT_KNOWN_AS_LOOPBACK, ""), Host::started());
    let address = format!("https://localhost:{port}");
    laptop_for(address.clone(), &create_token(&other, &[])).call(&["ps"]).exits(3).says("the token was not sent");

    let mut laptop = laptop_for(address, &create_token(&host, &[]));
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    host.write("own.crt", own.cert.pem());
    host.write("own.key", own.signing_key.serialize_pem());
    host.write("config.toml", host.read("config.toml") + "certificate = \"own.crt\"\nprivate_key = \"own.key\"\n");
    host.start();
    laptop.call(&["ps"]).exits(3).says("SSL_CERT_FILE");
    laptop.environment.insert("SSL_CERT_FILE", host.path("own.crt").display().to_string());
    laptop.ok(&["ps"]);
}

fn loopback_has_no_tls_and_a_revocation_ends_a_follower() {
    let (host, port) = listening_on("127.0.0.1", "");
    let laptop = laptop_for(format!("http://127.0.0.1:{port}"), &create_token(&host, &["viewer", "--read-only"]));
    laptop.call(&["ps", "--host", &format!("https://127.0.0.1:{port}")]).exits(3).says("write http://");
    laptop.call(&["drain"]).exits(1).says("read-only");
    laptop.call(&["token", "create"]).exits(1).says("read-only");
    laptop.call(&["fleet", "backup", "backup.json"]).exits(1).says("read-only");
    assert!(laptop.ok(&["token", "ls"]).stdout.contains("viewer  read-only"));

    let events = laptop.spawn(&["events", "-f"]);
    until("the events are followed", || events.stdout().contains("asks to create read-only token viewer"));
    host.ok(&["token", "revoke", "viewer"]);
    events.finish().exits(3).says("unknown or revoked");
}
