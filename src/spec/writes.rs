//! What a task can write that outlasts it: folders and files of the host, and shared Docker volumes.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use super::{Bindings, ContainerDefinition, Image, Name, TaskDefinition, VolumeSource};

/// A place where data outlasts a task. CSI volumes have rules of their own, and are not among these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data<'a> {
    Path(&'a str),
    Volume(&'a Name),
}

impl Data<'_> {
    /// Whether the two are one place, or one is a folder that holds the other.
    fn overlaps(self, other: Data<'_>) -> bool {
        match (self, other) {
            (Data::Path(one), Data::Path(other)) => {
                Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
            }
            (one, other) => one == other,
        }
    }
}

impl fmt::Display for Data<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Data::Path(path) => write!(f, "host path {path}"),
            Data::Volume(name) => write!(f, "Docker volume {name}"),
        }
    }
}

/// A task's writable mounts of data, each with the container that has it.
pub struct Writes<'a> {
    family: &'a Name,
    mounts: Vec<(Data<'a>, &'a ContainerDefinition)>,
}

impl<'a> Writes<'a> {
    /// `special` has the host's paths that are known to be sockets or devices, which are not data.
    pub fn of(task: &'a TaskDefinition, csi: &Bindings, special: &BTreeSet<String>) -> Writes<'a> {
        let mut mounts = Vec::new();
        for container in &task.containers {
            for mount in
                container.mount_points.iter().filter(|it| !it.read_only && !csi.contains_key(&it.source_volume))
            {
                let Some(volume) = task.volumes.iter().find(|volume| volume.name == mount.source_volume) else {
                    continue;
                };
                match &volume.source {
                    VolumeSource::Host { path } | VolumeSource::Beside { path, .. } if !special.contains(path) => {
                        mounts.push((Data::Path(path), container));
                    }
                    VolumeSource::Shared { .. } => mounts.push((Data::Volume(&volume.name), container)),
                    _ => {}
                }
            }
        }
        Writes { family: &task.family, mounts }
    }

    pub fn all(&self) -> impl Iterator<Item = Data<'a>> {
        self.mounts.iter().map(|(data, _)| *data)
    }

    pub fn first(&self) -> Option<Data<'a>> {
        self.all().next()
    }

    /// Data that both tasks write.
    pub fn shared_with(&self, other: &Writes<'_>) -> Option<Data<'a>> {
        self.all().find(|data| other.all().any(|theirs| data.overlaps(theirs)))
    }

    /// Data that this one-off would write with the very program that `server` writes it with. A backup has another
    /// command. A stack may have overridden the server's command, so in the same family the image's own counts too.
    pub fn doubled_with(&self, server: &Writes<'_>) -> Option<Data<'a>> {
        let repository = |image: &Image| image.familiar().parse().map(|it: Image| it.repository().to_owned()).ok();
        let is_same_program = |ours: &ContainerDefinition, theirs: &ContainerDefinition| {
            let is_same_family = self.family == server.family;
            (is_same_family || repository(&ours.image) == repository(&theirs.image))
                && ours.entry_point == theirs.entry_point
                && (ours.command == theirs.command || (is_same_family && ours.command.is_empty()))
        };
        let is_doubled = |(data, ours): &&(Data<'a>, &ContainerDefinition)| {
            server.mounts.iter().any(|(other, theirs)| data.overlaps(*other) && is_same_program(ours, theirs))
        };
        self.mounts.iter().find(is_doubled).map(|(data, _)| *data)
    }
}

/// What is said to a one-off that would be a second writer beside `server`.
pub fn second_writer(server: &str, data: Data<'_>) -> String {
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

    fn writes(task: &TaskDefinition) -> Writes<'_> {
        Writes::of(task, &Bindings::new(), &["/run/db.sock".to_owned()].into())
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
    fn only_the_servers_own_program_doubles_it() {
        let server = task("db", "/srv/db", false, &["postgres", "-c", "jit=off"]);
        let doubles =
            |family, command| writes(&task(family, "/srv/db", false, command)).doubled_with(&writes(&server)).is_some();
        assert!(doubles("db", &[]) && doubles("copy", &["postgres", "-c", "jit=off"]));
        assert!(!doubles("db", &["pg_dump"]) && !doubles("shell", &[]));
    }
}
