//! Reads the sections of the configuration. Each key must also be in `print.rs`, `packaging/config.toml` and
//! `docs/configuration.md`.

use strum::VariantArray;

use super::target_groups;
use super::values::{
    command, email_address, https_url, ip_address, list, listen_address, network, path, period, role_pattern,
    size_or_zero, socket_address, with_unit,
};
use crate::input::field::{Field, Object};
use crate::spec::{
    AcmeConfig, ApiConfig, Capability, CniConfig, Config, EcsConfig, EcsKey, ImagesConfig, IngressConfig,
    MetadataConfig, RolesConfig, SecretsConfig, Size, duration,
};

const LOG_SIZE_MIN: i64 = 1 << 20;

/// The names of all the sections, by which the command line recognises a setting in an environment variable.
pub const SECTIONS: [&str; 19] = [
    "acme",
    "api",
    "capacity",
    "capabilities",
    "cni",
    "ecs",
    "fleet",
    "gpus",
    "images",
    "ingress",
    "logs",
    "metadata",
    "metrics",
    "notify",
    "ports",
    "roles",
    "secrets",
    "shutdown",
    "stacks",
];

/// Returns `config` with the settings in the document at `root` applied.
pub fn read(root: &Field<'_>, mut config: Config) -> Option<Config> {
    root.object(|file| {
        with_section(file, "capacity", |section| {
            set(&mut config.cpu, section.get("cpu").parse().map(Some));
            set(&mut config.memory, with_unit(&section.get("memory"), "4GiB", str::parse).map(Some));
        });
        with_section(file, "capabilities", |section| {
            for capability in Capability::VARIANTS {
                if let Some(mode) = section.get(capability.into()).keyword() {
                    config.capabilities.insert(*capability, mode);
                }
            }
        });
        with_section(file, "api", |section| api(section, &mut config.api));
        with_section(file, "cni", |section| cni(section, &mut config.cni));
        with_section(file, "ecs", |section| ecs(section, &mut config.ecs));
        with_section(file, "metadata", |section| metadata(section, &mut config.metadata));
        with_section(file, "gpus", |section| set(&mut config.gpus, list(&section.get("devices"), Field::trimmed_text)));
        with_section(file, "images", |section| images(section, &mut config.images));
        with_section(file, "ingress", |section| ingress(section, &mut config.ingress));
        with_section(file, "acme", |section| acme(section, &mut config.acme));
        with_section(file, "logs", |section| logs(section, &mut config));
        with_section(file, "metrics", |section| {
            set(&mut config.metrics_listen, socket_address(&section.get("listen")).map(Some));
        });
        with_section(file, "notify", |section| {
            set(&mut config.notify_command, command(&section.get("command")));
            set(&mut config.notify_timeout, period(&section.get("timeout")).map(Some));
        });
        with_section(file, "ports", |section| {
            set(&mut config.port_address, ip_address(&section.get("address")).map(Some));
        });
        with_section(file, "fleet", |section| set(&mut config.fence_command, command(&section.get("fence_command"))));
        with_section(file, "roles", |section| roles(section, &mut config.roles));
        with_section(file, "secrets", |section| secrets(section, &mut config.secrets));
        with_section(file, "shutdown", |section| {
            set(&mut config.shutdown_budget, period(&section.get("budget")).map(Some));
        });
        with_section(file, "stacks", |section| set(&mut config.stacks_dir, path(&section.get("dir")).map(Some)));
        Some(config)
    })
}

/// Calls `read` with the section `name`, if the file has it.
fn with_section(file: &mut Object<'_, '_>, name: &'static str, read: impl FnOnce(&mut Object<'_, '_>)) {
    file.get(name).object(|section| {
        read(section);
        Some(())
    });
}

/// Overwrites `setting` if this layer gives a value for it.
fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

fn api(section: &mut Object<'_, '_>, api: &mut ApiConfig) {
    set(&mut api.listen, socket_address(&section.get("listen")).map(Some));
    set(&mut api.certificate, path(&section.get("certificate")).map(Some));
    set(&mut api.private_key, path(&section.get("private_key")).map(Some));
}

fn cni(section: &mut Object<'_, '_>, cni: &mut CniConfig) {
    set(&mut cni.list, path(&section.get("config")).map(Some));
    set(&mut cni.plugin_dirs, list(&section.get("plugin_dirs"), path));
    set(&mut cni.timeout, period(&section.get("timeout")));
}

fn ecs(section: &mut Object<'_, '_>, ecs: &mut EcsConfig) {
    set(&mut ecs.listen, socket_address(&section.get("listen")).map(Some));
    let key = |field: Field<'_>| field.text().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).map(Some);
    set(&mut ecs.access_key_id, key(section.get("access_key_id")));
    set(&mut ecs.secret_access_key, key(section.get("secret_access_key")));
    let keys = section.get("keys");
    if !keys.node().is_null() {
        ecs.keys = keys.map_values(|entry| entry.required().object(ecs_key));
    }
    set(&mut ecs.certificate, path(&section.get("certificate")).map(Some));
    set(&mut ecs.private_key, path(&section.get("private_key")).map(Some));
    set(&mut ecs.volume_driver, section.get("volume_driver").parse().map(Some));
    set(&mut ecs.is_behind_tls, section.get("behind_tls").boolean());
    set(&mut ecs.cluster.name, section.get("cluster").parse());
    let region = section.get("region").parse();
    ecs.is_region_stated |= region.is_some();
    set(&mut ecs.cluster.region, region);
}

fn ecs_key(key: &mut Object<'_, '_>) -> Option<EcsKey> {
    let is_read_only = key.get("read_only").is_true();
    let secret = key.get("secret_access_key").required();
    match secret.text()?.trim() {
        "" => secret.reject("this field is required; give it a value"),
        text => Some(EcsKey { secret: text.to_owned(), is_read_only }),
    }
}

fn roles(section: &mut Object<'_, '_>, roles: &mut RolesConfig) {
    let within_limits = |text: &str| match duration(text).map_err(|error| error.to_string())? {
        span if (900..=43_200).contains(&span.as_secs()) => Ok(span),
        _ => Err("STS gives credentials for between 15m and 12h; write one of those times".to_owned()),
    };
    set(&mut roles.source, section.get("source").keyword().map(Some));
    set(&mut roles.command, command(&section.get("command")));
    set(&mut roles.allow, list(&section.get("allow"), role_pattern));
    set(&mut roles.duration, with_unit(&section.get("duration"), "1h", within_limits));
}

fn ingress(section: &mut Object<'_, '_>, ingress: &mut IngressConfig) {
    set(&mut ingress.http, listen_address(&section.get("http")));
    set(&mut ingress.https, listen_address(&section.get("https")));
    set(&mut ingress.trusted_proxies, list(&section.get("trusted_proxies"), network));
    let (groups, registries) = (section.get("target_groups"), section.get("service_registries"));
    if !groups.node().is_null() {
        ingress.target_groups = target_groups::read(&groups);
    }
    if !registries.node().is_null() {
        ingress.service_registries = registries.map_values(|name| name.required().trimmed_text());
    }
}

fn acme(section: &mut Object<'_, '_>, acme: &mut AcmeConfig) {
    set(&mut acme.directory, https_url(&section.get("directory")).map(Some));
    set(&mut acme.ca, path(&section.get("ca")).map(Some));
    set(&mut acme.email, email_address(&section.get("email")).map(Some));
    set(&mut acme.accepts_terms, section.get("accept_terms").boolean());
}

fn metadata(section: &mut Object<'_, '_>, metadata: &mut MetadataConfig) {
    set(&mut metadata.is_off, section.get("enabled").boolean().map(|is_on| !is_on));
    let listen = section.get("listen");
    if let Some(address) = socket_address(&listen) {
        if address.ip().is_unspecified() {
            listen.error("write an address that containers can reach");
        } else {
            metadata.listen = Some(address);
        }
    }
    set(&mut metadata.introspection, socket_address(&section.get("introspection")).map(Some));
}

fn secrets(section: &mut Object<'_, '_>, secrets: &mut SecretsConfig) {
    set(&mut secrets.dir, path(&section.get("dir")).map(Some));
    set(&mut secrets.uses_instance_role, section.get("aws_instance_role").boolean());
    set(&mut secrets.command, command(&section.get("command")));
}

fn logs(section: &mut Object<'_, '_>, config: &mut Config) {
    let max_size = |text: &str| match size_or_zero(text)? {
        Size(1..LOG_SIZE_MIN) => Err("write at least 1MiB, or 0 to keep no output".to_owned()),
        size => Ok(size),
    };
    set(&mut config.passes_awslogs, section.get("awslogs").boolean());
    set(&mut config.log_max_age, with_unit(&section.get("max_age"), "7d", duration).map(Some));
    set(&mut config.log_max_size, with_unit(&section.get("max_size"), "1GiB", max_size).map(Some));
}

fn images(section: &mut Object<'_, '_>, images: &mut ImagesConfig) {
    set(&mut images.pull, section.get("pull").keyword());
    set(&mut images.dir, path(&section.get("dir")).map(Some));
    set(&mut images.pulls_at_once, section.get("pulls_at_once").number(1..=100));
    set(&mut images.stall_timeout, period(&section.get("stall_timeout")));
    set(&mut images.keep_unused, with_unit(&section.get("keep_unused"), "7d", duration));
    set(&mut images.disk, path(&section.get("disk")).map(Some));
    set(&mut images.min_free, with_unit(&section.get("min_free"), "2GiB", size_or_zero));
    set(&mut images.collect_every, period(&section.get("collect_every")));
}
