//! Hosts with a Docker each, on a network that has no route out. A test may cut them off and power them off.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use super::process::Process;
use super::{Host, LONG_TIMEOUT, image};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-hosts");

pub struct Lan {
    /// The host at index 0 has the name `h1` and the address 10.213.0.1, and so on.
    pub hosts: Vec<Host>,
    dir: TempDir,
}

pub fn name(index: usize) -> String {
    format!("h{}", index + 1)
}

pub fn address(index: usize) -> String {
    format!("10.213.0.{}", index + 1)
}

impl Lan {
    /// Starts Docker on each host, and gives it the tests' image. It starts no agent.
    pub fn start(count: usize) -> Lan {
        let dir = tempfile::Builder::new().prefix("longshore-test-lan").tempdir().unwrap();
        let mut lan = Lan { hosts: Vec::new(), dir };
        lan.script(&["up", &count.to_string()]);
        for index in 0..count {
            let mut host = Host::new();
            // The script forks, and its child must die with it.
            let enter = ["env", &lan.variable(), SCRIPT, "exec", &name(index), "setpriv", "--pdeathsig", "KILL"];
            host.launcher = enter.map(str::to_owned).into();
            let archive = host.path("image.tar");
            std::fs::write(&archive, &*image::ARCHIVE).unwrap();
            lan.hosts.push(host);
            let import = ["docker", "import", "--change", "ENV PATH=/bin", archive.to_str().unwrap(), image::name()];
            lan.spawn(index, &import).finish().exits(0);
        }
        lan
    }

    fn variable(&self) -> String {
        format!("TEST_HOSTS_DIR={}/hosts", self.dir.path().display())
    }

    /// Runs a command of `tests/test-hosts`, such as `cut h1`, and gives its output.
    #[track_caller]
    pub fn script(&self, words: &[&str]) -> String {
        let script = Process::spawn(Command::new("env").args([&self.variable(), SCRIPT]).args(words));
        script.finish_within(LONG_TIMEOUT).exits(0).stdout
    }

    /// Runs a program on a host.
    pub fn spawn(&self, index: usize, words: &[&str]) -> Process {
        let host = &self.hosts[index];
        Process::spawn(Command::new(&host.launcher[0]).args(&host.launcher[1..]).args(words).current_dir(host.path("")))
    }

    /// Stops a host's Docker, which stops its containers, and starts it again.
    pub fn restart_docker(&self, index: usize) {
        self.script(&["restart-docker", &name(index)]);
    }

    /// Calls the function in the network of the host with this name, or of `lan`. The threads that it spawns stay there.
    pub fn in_network<T: Send>(&self, name: &str, call: impl FnOnce() -> T + Send) -> T {
        let network = File::open(self.script(&["network", name]).trim()).unwrap();
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
                call()
            });
            thread.join().unwrap()
        })
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        for host in &mut self.hosts {
            if std::thread::panicking() {
                eprintln!("{}", host.call(&["ps", "--all", "--system"]).stdout);
            }
            host.launcher.clear();
        }
        let _ = Command::new("env").args([&self.variable(), SCRIPT, "down"]).status();
    }
}
