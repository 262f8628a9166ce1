//! Real servers that others wrote, each on a loopback port of its own: a registry, and moto in the place of AWS.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::docker::{docker, try_docker};
use super::process::Process;
use super::{eventually, image};

pub const USER: &str = "ann";
pub const PASSWORD: &str = "c4nary-passw0rd";
const PASSWORD_BCRYPT: &str = "$2b$04$XndaOU26xHGeuULoIh00Y.0x0Wd6QB6QGMKzv4Gp2KrMZ9jkRRZP.";
pub const REGISTRY: &str = "docker-registry";
pub const MOTO: &str = "moto_server";

/// Both servers take port 0, and log which one they got.
fn address_of(server: &Process) -> String {
    eventually("the server listens", || {
        let log = server.stderr() + &server.stdout();
        let port = log
            .split("127.0.0.1:")
            .skip(1)
            .filter_map(|rest| rest.split_once(|c: char| !c.is_ascii_digit()))
            .find(|(port, _)| *port != "0")?
            .0;
        Some(format!("127.0.0.1:{port}")).filter(|address| TcpStream::connect(address).is_ok())
    })
}

/// Gives the body of the answer.
#[track_caller]
pub fn http(address: &str, request: &str, headers: &str, body: &str) -> String {
    let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(server, "{request} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len())
        .unwrap();
    server.read_to_string(&mut answer).unwrap();
    assert!(answer.split(' ').nth(1) == Some("200"), "{request}: {answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// A registry that wants a password. Make it before the host that uses it.
pub struct PrivateRegistry {
    pub address: String,
    server: Option<Process>,
    pushed: Vec<String>,
    dir: TempDir,
}

impl PrivateRegistry {
    pub fn start() -> PrivateRegistry {
        let dir = tempfile::tempdir().unwrap();
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.path().join("data")}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"htpasswd": {"realm": "test", "path": dir.path().join("users")}},
        });
        std::fs::write(dir.path().join("users"), format!("{USER}:{PASSWORD_BCRYPT}\n")).unwrap();
        std::fs::write(dir.path().join("registry.yaml"), config.to_string()).unwrap();
        let server = Process::spawn(Command::new(REGISTRY).arg("serve").arg(dir.path().join("registry.yaml")));
        let registry = PrivateRegistry { address: address_of(&server), server: Some(server), pushed: Vec::new(), dir };
        docker(&[
            "--config",
            registry.dir.path().to_str().unwrap(),
            "login",
            "-u",
            USER,
            "-p",
            PASSWORD,
            &registry.address,
        ]);
        registry
    }

    /// What `docker login` has written.
    pub fn config_json(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("config.json")).unwrap()
    }

    /// Puts an image with `VERSION` in its environment in the registry, and changes nothing on the host.
    pub fn push(&mut self, name: &str, version: &str) -> String {
        let (image, draft) = (format!("{}/{name}:1", self.address), image::import(&format!("ENV VERSION={version}")));
        let before = try_docker(&["image", "inspect", "--format", "{{.Id}}", &image]).ok();
        docker(&["tag", &draft, &image]);
        docker(&["--config", self.dir.path().to_str().unwrap(), "push", &image]);
        let id = docker(&["image", "inspect", "--format", "{{.Id}}", &image]);
        docker(&["rmi", "--force", &id]);
        before.inspect(|before| drop(docker(&["tag", before, &image])));
        self.pushed.push(id);
        image
    }

    pub fn stop(&mut self) {
        self.server = None;
    }
}

impl Drop for PrivateRegistry {
    fn drop(&mut self) {
        self.pushed.iter().for_each(|id| drop(try_docker(&["rmi", "--force", id])));
    }
}

pub struct Moto {
    pub address: String,
    _server: Process,
}

impl Moto {
    pub const REGION: &str = "eu-west-1";

    pub fn start() -> Moto {
        let server = Process::spawn(
            Command::new(MOTO).args(["-H", "127.0.0.1", "-p", "0"]).env("AWS_EC2_METADATA_DISABLED", "true"),
        );
        Moto { address: address_of(&server), _server: server }
    }

    /// moto tells the service and the region by the scope of a signature, which it does not check yet.
    pub fn send(&self, service: &str, request: &str, headers: &str, body: &str) -> String {
        let scope = format!(
            "Credential=setup/20260101/{}/{service}/aws4_request, SignedHeaders=host, Signature=0",
            Moto::REGION
        );
        http(&self.address, request, &format!("Authorization: AWS4-HMAC-SHA256 {scope}\r\n{headers}"), body)
    }

    pub fn call(&self, service: &str, target: &str, body: &Value) -> Value {
        let headers = format!("Content-Type: application/x-amz-json-1.1\r\nX-Amz-Target: {target}\r\n");
        serde_json::from_str(&self.send(service, "POST /", &headers, &body.to_string())).unwrap()
    }

    /// From now on it checks every signature. Gives the one key that it accepts, and its secret.
    pub fn demand_signatures(&self) -> (String, String) {
        let iam = |action: &str, more: &[(&str, &str)]| {
            let form = [&[("Action", action), ("Version", "2010-05-08"), ("UserName", "agent")], more].concat();
            self.send(
                "iam",
                "POST /",
                "Content-Type: application/x-www-form-urlencoded\r\n",
                &serde_urlencoded::to_string(form).unwrap(),
            )
        };
        let policy =
            json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]});
        iam("CreateUser", &[]);
        iam("PutUserPolicy", &[("PolicyName", "all"), ("PolicyDocument", &policy.to_string())]);
        let key = iam("CreateAccessKey", &[]);
        let element =
            |name: &str| key.split_once(&format!("<{name}>")).unwrap().1.split_once('<').unwrap().0.to_owned();
        http(&self.address, "POST /moto-api/reset-auth", "Content-Type: text/plain\r\n", "0");
        (element("AccessKeyId"), element("SecretAccessKey"))
    }
}
