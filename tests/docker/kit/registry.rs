//! A registry on loopback that serves the tests' image, or refuses to.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::docker::{docker, try_docker};
use super::image::ARCHIVE;

const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Make it before the host that uses it, so that it is dropped after the host's containers are gone.
pub struct Registry {
    pub image: String,
    open: Arc<AtomicBool>,
    /// The `Authorization` header that the registry demands, if any.
    login: Arc<Mutex<Option<String>>>,
}

impl Registry {
    pub fn start() -> Registry {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let image = format!("{}/pulled:1", listener.local_addr().unwrap());
        let config = json!({
            "architecture": docker(&["version", "--format", "{{.Server.Arch}}"]),
            "os": "linux",
            "comment": image,
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [digest(&ARCHIVE)]},
        });
        let open = Arc::new(AtomicBool::new(true));
        let login = Arc::<Mutex<Option<String>>>::default();
        let (is_open, demanded) = (open.clone(), login.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let login = demanded.lock().unwrap().clone();
                let _ = answer(&client, config.to_string().as_bytes(), is_open.load(Ordering::SeqCst), login);
            }
        });
        Registry { image, open, login }
    }

    pub fn demand_login(&self, user: &str, password: &str) {
        let header = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        *self.login.lock().unwrap() = Some(header);
    }

    pub fn set_open(&self, open: bool) {
        self.open.store(open, Ordering::SeqCst);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = try_docker(&["rmi", &self.image]);
    }
}

fn digest(blob: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(blob)))
}

fn answer(mut client: &TcpStream, config: &[u8], open: bool, login: Option<String>) -> std::io::Result<()> {
    let mut reader = BufReader::new(client);
    // Docker tries TLS first, and falls back when it gets plain text in return.
    let is_plain = reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase);
    let head: Vec<_> = reader
        .lines()
        .take(if is_plain { 100 } else { 0 })
        .map_while(|line| line.ok().filter(|line| !line.is_empty()))
        .collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();

    let blob = |kind: &str, blob: &[u8]| json!({"mediaType": kind, "size": blob.len(), "digest": digest(blob)});
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": blob("application/vnd.docker.container.image.v1+json", config),
        "layers": [blob("application/vnd.docker.image.rootfs.diff.tar.gzip", &ARCHIVE)],
    })
    .to_string();
    let (status, kind, body): (_, _, &[u8]) = match path {
        "" => (400, "text/plain", b""),
        _ if login.is_some_and(|login| !head.contains(&login)) => (401, "application/json", b"{}"),
        "/v2/" => (200, "application/json", b"{}"),
        _ if !open => (403, "application/json", br#"{"errors":[{"code":"DENIED","message":"closed for the day"}]}"#),
        _ if path.contains("/manifests/") => (200, MANIFEST, manifest.as_bytes()),
        _ if path.ends_with(&digest(config)) => (200, "application/octet-stream", config),
        _ => (200, "application/octet-stream", &ARCHIVE),
    };
    let length = body.len();
    let challenge = if status == 401 { "WWW-Authenticate: Basic realm=\"test\"\r\n" } else { "" };
    write!(
        client,
        "HTTP/1.1 {status} X\r\n{challenge}Content-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    client.write_all(body)
}
