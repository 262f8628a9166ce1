//! The keys of the agent's configuration. It is read in layers, and a key that one leaves out keeps its value.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use strum::VariantArray;

use super::field::{Field, Object};
use crate::spec::{
    Capability, CniConfig, Config, EcsConfig, ImagesConfig, MetadataConfig, SecretsConfig, Size, duration,
};

pub const SECTIONS: [&str; 13] = [
    "capacity",
    "capabilities",
    "cni",
    "ecs",
    "gpus",
    "images",
    "logs",
    "metadata",
    "metrics",
    "ports",
    "secrets",
    "shutdown",
    "stacks",
];
const PERIOD_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn config(file: &mut Object<'_, '_>, mut config: Config) -> Option<Config> {
    let mut section = |name, read: &mut dyn FnMut(&mut Object<'_, '_>)| {
        file.get(name).object(|section| {
            read(section);
            Some(())
        });
    };
    section("capacity", &mut |it| {
        config.cpu = it.get("cpu").parse().or(config.cpu);
        config.memory = with_unit(&it.get("memory"), "4GiB", str::parse).or(config.memory);
    });
    section("capabilities", &mut |it| {
        config
            .capabilities
            .extend(Capability::VARIANTS.iter().filter_map(|name| Some((*name, it.get(name.into()).choice()?))));
    });
    section("cni", &mut |it| cni(it, &mut config.cni));
    section("ecs", &mut |it| ecs(it, &mut config.ecs));
    section("metadata", &mut |it| metadata(it, &mut config.metadata));
    section("gpus", &mut |it| set(&mut config.gpus, given(&it.get("devices"), Field::word)));
    section("images", &mut |it| images(it, &mut config.images));
    section("logs", &mut |it| set(&mut config.passes_awslogs, it.get("awslogs").flag()));
    section("metrics", &mut |it| config.metrics_listen = address(&it.get("listen")).or(config.metrics_listen));
    section("ports", &mut |it| config.port_address = ip(&it.get("address")).or(config.port_address));
    section("secrets", &mut |it| secrets(it, &mut config.secrets));
    section("shutdown", &mut |it| config.shutdown_budget = period(&it.get("budget")).or(config.shutdown_budget));
    section("stacks", &mut |it| set(&mut config.stacks_dir, path(&it.get("dir")).map(Some)));
    Some(config)
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

fn given<'a, T>(field: &Field<'a>, item: impl Fn(&Field<'a>) -> Option<T>) -> Option<Vec<T>> {
    let items = field.one_or_more(item);
    (field.is_list() || !items.is_empty()).then_some(items)
}

fn path(field: &Field<'_>) -> Option<PathBuf> {
    field.word().map(|path| field.beside(&path)).map(|path| std::path::absolute(&path).unwrap_or(path))
}

fn address(field: &Field<'_>) -> Option<SocketAddr> {
    field.read(|text| {
        let address = text.replacen("localhost:", "127.0.0.1:", 1).parse::<SocketAddr>().ok();
        address.filter(|it| it.port() != 0).ok_or("write ADDRESS:PORT, as in \"127.0.0.1:9000\"")
    })
}

fn ip(field: &Field<'_>) -> Option<IpAddr> {
    field.read(|text| text.parse().or(Err("write an IP address without a port, as in \"127.0.0.1\" or \"0.0.0.0\"")))
}

/// A bare number could be any of several units, unless it is 0.
fn with_unit<T, E: Display>(field: &Field<'_>, example: &str, read: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
    field.read(|text| match text.parse::<f64>() {
        Ok(number) if number != 0.0 => Err(format!("{text} has no unit; add one, as in \"{example}\"")),
        _ => read(text).map_err(|error| error.to_string()),
    })
}

fn period(field: &Field<'_>) -> Option<Duration> {
    let span = with_unit(field, "30s", duration)?;
    (Duration::from_millis(100)..=PERIOD_MAX)
        .contains(&span)
        .then_some(span)
        .or_else(|| field.refuse("write between 100ms and a year"))
}

fn cni(section: &mut Object<'_, '_>, cni: &mut CniConfig) {
    set(&mut cni.list, path(&section.get("config")).map(Some));
    set(&mut cni.plugin_dirs, given(&section.get("plugin_dirs"), path));
    set(&mut cni.timeout, period(&section.get("timeout")));
}

fn ecs(section: &mut Object<'_, '_>, ecs: &mut EcsConfig) {
    set(&mut ecs.listen, address(&section.get("listen")).map(Some));
    let key = |field: Field<'_>| field.text().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).map(Some);
    set(&mut ecs.access_key_id, key(section.get("access_key_id")));
    set(&mut ecs.secret_access_key, key(section.get("secret_access_key")));
    set(&mut ecs.is_behind_tls, section.get("behind_tls").flag());
    set(&mut ecs.cluster.name, section.get("cluster").parse());
    let region = section.get("region").parse();
    ecs.is_region_stated |= region.is_some();
    set(&mut ecs.cluster.region, region);
}

fn metadata(section: &mut Object<'_, '_>, metadata: &mut MetadataConfig) {
    set(&mut metadata.is_off, section.get("enabled").flag().map(|is_on| !is_on));
    let listen = section.get("listen");
    let reachable = |address: SocketAddr| match address.ip().is_unspecified() {
        true => listen.refuse("write an address that containers can reach"),
        false => Some(address),
    };
    set(&mut metadata.listen, address(&listen).and_then(reachable).map(Some));
    set(&mut metadata.introspection, address(&section.get("introspection")).map(Some));
}

fn secrets(section: &mut Object<'_, '_>, secrets: &mut SecretsConfig) {
    set(&mut secrets.dir, path(&section.get("dir")).map(Some));
    set(&mut secrets.uses_instance_role, section.get("aws_instance_role").flag());
    let command = section.get("command");
    let mut words = command.list(Field::text);
    // A program with a folder is found from the file, like any other path in it.
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        *program = command.beside(program).to_string_lossy().into_owned();
    }
    set(&mut secrets.command, command.is_list().then_some(words));
}

fn images(section: &mut Object<'_, '_>, images: &mut ImagesConfig) {
    let size = |text: &str| if text == "0" { Ok(Size(0)) } else { text.parse() };
    set(&mut images.pull, section.get("pull").choice());
    set(&mut images.dir, path(&section.get("dir")).map(Some));
    set(&mut images.pulls_at_once, section.get("pulls_at_once").number(1..=100));
    set(&mut images.stall_timeout, period(&section.get("stall_timeout")));
    set(&mut images.keep_unused, with_unit(&section.get("keep_unused"), "7d", duration));
    set(&mut images.disk, path(&section.get("disk")).map(Some));
    set(&mut images.min_free, with_unit(&section.get("min_free"), "2GiB", size));
    set(&mut images.collect_every, period(&section.get("collect_every")));
}
