//! Finds the persistent data that a task can write, so that two tasks do not corrupt it by writing at once.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use super::{Bindings, ContainerDefinition, Name, TaskDefinition, VolumeSource};

/// A host path or a shared Docker volume, where data outlasts a task. CSI volumes are not included, because their
/// access modes say who may share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataLocation<'a> {
    Path(&'a str),
    Volume(&'a Name),
}

impl DataLocation<'_> {
    /// Whether the two are the same location, or one is a folder that contains the other.
    fn overlaps(self, other: DataLocation<'_>) -> bool {
        match (self, other) {
            (DataLocation::Path(one), DataLocation::Path(other)) => {
                Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
            }
            (one, other) => one == other,
        }
    }
}

impl fmt::Display for DataLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DataLocation::Path(path) => write!(f, "host path {path}"),
            DataLocation::Volume(name) => write!(f, "Docker volume {name}"),
        }
    }
}

/// A task's writable mounts of persistent data, each with the container that mounts it.
pub struct WritableMounts<'a> {
    family: &'a Name,
    mounts: Vec<(DataLocation<'a>, &'a ContainerDefinition)>,
}

impl<'a> WritableMounts<'a> {
    /// Finds the task's mounts. `special_files` has the host paths that are known to be sockets or devices, which hold
    /// no data.
    pub fn of(task: &'a TaskDefinition, csi: &Bindings, special_files: &BTreeSet<String>) -> WritableMounts<'a> {
        let mut mounts = Vec::new();
        for container in &task.containers {
            for mount in &container.mount_points {
                if mount.read_only || csi.contains_key(&mount.source_volume) {
                    continue;
                }
                let Some(volume) = task.volumes.iter().find(|volume| volume.name == mount.source_volume) else {
                    continue;
                };
                match &volume.source {
                    VolumeSource::Host { path } | VolumeSource::Beside { path, .. }
                        if !special_files.contains(path) =>
                    {
                        mounts.push((DataLocation::Path(path), container));
                    }
                    VolumeSource::Shared { .. } => mounts.push((DataLocation::Volume(&volume.name), container)),
                    _ => {}
                }
            }
        }
        WritableMounts { family: &task.family, mounts }
    }

    /// Returns the data of each mount.
    pub fn all(&self) -> impl Iterator<Item = DataLocation<'a>> {
        self.mounts.iter().map(|(data, _)| *data)
    }

    pub fn first(&self) -> Option<DataLocation<'a>> {
        self.all().next()
    }

    /// Returns data that both tasks write.
    pub fn shared_with(&self, other: &WritableMounts<'_>) -> Option<DataLocation<'a>> {
        self.all().find(|data| other.all().any(|theirs| data.overlaps(theirs)))
    }

    /// Returns data that this one-off task would write with the same program as `server` does, as a second copy of a
    /// database would. A backup of that data has another command, and so is allowed.
    pub fn same_program_conflict(&self, server: &WritableMounts<'_>) -> Option<DataLocation<'a>> {
        let is_same_family = self.family == server.family;
        let is_same_program = |ours: &ContainerDefinition, theirs: &ContainerDefinition| {
            let is_same_image = is_same_family || ours.image.has_same_repository(&theirs.image);
            // A stack may have overridden the server's command, so within one family the image's default command
            // counts as the same too.
            let is_same_command = ours.command == theirs.command || (is_same_family && ours.command.is_empty());
            is_same_image && ours.entry_point == theirs.entry_point && is_same_command
        };
        for (data, ours) in &self.mounts {
            if server.mounts.iter().any(|(other, theirs)| data.overlaps(*other) && is_same_program(ours, theirs)) {
                return Some(*data);
            }
        }
        None
    }
}

/// Returns the error message for a one-off task that would be a second writer beside `server`.
pub fn second_writer_message(server: &str, data: DataLocation<'_>) -> String {
    format!(
        "{server} runs this very command on {data}, and two at once could corrupt it; give another command after `--`, \
         stop {server} first, or give it `update: overlap` if it can share its data"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::input;

    fn task(family: &str, path: &str, read_only: bool, command: &[&str]) -> TaskDefinition {
        let mounts = json!([{"sourceVolume": "data", "containerPath": "/data", "readOnly": read_only}]);
        let container = json!({"name": "main", "image": "postgres:15", "command": command, "mountPoints": mounts});
        let volumes = json!([{"name": "data", "host": {"sourcePath": path}}]);
        input::task_from(&json!({"family": family, "containerDefinitions": [container], "volumes": volumes}))
            .unwrap()
            .value
    }

    fn writes(task: &TaskDefinition) -> WritableMounts<'_> {
        WritableMounts::of(task, &Bindings::new(), &["/run/db.sock".to_owned()].into())
    }

    #[test]
    fn a_folder_overlaps_itself_and_what_it_holds() {
        let db = task("db", "/srv/db", false, &[]);
        for (path, read_only, is_shared) in
            [("/srv/db/", false, true), ("/srv", false, true), ("/srv/db2", false, false), ("/srv/db", true, false)]
        {
            let other = task("other", path, read_only, &[]);
            assert_eq!(writes(&db).shared_with(&writes(&other)).is_some(), is_shared, "{path}");
        }
        assert_eq!(writes(&task("db", "/run/db.sock", false, &[])).first(), None);
    }

    #[test]
    fn only_the_servers_own_program_is_a_second_writer() {
        let server = task("db", "/srv/db", false, &["postgres", "-c", "jit=off"]);
        let doubles = |family, command| {
            writes(&task(family, "/srv/db", false, command)).same_program_conflict(&writes(&server)).is_some()
        };
        assert!(doubles("db", &[]) && doubles("copy", &["postgres", "-c", "jit=off"]));
        assert!(!doubles("db", &["pg_dump"]) && !doubles("shell", &[]));
    }
}
