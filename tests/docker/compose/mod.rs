//! Compose files, run by Longshore alone and beside the real Compose.

pub mod comparison;
pub mod running;
pub mod takeover;

use std::process::Command;

use crate::kit::docker::{labelled, try_docker};
use crate::kit::*;

/// `.ci/install` gives Compose this name, because the `docker-compose` of many systems is the old one.
pub const PROGRAM: &str = "docker-compose-5";

/// A project in the host's folder `app`. What it has in Docker is removed when it is dropped.
pub struct Project {
    pub name: String,
    folder: std::path::PathBuf,
}

impl Project {
    pub fn new(host: &Host, text: &str) -> Project {
        let project =
            Project { name: format!("longshore-test-{:012x}", fastrand::u64(..1 << 48)), folder: host.path("app") };
        project.write(host, text);
        project
    }

    /// `IMAGE` in the text stands for the tests' image.
    pub fn write(&self, host: &Host, text: &str) {
        host.write("app/compose.yaml", format!("name: {}\n{}", self.name, text.replace("IMAGE", image::name())));
    }

    #[track_caller]
    pub fn compose(&self, args: &[&str]) {
        let output = Command::new(PROGRAM).args(args).current_dir(&self.folder).env_remove("PWD").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn label(&self) -> String {
        format!("com.docker.compose.project={}", self.name)
    }

    /// The ids of the service's running containers, whoever has started them.
    pub fn running(&self, service: &str) -> Vec<String> {
        labelled(&["ps", "--filter", &format!("label=com.docker.compose.service={service}")], &self.label())
    }

    /// Runs a script in the service's container.
    pub fn exec(&self, service: &str, script: &str) -> Result<String, String> {
        try_docker(&["exec", self.running(service).first().ok_or("it does not run")?, "bash", "-c", script])
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // Longshore's containers go first, so that the anonymous volumes go with Compose's.
        let mut containers = labelled(&["ps", "--all"], &self.label());
        containers
            .sort_by_key(|id| !docker::try_docker(&["inspect", id]).is_ok_and(|json| json.contains("longshore.host")));
        for id in containers {
            let _ = try_docker(&["rm", "--force", "--volumes", &id]);
        }
        for kind in ["network", "volume"] {
            labelled(&[kind, "ls"], &self.label()).iter().for_each(|id| drop(try_docker(&[kind, "rm", id])));
        }
    }
}

/// A host and a project, dropped in the order in which their containers must go.
pub struct Site {
    pub host: Host,
    pub project: Project,
}

impl Site {
    pub fn new(text: &str) -> Site {
        let host = Host::started();
        Site { project: Project::new(&host, text), host }
    }
}

/// Runs the command that a refusal names.
pub fn follow_advice(refusal: &str) {
    let command = refusal.split('`').find(|part| part.starts_with("docker stop")).unwrap();
    assert!(Command::new("sh").args(["-c", command]).output().unwrap().status.success(), "{command}");
}
