//! A host with a Docker of its own, in namespaces that have no route out. A test may change its network at will.

use std::process::Command;

use super::process::Process;
use super::{Host, image, until};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docker/kit/isolated-host");

pub struct IsolatedHost {
    pub host: Host,
    /// The script, which ends every process of the host when it is signalled.
    script: Option<Process>,
}

impl IsolatedHost {
    /// Starts Docker, and gives it the tests' image. It starts no agent.
    pub fn start() -> IsolatedHost {
        let mut host = Host::new();
        let script = Process::spawn(Command::new(SCRIPT).arg(host.path("isolated")));
        until("the isolated host runs", || host.read("isolated/init.pid").ends_with('\n'));
        let (init, folder) = (host.read("isolated/init.pid"), host.path(""));
        let enter = ["nsenter", "--target", init.trim(), "--net", "--pid", "--mount"];
        host.launcher = enter.map(str::to_owned).into_iter().chain([format!("--wdns={}", folder.display())]).collect();
        // nsenter forks, and its child must die with it.
        host.launcher.extend(
            ["setpriv", "--pdeathsig", "KILL", "env", "-u", "DOCKER_HOST", "-u", "DOCKER_CONTEXT"].map(str::to_owned),
        );

        let isolated = IsolatedHost { host, script: Some(script) };
        until("its Docker answers", || isolated.spawn(&["docker", "version"]).finish().code == Some(0));
        std::fs::write(isolated.host.path("image.tar"), &*image::ARCHIVE).unwrap();
        isolated
            .spawn(&["docker", "import", "--change", "ENV PATH=/bin", "image.tar", image::name()])
            .finish()
            .exits(0);
        isolated
    }

    /// Runs a program on the host.
    pub fn spawn(&self, words: &[&str]) -> Process {
        let launcher = &self.host.launcher;
        Process::spawn(Command::new(&launcher[0]).args(&launcher[1..]).args(words))
    }
}

impl Drop for IsolatedHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.host.call(&["ps", "--all", "--system"]).stdout);
        }
        if let Some(script) = self.script.take() {
            script.signal(rustix::process::Signal::TERM);
            script.finish();
        }
        self.host.launcher.clear();
    }
}
