//! Creates task cgroups as systemd slices, for Docker's `systemd` cgroup driver.
//!
//! When a shutdown begins, systemd stops every slice that has the default dependencies, together with its containers.
//! That would happen before the drain and in no particular order. A transient slice keeps those dependencies until the
//! next `daemon-reload`, even if it is created without them. So each slice gets a unit file, which systemd loads when
//! the slice is first used.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::limits::Limits;
use crate::adapters::linux::files::{ignore_not_found, runs_in};
use crate::adapters::linux::systemd;
use crate::adapters::linux::systemd::{Unit, systemctl};
use crate::model::RunId;

/// The directory for the slices' unit files. A reboot empties it.
const UNIT_DIR: &str = "/run/systemd/system";
/// systemd's directory for transient units. Release 0.1.0 created transient slices, whose tasks may still be running.
const TRANSIENT_DIR: &str = "/run/systemd/transient";

/// The slices of one agent.
pub struct Slices {
    prefix: String,
}

impl Slices {
    /// Names the slices as children of `system.slice`, which also holds Docker's other containers, and which systemd
    /// does not stop at shutdown.
    pub fn new(prefix: &str) -> Slices {
        Slices { prefix: format!("system-{prefix}") }
    }

    fn name(&self, run: &RunId) -> String {
        format!("{}{}.slice", self.prefix, run.flat())
    }

    /// Writes the slice's unit file, starts the slice and returns its name.
    pub async fn start(&self, run: &RunId, limits: &Limits) -> io::Result<String> {
        let name = self.name(run);
        let file = Path::new(UNIT_DIR).join(&name);
        let text = unit_file(run, limits);
        // This is called for each of the run's containers. An unchanged file is not rewritten, because systemd may
        // still be reading it for an earlier call.
        if fs::read_to_string(&file).ok().as_ref() != Some(&text) {
            fs::write(&file, text)?;
            fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        }
        systemctl(&["start", &name]).await?;
        Ok(name)
    }

    /// Stops the run's slice, if it has one, and removes its unit file.
    pub async fn remove(&self, run: &RunId) -> io::Result<()> {
        let name = self.name(run);
        let file = Path::new(UNIT_DIR).join(&name);
        if file.exists() || Path::new(TRANSIENT_DIR).join(&name).exists() {
            systemctl(&["stop", &name]).await?;
        }
        ignore_not_found(fs::remove_file(file))
    }

    /// Lists the runs that have a slice.
    pub fn runs(&self) -> Vec<RunId> {
        [UNIT_DIR, TRANSIENT_DIR].into_iter().flat_map(|dir| runs_in(Path::new(dir), &self.prefix, ".slice")).collect()
    }

    /// Reloads systemd if a transient slice still has the default dependencies. The reload removes those, and does not
    /// disturb any container.
    pub async fn exempt_transient_from_shutdown(&self) -> io::Result<()> {
        let transient = runs_in(Path::new(TRANSIENT_DIR), &self.prefix, ".slice");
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
