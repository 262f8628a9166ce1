//! Reads one service into a workload of one container. Each submodule reads a group of its keys into a [`Draft`].

mod build;
mod dependencies;
mod environment;
mod health;
mod limits;
mod linux;
mod mounts;
mod network;
mod ports;
mod process;
mod workload;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use serde_json::Value;

pub use self::dependencies::COMPLETED;
use super::interpolate::Variables;
use super::load::Loader;
use super::resources::Resources;
use super::{paths, values};
use crate::base::json::merge;
use crate::input::field::{Field, Object};
use crate::input::findings::NamedMapping;
use crate::spec::{
    Bindings, Build, ContainerDefinition, DockerOptions, Image, Name, NeedOptions, TaskDefinition, Workload,
};

/// What a service can refer to.
pub struct Context<'a> {
    pub project: &'a Name,
    pub loader: &'a RefCell<Loader>,
    pub resources: &'a Resources,
    /// The services that run, and those that a profile leaves out.
    pub enabled: BTreeSet<&'a str>,
    pub disabled: BTreeSet<&'a str>,
    /// The services that another waits for to complete.
    pub awaited: BTreeSet<&'a str>,
    /// The builds of the services that have been read, each with its service.
    pub builds: Vec<(String, Build)>,
}

impl Context<'_> {
    /// Resolves a path from the folder of the file that has the field.
    fn resolve(&self, field: &Field<'_>, written: &str) -> PathBuf {
        paths::resolve(&self.loader.borrow().file(field.node()).folder, written)
    }

    fn variables(&self, field: &Field<'_>) -> Rc<Variables> {
        self.loader.borrow().file(field.node()).variables.clone()
    }
}

/// The parts of a workload, as far as they have been read.
struct Draft {
    /// This gets its container last.
    task: TaskDefinition,
    container: ContainerDefinition,
    options: DockerOptions,
    needs: NeedOptions,
    csi_volumes: Bindings,
    named_ports: Vec<NamedMapping>,
}

impl Draft {
    /// Passes the fields of a JSON object on to Docker's `HostConfig`, unless they are null or empty.
    fn pass_to_host(&mut self, fields: Value) {
        for (key, value) in values::api_fields(fields) {
            merge(&mut self.options.request.entry("HostConfig").or_insert(Value::Null)[key], value);
        }
    }

    /// Has the container's field at `path` hidden, if a variable's value has been put into `field`.
    fn hide_if_interpolated(&mut self, path: &str, field: &Field<'_>) {
        if [field.node()].into_iter().chain(field.node().items()).any(|node| node.origin.template.is_some()) {
            self.options.private.insert(path.to_owned());
        }
    }

    fn finish(self) -> TaskDefinition {
        let container = ContainerDefinition { docker: Some(Box::new(self.options)), ..self.container };
        TaskDefinition { containers: vec![container], ..self.task }
    }
}

/// Returns the name by which Longshore knows a service, which cannot have dots.
pub fn name_of(key: &str) -> Option<Name> {
    Name::of_volume(key).ok().and_then(|_| key.parse().ok().or_else(|| Name::nearest(key)))
}

pub fn read(key: &str, field: &Field<'_>, context: &mut Context<'_>) -> Option<(Name, Workload)> {
    let Some(name) = name_of(key) else {
        return field.reject("this is not a service's name; use letters, digits, dots, hyphens and underscores");
    };
    if name.as_str() != key {
        field.note_mapped(format!("Longshore's commands know service {key} as {name}"));
    }
    let workload = field.object_or_empty(|keys| {
        // A service without an image has its other keys checked all the same.
        let image = build::image(key, field, keys, context);
        let mut draft = Draft {
            task: TaskDefinition::new(name.clone(), Vec::new()),
            container: ContainerDefinition::new(name.clone(), image.or(Image::BUILTIN.parse().ok())?),
            options: DockerOptions {
                project: context.project.to_string(),
                service: key.to_owned(),
                ..Default::default()
            },
            needs: NeedOptions::new(),
            csi_volumes: Bindings::new(),
            named_ports: Vec::new(),
        };
        read_container(keys, context, &mut draft);
        workload::read(&name, context.awaited.contains(key), keys, draft)
    })?;
    Some((name, workload))
}

fn read_container(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) {
    keys.ignore(&["profiles"]);
    values::accept_without_effect(keys, &["develop"], "it is for `docker compose watch`");
    if keys.get("attach").boolean() == Some(false) {
        keys.get("attach").note_mapped("this has no effect, as `up` shows every service's output");
    }
    values::refuse(
        keys,
        &["pre_start", "post_start", "pre_stop"],
        "do that in the entrypoint, or in a service of its own",
    );
    values::refuse(keys, &["provider", "models"], "run it as a service with an image");
    values::refuse(keys, &["use_api_socket"], "mount /var/run/docker.sock instead");
    values::refuse(keys, &["credential_spec", "cpu_count", "cpu_percent"], "it is for Windows, so remove it");

    build::read_pull_policy(keys, draft);
    process::read(keys, draft);
    environment::read(keys, context, draft);
    health::read(&keys.get("healthcheck"), draft);
    dependencies::read(keys, context, draft);
    network::read(keys, context, draft);
    ports::read(keys, draft);
    mounts::read(keys, context, draft);
    linux::read(keys, context, draft);
    limits::read(keys, draft);
}
