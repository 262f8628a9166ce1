//! Task cgroups as slices, for a Docker whose cgroups systemd manages.
//!
//! A slice with systemd's default dependencies is stopped when a shutdown begins, and its containers with it, before
//! the drain and in no order. A transient slice keeps those dependencies whatever it is told, until the next
//! `daemon-reload`. So each slice has a unit file, which systemd reads when the slice is first named.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::limits::Limits;
use crate::adapters::linux::sandbox::runs_in;
use crate::adapters::linux::systemd;
use crate::adapters::linux::systemd::{Unit, systemctl};
use crate::model::RunId;

/// A reboot empties it.
const UNITS: &str = "/run/systemd/system";
/// Release 0.1.0 made transient slices, and their tasks may still run.
const TRANSIENT: &str = "/run/systemd/transient";

pub struct Slices {
    prefix: String,
}

impl Slices {
    /// They are directly under `system.slice`, where Docker's own containers are and which no shutdown stops.
    pub fn new(prefix: &str) -> Slices {
        Slices { prefix: format!("system-{prefix}") }
    }

    fn name(&self, run: &RunId) -> String {
        format!("{}{}.slice", self.prefix, run.flat())
    }

    fn files(&self, run: &RunId) -> [PathBuf; 2] {
        [UNITS, TRANSIENT].map(|folder| Path::new(folder).join(self.name(run)))
    }

    pub async fn start(&self, run: &RunId, limits: &Limits) -> io::Result<String> {
        let (name, text) = (self.name(run), unit_file(run, limits));
        let [file, _] = self.files(run);
        // Each of the run's containers asks, and systemd may be reading the file for the first.
        if fs::read_to_string(&file).ok().as_ref() != Some(&text) {
            fs::write(&file, text)?;
            fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        }
        systemctl(&["start", &name]).await?;
        Ok(name)
    }

    pub async fn remove(&self, run: &RunId) -> io::Result<()> {
        let [file, transient] = self.files(run);
        if file.exists() || transient.exists() {
            systemctl(&["stop", &self.name(run)]).await?;
        }
        super::unless_missing(fs::remove_file(file))
    }

    pub fn runs(&self) -> Vec<RunId> {
        [UNITS, TRANSIENT].into_iter().flat_map(|folder| runs_in(Path::new(folder), &self.prefix, ".slice")).collect()
    }

    /// Takes the default dependencies off the transient slices, which disturbs no container.
    pub async fn leave_to_the_drain(&self) -> io::Result<()> {
        let transient = runs_in(Path::new(TRANSIENT), &self.prefix, ".slice");
        let names: Vec<_> = transient.iter().map(|run| self.name(run)).collect();
        if systemd::show(&names, "Id,Conflicts").await?.iter().any(Unit::stops_at_shutdown) {
            systemctl(&["daemon-reload"]).await?;
        }
        Ok(())
    }
}

fn unit_file(run: &RunId, limits: &Limits) -> String {
    format!(
        "[Unit]\nDescription=Longshore task {}\nDefaultDependencies=no\n\n[Slice]\n{}",
        run.task,
        limits.slice_section()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::TaskDefinition;

    #[test]
    fn a_slice_is_under_the_system_slice_and_has_no_default_dependencies() {
        let run = RunId::from_flat("1b_2").unwrap();
        assert_eq!(Slices::new("longshore_0a_").name(&run), "system-longshore_0a_1b_2.slice");
        assert_eq!(
            unit_file(&run, &Limits::of(&TaskDefinition::new("web".parse().unwrap(), Vec::new()))),
            "[Unit]\nDescription=Longshore task 1b\nDefaultDependencies=no\n\n[Slice]\nCPUWeight=1\n"
        );
    }
}
