//! Reads where a service's image comes from: `image`, `build`, `pull_policy` and `platform`.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Context, Draft, linux};
use crate::input::compose::resources::Content;
use crate::input::compose::values::{self, mapping, texts};
use crate::input::field::{Field, Object};
use crate::spec::{Build, Image, PullPolicy};

/// The keys of `build`, each with its flag of `docker build`.
const TEXT_FLAGS: [(&str, &str); 6] = [
    ("target", "target"),
    ("network", "network"),
    ("shm_size", "shm-size"),
    ("isolation", "isolation"),
    ("provenance", "provenance"),
    ("sbom", "sbom"),
];
const LIST_FLAGS: [(&str, &str); 6] = [
    ("tags", "tag"),
    ("cache_from", "cache-from"),
    ("cache_to", "cache-to"),
    ("no_cache_filter", "no-cache-filter"),
    ("entitlements", "allow"),
    ("platforms", "platform"),
];
const SWITCHES: [(&str, &str); 3] =
    [("no_cache", "no-cache"), ("pull", "pull"), ("privileged", "allow=security.insecure")];

/// Returns the service's image, and records its build.
pub fn image(key: &str, service: &Field<'_>, keys: &mut Object<'_, '_>, context: &mut Context<'_>) -> Option<Image> {
    let (stated, build) = (keys.get("image"), keys.get("build"));
    let is_named = stated.node().text().is_none_or(|text| !text.trim().is_empty()) && !stated.node().is_null();
    if build.node().is_null() {
        return if is_named { stated.parse() } else { service.reject("it has no image; add `image` or `build`") };
    }
    let image: Image = match format!("{}-{key}", context.project).to_lowercase().parse() {
        _ if is_named => stated.parse()?,
        Ok(image) => image,
        Err(_) => return build.reject("the service's name gives no name for its image; add `image`"),
    };
    let policy = service.field("pull_policy").node().text();
    let mut found = Build {
        image: image.clone(),
        may_be_pulled: is_named && !matches!(policy, Some("build" | "never")),
        context: String::new(),
        flags: Vec::from_iter(service.field("platform").trimmed_text().map(|it| format!("--platform={it}"))),
        dockerfile: None,
        environment: BTreeMap::new(),
    };
    build.object(|keys| {
        read_build(&build, keys, context, &mut found);
        Some(())
    })?;
    context.builds.push((key.to_owned(), found));
    Some(image)
}

fn is_remote(context: &str) -> bool {
    context.contains("://") || context.starts_with("git@") || context.starts_with("github.com/")
}

fn read_build(field: &Field<'_>, keys: &mut Object<'_, '_>, context: &Context<'_>, build: &mut Build) {
    let place = |field: &Field<'_>, written: &str| {
        if is_remote(written) {
            written.to_owned()
        } else {
            context.resolve(field, written).to_string_lossy().into_owned()
        }
    };
    let stated = keys.get("context");
    build.context = stated.trimmed_text().map_or_else(|| place(field, "."), |written| place(&stated, &written));
    build.dockerfile = keys.get("dockerfile_inline").text();
    let mut add = |flag: &str, value: &str| build.flags.push(format!("--{flag}={value}"));

    match (keys.get("dockerfile").trimmed_text(), &build.dockerfile) {
        (Some(_), Some(_)) => field.error("it has `dockerfile` and `dockerfile_inline`; keep one"),
        (Some(file), None) if is_remote(&build.context) => add("file", &file),
        (Some(file), None) => add("file", &Path::new(&build.context).join(file).to_string_lossy()),
        (None, Some(_)) => add("file", "-"),
        (None, None) => {}
    }
    for (key, flag) in TEXT_FLAGS {
        keys.get(key).trimmed_text().iter().for_each(|value| add(flag, value));
    }
    for (key, flag) in LIST_FLAGS {
        keys.get(key).one_or_more(Field::trimmed_text).iter().for_each(|value| add(flag, value));
    }
    let arguments = keys.get("args");
    for (name, value) in mapping(&arguments) {
        if let Some(value) = value.or_else(|| context.variables(&arguments).get(&name).cloned()) {
            add("build-arg", &format!("{name}={value}"));
        }
    }
    for (name, value) in values::text_map(&keys.get("labels")) {
        add("label", &format!("{name}={value}"));
    }
    for (id, path) in mapping(&keys.get("ssh")) {
        add("ssh", &path.map_or(id.clone(), |path| format!("{id}={}", place(field, &path))));
    }
    for host in texts(&keys.get("extra_hosts")) {
        add("add-host", &host.replacen('=', ":", 1));
    }
    for limit in linux::ulimits(&keys.get("ulimits")) {
        add("ulimit", &format!("{}={}:{}", limit.name, limit.soft_limit, limit.hard_limit));
    }
    for (name, other) in keys.get("additional_contexts").entries() {
        let Some(written) = other.trimmed_text() else { continue };
        match written.strip_prefix("service:").map(|key| context.builds.iter().find(|(own, _)| own == key)) {
            Some(Some((_, earlier))) => add("build-context", &format!("{name}=docker-image://{}", earlier.image)),
            Some(None) => other.error("no service above this one builds that image; move that service up"),
            None => add("build-context", &format!("{name}={}", place(&other, &written))),
        }
    }
    for (id, content) in keys.get("secrets").list(|secret| build_secret(secret, context)) {
        match content {
            Content::File(path, _) => add("secret", &format!("id={id},\"src={}\"", path.replace('"', "\"\""))),
            Content::Text(value) => {
                let variable = format!("BUILD_SECRET_{}", build.environment.len());
                add("secret", &format!("id={id},env={variable}"));
                build.environment.insert(variable, value.clone());
            }
            Content::External(_) => field.error("a build cannot read an external secret; give that secret a `file`"),
        }
    }
    build.flags.extend(SWITCHES.iter().filter(|(key, _)| keys.get(key).is_true()).map(|(_, flag)| format!("--{flag}")));
}

fn build_secret<'a>(field: &Field<'_>, context: &Context<'a>) -> Option<(String, &'a Content)> {
    let (source, target) = if field.is_text() {
        (field.trimmed_text()?, None)
    } else {
        field.object(|keys| {
            values::accept_without_effect(keys, &["uid", "gid", "mode"], "the Dockerfile's mount decides it");
            let target = keys.get("target").trimmed_text();
            Some((keys.get("source").required().trimmed_text()?, target))
        })?
    };
    let content = context.resources.secrets.get(field, &source)?;
    Some((target.unwrap_or(source), content))
}

pub fn read_pull_policy(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    draft.options.platform = keys.get("platform").trimmed_text();
    values::accept_without_effect(keys, &["pull_refresh_after"], "only `apply --pull` asks for a newer image");
    let field = keys.get("pull_policy");
    let stated = field.parse_with(|text| match text {
        "always" => Ok(PullPolicy::Always),
        "never" | "build" => Ok(PullPolicy::Never),
        "missing" | "if_not_present" => Ok(PullPolicy::Missing),
        _ if ["refresh", "daily", "weekly"].contains(&text) || text.starts_with("every_") => {
            field.note_mapped("this counts as `missing`, and `apply --pull` asks for a newer image");
            Ok(PullPolicy::Missing)
        }
        _ => Err(format!("{text:?} is not known; use always, never, missing or build")),
    });
    // The build has pulled the image if a registry has it. Anyone could publish another under the name of one that is
    // only built.
    draft.container.pull_policy = if keys.get("build").node().is_null() { stated } else { Some(PullPolicy::Never) };
}
