//! What the tests of routes share: public ports on loopback, certificates, curl, and this machine's programs in tasks.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::process::{Finished, Process};
use super::{Host, With, http, sh, task};

/// The host name of the tests' routes. No test looks it up.
pub const SITE: &str = "shop.test";

/// The agent's `ingress.http` and `ingress.https`.
#[derive(Clone, Copy)]
pub struct Public {
    pub http: u16,
    pub https: u16,
}

impl Public {
    pub fn new() -> Public {
        Public { http: http::free_port(), https: http::free_port() }
    }

    pub fn config(self) -> String {
        format!("[ingress]\nhttp = \"127.0.0.1:{}\"\nhttps = \"127.0.0.1:{}\"\n", self.http, self.https)
    }

    /// Requests the site over HTTPS.
    pub fn https(self, flags: &[&str]) -> Finished {
        curl(&format!("https://{SITE}:{}/", self.https), flags)
    }
}

/// Requests a URL from loopback, whatever its host is. A status of 400 or more is a failure.
pub fn curl(url: &str, flags: &[&str]) -> Finished {
    let mut command = Command::new("curl");
    command.args(["--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", "--connect-to", "::127.0.0.1:"]);
    Process::spawn(command.args(flags).arg(url)).finish()
}

/// Returns a new self-signed certificate and its key, in PEM.
pub fn self_signed(name: &str) -> (String, String) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    // A client that trusts two such certificates tells them apart by their subjects.
    params.distinguished_name.push(rcgen::DnType::CommonName, format!("test {}", fastrand::u64(..)));
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

/// Returns the real path of a program on the `PATH`.
pub fn program(name: &str) -> PathBuf {
    which::which(name).unwrap_or_else(|_| panic!("the test needs {name}")).canonicalize().unwrap()
}

/// A task that runs a script with this machine's libraries and these `paths`, each read-only and in its own place.
pub fn borrowing(script: &str, paths: &[&Path]) -> Value {
    let mut paths: Vec<_> = paths.iter().copied().filter(|path| !path.starts_with("/usr")).collect();
    paths.extend(["/usr", "/lib"].map(Path::new));
    paths.dedup();
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for (index, path) in paths.iter().enumerate() {
        mounts.push(json!({"sourceVolume": format!("v{index}"), "containerPath": path, "readOnly": true}));
        volumes.push(json!({"name": format!("v{index}"), "host": {"sourcePath": path}}));
    }
    task([sh("main", script).with(json!({"mountPoints": mounts}))]).with(json!({"volumes": volumes}))
}

/// The same with this machine's Python and its packages. `script` is given the interpreter's path.
pub fn borrowing_python(script: impl FnOnce(&str) -> String, paths: &[&Path]) -> Value {
    let program = "import sys; print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')";
    let printed = Process::spawn(Command::new("python3").args(["-c", program])).finish().exits(0).stdout;
    let [python, prefix, base] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    borrowing(&script(python), &[&[prefix, base].map(Path::new), paths].concat())
}

impl Host {
    /// Puts a new certificate for the site in the secrets `crt` and `key`, and a copy in the file `copy`.
    pub fn renew_secrets(&self, copy: &str) {
        let (certificate, key) = self_signed(SITE);
        self.write(copy, &certificate);
        self.write("state/secrets/crt", certificate);
        self.write("state/secrets/key", key);
    }
}
