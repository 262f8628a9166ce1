//! Starts each proxy with one route to the back end, forwarding headers, kept connections and an access log.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use rustls::pki_types::CertificateDer;
use serde_json::json;
use strum::VariantArray;

use super::Scheme;
use super::cores::Cores;
use super::load::HOST;
use crate::process::{self, Background};
use crate::stage::Stage;

/// HAProxy and nginx need a limit on connections, which must be above the number of idle ones.
const CONNECTIONS_MAX: u32 = 15_000;

#[derive(Clone, Copy, strum::Display, VariantArray)]
pub enum Proxy {
    Longshore,
    #[strum(to_string = "HAProxy")]
    Haproxy,
    #[strum(to_string = "nginx")]
    Nginx,
    Caddy,
    Traefik,
}

impl Proxy {
    fn command(self) -> Command {
        match self {
            Proxy::Longshore => Command::new(env!("CARGO_BIN_EXE_longshore")),
            _ => Command::new(self.to_string().to_lowercase()),
        }
    }

    /// Also prints its version, or that it is skipped.
    pub fn is_there(self) -> bool {
        let flag = match self {
            Proxy::Longshore => "--version",
            Proxy::Haproxy | Proxy::Nginx => "-v",
            Proxy::Caddy | Proxy::Traefik => "version",
        };
        let Some(output) = self.command().arg(flag).output().ok().filter(|output| output.status.success()) else {
            eprintln!("{self} is not on the PATH, or does not run, and is skipped");
            return false;
        };
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        eprintln!("{self}: {}", said.lines().next().unwrap_or_default());
        true
    }
}

pub struct Setup<'a> {
    stage: &'a Stage,
    pub backend: SocketAddr,
    pub cores: Cores,
    pub certificate: CertificateDer<'static>,
    /// The certificate and its key.
    pem: String,
}

pub struct Running {
    pub address: SocketAddr,
    process: Background,
}

impl Running {
    pub fn processes(&self) -> Vec<u32> {
        [vec![self.process.id()], process::descendants(self.process.id())].concat()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let processes = self.processes();
        processes.iter().copied().for_each(process::kill);
        processes[1..].iter().copied().for_each(process::reap_when_done);
    }
}

/// What one proxy's configuration is made from.
struct Site<'a> {
    folder: &'a Path,
    address: SocketAddr,
    backend: SocketAddr,
    /// The file with the certificate and its key, if the proxy is to speak TLS.
    pem: Option<&'a str>,
}

impl Site<'_> {
    fn write(&self, name: &str, content: impl ToString) -> String {
        fs::write(self.folder.join(name), content.to_string()).unwrap();
        self.folder.join(name).display().to_string()
    }
}

impl Setup<'_> {
    pub fn new(stage: &Stage, backend: SocketAddr, cores: Cores) -> Setup<'_> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::new([HOST.to_owned()]).unwrap().self_signed(&key).unwrap();
        let pem = certificate.pem() + &key.serialize_pem();
        Setup { stage, backend, cores, certificate: certificate.der().clone(), pem }
    }

    pub fn start(&self, proxy: Proxy, scheme: Scheme) -> Running {
        let folder = self.stage.new_folder();
        let pem = folder.join(format!("certificates/{HOST}.pem"));
        fs::create_dir(folder.join("certificates")).unwrap();
        fs::write(&pem, &self.pem).unwrap();
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let pem = pem.to_str().filter(|_| scheme == Scheme::Tls);
        let site = Site { folder: &folder, address, backend: self.backend, pem };
        let mut command = proxy.command();
        match proxy {
            Proxy::Longshore => longshore(&site, &mut command),
            Proxy::Haproxy => haproxy(&site, &mut command),
            Proxy::Nginx => nginx(&site, &mut command, self.cores.count()),
            Proxy::Caddy => caddy(&site, &mut command),
            Proxy::Traefik => traefik(&site, &mut command),
        }
        Running { address, process: self.cores.run(|| Background::start(&mut command)) }
    }
}

/// The proxy serves the table in its folder, as it does while the agent is dead.
fn longshore(site: &Site, command: &mut Command) {
    let run = json!({"task": "backend", "attempt": 1});
    let target = json!({"run": run, "address": site.backend, "protocol": "http", "isConfirmed": true});
    let table = json!({
        if site.pem.is_some() { "https" } else { "http" }: site.address,
        "routes": [{"host": HOST, "path": "/", "service": "web", "portName": "http", "hasTls": site.pem.is_some()}],
        "backends": [{
            "service": "web", "portName": "http", "address": 1, "port": 80, "protocol": "http", "targets": [target],
            "hold": "10s", "idleTimeout": "5m", "requestTimeout": null,
        }],
    });
    site.write("table.json", table);
    command.args(["builtin", "ingress", "--folder"]).arg(site.folder).env("LONGSHORE_RUN", "bench_1");
}

fn haproxy(site: &Site, command: &mut Command) {
    let Site { address, backend, .. } = site;
    let (tls, scheme) = site.pem.map_or((String::new(), "http"), |pem| (format!("ssl crt {pem}"), "https"));
    let config = format!(
        "global
           maxconn {CONNECTIONS_MAX}
           no strict-limits
           log stdout format raw local0
         defaults
           mode http
           log global
           option httplog
           option forwardfor
           timeout connect 2s
           timeout client 5m
           timeout server 5m
         frontend public
           bind {address} {tls}
           http-request set-header X-Forwarded-Proto {scheme}
           use_backend web if {{ hdr(host) -i {HOST} }}
         backend web
           http-reuse always
           server backend {backend}\n"
    );
    command.args(["-db", "-f", &site.write("haproxy.cfg", config)]);
}

fn nginx(site: &Site, command: &mut Command, workers: usize) {
    let Site { address, backend, .. } = site;
    let tls = |pem| format!(" ssl; ssl_protocols TLSv1.3; ssl_certificate {pem}; ssl_certificate_key {pem}");
    let tls = site.pem.map(tls).unwrap_or_default();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;"));
    let folders = folders.concat();
    let config = format!(
        "daemon off; pid nginx.pid; worker_processes {workers};
         events {{ worker_connections {CONNECTIONS_MAX}; }}
         http {{
           {folders}
           access_log /dev/stdout combined buffer=32k flush=100ms;
           keepalive_timeout 5m; keepalive_requests 1000000000;
           upstream web {{ server {backend}; keepalive 128; keepalive_requests 1000000000; }}
           server {{
             listen {address} backlog=4096{tls};
             server_name {HOST};
             location / {{
               proxy_pass http://web;
               proxy_http_version 1.1;
               proxy_set_header Connection '';
               proxy_set_header Host $host;
               proxy_set_header X-Forwarded-For $remote_addr;
               proxy_set_header X-Forwarded-Proto $scheme;
             }}
           }}
         }}"
    );
    command.args(["-e", "stderr", "-c", &site.write("nginx.conf", config), "-p"]).arg(site.folder);
}

fn caddy(site: &Site, command: &mut Command) {
    let transport = json!({"protocol": "http", "keep_alive": {"max_idle_conns_per_host": 128}});
    let handler = json!({"handler": "reverse_proxy", "upstreams": [{"dial": site.backend}], "transport": transport});
    let mut server = json!({
        "listen": [site.address],
        "protocols": ["h1", "h2"],
        "automatic_https": {"disable": true},
        "logs": {},
        "routes": [{"match": [{"host": [HOST]}], "handle": [handler]}],
    });
    if site.pem.is_some() {
        server["tls_connection_policies"] = json!([{}]);
    }
    let files = Vec::from_iter(site.pem.map(|pem| json!({"certificate": pem, "key": pem})));
    let config = json!({
        "admin": {"disabled": true, "config": {"persist": false}},
        "logging": {"logs": {"default": {"writer": {"output": "stdout"}, "encoder": {"format": "json"}}}},
        "apps": {"http": {"servers": {"public": server}}, "tls": {"certificates": {"load_files": files}}},
    });
    command.args(["run", "--config", &site.write("caddy.json", config)]);
    command.env("XDG_DATA_HOME", site.folder).env("XDG_CONFIG_HOME", site.folder);
}

/// Traefik reads YAML, of which JSON is a part.
fn traefik(site: &Site, command: &mut Command) {
    let mut routes = json!({"http": {
        "routers": {"web": {"rule": format!("Host(`{HOST}`)"), "service": "web"}},
        "services": {"web": {"loadBalancer": {"servers": [{"url": format!("http://{}", site.backend)}]}}},
    }});
    if let Some(pem) = site.pem {
        routes["http"]["routers"]["web"]["tls"] = json!({});
        routes["tls"] = json!({"certificates": [{"certFile": pem, "keyFile": pem}]});
    }
    let config = json!({
        "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
        "entryPoints": {"public": {"address": site.address}},
        "providers": {"file": {"filename": site.write("routes.yaml", routes)}},
        "accessLog": {"bufferingSize": 100},
    });
    command.args(["--configFile", &site.write("traefik.yaml", config)]);
}
