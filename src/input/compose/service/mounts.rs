//! Reads what a service mounts: `volumes`, `volumes_from`, `tmpfs`, `secrets` and `configs`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use super::{Context, Draft, dependencies};
use crate::input::compose::paths::clean;
use crate::input::compose::resources::{Content, Section, Storage};
use crate::input::compose::values::{self, last_of_each};
use crate::input::field::{Field, Object};
use crate::spec::{
    InlineFile, MountOptions, MountPoint, Name, SecretRef, SecretRefs, Shared, Volume, VolumeSource, digest_of,
};

const PROPAGATIONS: [&str; 6] = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];
/// These tune Docker Desktop's file sharing, and mean nothing on Linux.
const CONSISTENCIES: [&str; 4] = ["cached", "delegated", "consistent", "default"];

struct Mount<'a> {
    source: Source<'a>,
    target: String,
    read_only: bool,
    options: MountOptions,
}

enum Source<'a> {
    Path(VolumeSource),
    Named(&'a Storage),
    Anonymous,
    /// This holds the options of the file system.
    Tmpfs(String),
    Inline(InlineFile),
    Secret(SecretRef),
}

impl<'a> Mount<'a> {
    fn new(source: Source<'a>, target: &str) -> Mount<'a> {
        let target = clean(Path::new(target)).to_string_lossy().into_owned();
        Mount { source, target, read_only: false, options: MountOptions::default() }
    }
}

pub fn read(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) {
    let volume = |entry: &Field<'_>| {
        if entry.is_text() { short(entry, context) } else { entry.object(|keys| long(keys, context)) }
    };
    let (secrets, resources) = (keys.get("secrets"), context.resources);
    let mut mounts = secrets.list(|entry| file(entry, &resources.secrets, SecretRefs::FOLDER));
    mounts.extend(keys.get("configs").list(|entry| file(entry, &resources.configs, "/")));
    mounts.extend(keys.get("tmpfs").list(|entry| {
        let text = entry.trimmed_text()?;
        let (target, options) = text.split_once(':').unwrap_or((&text, ""));
        Some(Mount::new(Source::Tmpfs(options.to_owned()), target))
    }));
    mounts.extend(keys.get("volumes").list(volume));

    let mounts = last_of_each(mounts, |mount| mount.target.clone());
    let among_secrets = mounts.iter().filter(|mount| Path::new(&mount.target).starts_with(SecretRefs::FOLDER));
    let (external, others): (Vec<_>, Vec<_>) = among_secrets.partition(|it| matches!(it.source, Source::Secret(_)));
    if !external.is_empty() && !others.is_empty() {
        secrets.error("external secrets have /run/secrets to themselves; give each other secret a `target` elsewhere");
    }
    let mut tmpfs = BTreeMap::new();
    for mount in mounts {
        add(mount, draft, &mut tmpfs);
    }
    draft.task.volumes = last_of_each(std::mem::take(&mut draft.task.volumes), |volume| volume.name.clone());
    draft.pass_to_host(json!({"Tmpfs": tmpfs}));

    for entry in keys.get("volumes_from").list(|entry| Some(entry.clone())) {
        let Some(text) = entry.trimmed_text() else { continue };
        match (text.strip_prefix("container:"), text.strip_suffix(":ro")) {
            (Some(container), _) => draft.pass_to_host(json!({"VolumesFrom": [container]})),
            (None, Some(service)) => dependencies::share(&entry, service, Shared::ReadOnlyVolumes, context, draft),
            (None, None) => dependencies::share(&entry, text.trim_end_matches(":rw"), Shared::Volumes, context, draft),
        }
    }
}

fn add(
    Mount { source, target, read_only, options }: Mount<'_>,
    draft: &mut Draft,
    tmpfs: &mut BTreeMap<String, String>,
) {
    if options != MountOptions::default() {
        draft.options.mount_options.insert(target.clone(), options);
    }
    let volume = match source {
        Source::Path(source) => Volume { name: name_for(&target), source },
        Source::Named(Storage::Docker(volume)) => volume.clone(),
        Source::Named(Storage::Csi(name, _)) => {
            draft.csi_volumes.insert(name.clone(), name.clone());
            Volume { name: name.clone(), source: VolumeSource::AtLaunch }
        }
        Source::Anonymous => return draft.options.anonymous_volumes.extend([(target, read_only)]),
        Source::Tmpfs(options) => return tmpfs.extend([(target, options)]),
        Source::Inline(file) => return draft.options.files.extend([(target, file)]),
        Source::Secret(secret) => {
            let name =
                target.strip_prefix(SecretRefs::FOLDER).map_or(target.as_str(), |name| name.trim_start_matches('/'));
            return draft.container.secrets.files.extend([(name.to_owned(), secret)]);
        }
    };
    draft.container.mount_points.push(MountPoint {
        source_volume: volume.name.clone(),
        container_path: target,
        read_only,
    });
    draft.task.volumes.push(volume);
}

/// A task names each of its volumes. The name of a host path follows from its target, so that a diff shows which it is.
fn name_for(target: &str) -> Name {
    Name::nearest(&format!("{target:.200}-{:.6}", digest_of(&target))).expect("a digest has letters or digits")
}

fn host_path<'a>(field: &Field<'_>, written: &str, context: &Context<'_>) -> Source<'a> {
    Source::Path(context.loader.borrow().mount_source(field.node(), written))
}

/// Reads `[SOURCE:]TARGET[:OPTIONS]`.
fn short<'a>(field: &Field<'_>, context: &Context<'a>) -> Option<Mount<'a>> {
    let text = field.trimmed_text()?;
    let parts: Vec<_> = text.split(':').collect();
    if parts.len() > 3 || parts.contains(&"") {
        return field.reject(format!("{text:?} is not a mount; write [SOURCE:]TARGET[:ro]"));
    }
    let mut mount = match parts[..] {
        [path, target, ..] if path.starts_with(['.', '/', '~']) => Mount::new(host_path(field, path, context), target),
        [key, target, ..] => Mount::new(Source::Named(context.resources.volumes.get(field, key)?), target),
        _ => Mount::new(Source::Anonymous, &text),
    };
    let is_path = matches!(mount.source, Source::Path(_));
    for option in parts.get(2).into_iter().flat_map(|options| options.split(',')) {
        match option {
            "ro" | "rw" => mount.read_only = option == "ro",
            "nocopy" if !is_path => mount.options.no_copy = true,
            "z" | "Z" if is_path => mount.options.relabel = Some(option.to_owned()),
            _ if is_path && PROPAGATIONS.contains(&option) => mount.options.propagation = Some(option.to_owned()),
            "Z" => field.note_mapped("SELinux labels a named volume as shared, as with `z`"),
            // Docker labels a volume for sharing in any case.
            _ if option == "z" || CONSISTENCIES.contains(&option) => {}
            _ => field.warn(format!("the option {option:?} has no effect on this mount")),
        }
    }
    Some(mount)
}

fn long<'a>(keys: &mut Object<'_, '_>, context: &Context<'a>) -> Option<Mount<'a>> {
    let kind = values::one_of(&keys.get("type").required(), &["bind", "volume", "tmpfs"]);
    values::one_of(&keys.get("consistency"), &CONSISTENCIES);
    values::refuse(keys, &["image"], "copy those files into the service's image");
    let read_only = keys.get("read_only").is_true();
    let mut options = MountOptions::default();
    keys.get("bind").object(|bind| {
        options.propagation = values::one_of(&bind.get("propagation"), &PROPAGATIONS).map(str::to_owned);
        options.relabel = values::one_of(&bind.get("selinux"), &["z", "Z"]).map(str::to_owned);
        options.must_exist = bind.get("create_host_path").boolean() == Some(false);
        options.is_flat = values::one_of(&bind.get("recursive"), &["enabled", "disabled"]) == Some("disabled");
        if options.relabel.is_some() && (options.must_exist || options.is_flat) {
            bind.get("selinux").warn("Docker relabels only a recursive mount of a path that it may create");
        }
        Some(())
    });
    keys.get("volume").object(|volume| {
        values::accept_without_effect(volume, &["labels"], "only the top-level `volumes` labels a volume");
        options.no_copy = volume.get("nocopy").is_true();
        options.subpath = volume.get("subpath").trimmed_text();
        Some(())
    });
    let tmpfs = keys.get("tmpfs").object_or_empty(|tmpfs| {
        let size = values::bytes(&tmpfs.get("size")).map(|size| format!("size={size}"));
        let mode = values::mode(&tmpfs.get("mode")).map(|mode| format!("mode={mode:o}"));
        Some(Vec::from_iter([size, mode, read_only.then(|| "ro".to_owned())].into_iter().flatten()).join(","))
    });
    let (field, target) = (keys.get("source"), keys.get("target").required().trimmed_text());
    let source = match (kind?, field.trimmed_text()) {
        ("bind", Some(path)) => host_path(&field, &path, context),
        ("bind", None) => return field.reject("a bind mount needs a path on the host; add it"),
        ("volume", Some(key)) => Source::Named(context.resources.volumes.get(&field, &key)?),
        ("volume", None) => Source::Anonymous,
        _ => Source::Tmpfs(tmpfs?),
    };
    Some(Mount { read_only, options, ..Mount::new(source, &target?) })
}

/// Reads an entry of `secrets` or `configs`. A target that is not absolute is in `folder`.
fn file<'a>(entry: &Field<'_>, section: &Section<Content>, folder: &str) -> Option<Mount<'a>> {
    let (key, target, uid, gid, mode) = if entry.is_text() {
        (entry.trimmed_text()?, None, None, None, None)
    } else {
        entry.object(|keys| {
            let [uid, gid] = ["uid", "gid"].map(|key| keys.get(key).number(0..=u32::MAX));
            let (target, mode) = (keys.get("target").trimmed_text(), values::mode(&keys.get("mode")));
            Some((keys.get("source").required().trimmed_text()?, target, uid, gid, mode))
        })?
    };
    let source = match section.get(entry, &key)? {
        Content::File(_, source) => Source::Path(source.clone()),
        Content::External(secret) => Source::Secret(secret.clone()),
        Content::Text(text) => {
            Source::Inline(InlineFile { content: text.clone(), uid, gid, mode: mode.unwrap_or(0o444) })
        }
    };
    if !matches!(source, Source::Inline(_)) && uid.or(gid).or(mode).is_some() {
        entry.warn("as in Compose, uid, gid and mode have no effect on a file that is mounted");
    }
    let options = MountOptions { must_exist: matches!(source, Source::Path(_)), ..MountOptions::default() };
    let target = Path::new(folder).join(target.unwrap_or(key));
    Some(Mount { read_only: true, options, ..Mount::new(source, &target.to_string_lossy()) })
}
