//! A real sshd on loopback, at which root can log in with a key of the test's own.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::process::Process;
use super::{Host, http, until};

/// sshd needs a user and a folder of its own, so it gets private copies of `/etc/passwd` and `/run`.
const START: &str = r#"mount -t tmpfs tmpfs /run && mkdir -m 755 /run/sshd && mount --bind passwd /etc/passwd &&
    exec "$(command -v sshd)" -D -e -f "$PWD/sshd_config""#;

pub struct Sshd {
    port: u16,
    server: Process,
    dir: TempDir,
}

impl Sshd {
    pub fn start() -> Sshd {
        let (dir, port) =
            (tempfile::Builder::new().prefix("longshore-test-sshd").tempdir().unwrap(), http::free_port());
        let home = dir.path().display();
        let write = |name: &str, content: String| fs::write(dir.path().join(name), content).unwrap();
        for key in ["host_key", "user_key"] {
            Process::spawn(
                Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", key]).current_dir(&dir),
            )
            .finish()
            .exits(0);
        }
        write("passwd", format!("root:*:0:0::{home}:/bin/bash\nsshd:*:65534:65534::/run/sshd:/bin/false\n"));
        // Start-up files do print things, and the tunnel must bear that.
        write(".bashrc", "echo Welcome\n".to_owned());
        let programs = Path::new(env!("CARGO_BIN_EXE_longshore")).parent().unwrap().display();
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host_key\nAuthorizedKeysFile {home}/user_key.pub\n\
                 PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
                 DisableForwarding yes\nSetEnv PATH={programs}:/usr/bin:/bin\n"
            ),
        );
        let host_key = fs::read_to_string(dir.path().join("host_key.pub")).unwrap();
        write("known_hosts", format!("[127.0.0.1]:{port} {host_key}"));
        write(
            "config",
            format!(
                "Host box\nHostName 127.0.0.1\nHost *\nIdentityFile {home}/user_key\n\
                 UserKnownHostsFile {home}/known_hosts\nBatchMode yes\n"
            ),
        );
        // ssh finds its user's configuration through the password file, so this stands in for that.
        write("ssh", format!("#!/bin/sh\nPATH=${{PATH#*:}} exec ssh -F {home}/config \"$@\"\n"));
        fs::set_permissions(dir.path().join("ssh"), fs::Permissions::from_mode(0o755)).unwrap();
        let mut server = Process::spawn(Command::new("unshare").args(["--mount", "sh", "-c", START]).current_dir(&dir));
        until("sshd listens", || {
            assert!(!server.has_exited(), "{}", server.stderr());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Sshd { port, server, dir }
    }

    /// The address has a name that only the user's own configuration knows.
    pub fn address(&self) -> String {
        format!("ssh://root@box:{}", self.port)
    }

    pub fn logins(&self) -> usize {
        self.server.stderr().matches("Accepted publickey").count()
    }

    /// A machine with no agent, whose commands go through this server to the agent of `host`.
    pub fn laptop_for(&self, host: &Host) -> Host {
        let mut laptop = Host::new();
        laptop.environment.extend([
            ("PATH", format!("{}:{}", self.dir.path().display(), env::var("PATH").unwrap())),
            ("LONGSHORE_HOST", self.address()),
            ("LONGSHORE_STATE_DIR", host.path("state").display().to_string()),
            ("SUDO_USER", "developer".to_owned()),
        ]);
        laptop
    }
}
