//! The keys of the agent's configuration.

use std::path::PathBuf;
use std::time::Duration;

use super::field::{Field, Object};
use crate::spec::{Config, ImagesConfig, SecretsConfig, Size};

pub fn config(config: &mut Object<'_, '_>) -> Option<Config> {
    config.not_yet(&["ecs", "metrics"]);
    let capacity =
        config.get("capacity").object(|capacity| Some((capacity.get("cpu").parse(), capacity.get("memory").parse())));
    let (cpu, memory) = capacity.unwrap_or_default();
    Some(Config {
        cpu,
        memory,
        secrets: config.get("secrets").object(secrets).unwrap_or_default(),
        images: config.get("images").object(images).unwrap_or_default(),
        passes_awslogs: config.get("logs").object(|logs| logs.get("awslogs").flag()).unwrap_or(false),
    })
}

fn folder(field: &Field<'_>) -> Option<PathBuf> {
    field.word().map(|path| field.beside(&path))
}

/// A program with a folder is found from the file, like any other path in it.
fn command(field: &Field<'_>) -> Vec<String> {
    let mut words = field.list(Field::text);
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        *program = field.beside(program).to_string_lossy().into_owned();
    }
    words
}

fn secrets(secrets: &mut Object<'_, '_>) -> Option<SecretsConfig> {
    Some(SecretsConfig {
        dir: folder(&secrets.get("dir")),
        command: command(&secrets.get("command")),
        uses_instance_role: secrets.get("aws_instance_role").is_set(),
    })
}

fn images(images: &mut Object<'_, '_>) -> Option<ImagesConfig> {
    let default = ImagesConfig::default();
    let period = |field: Field<'_>| match field.duration()? {
        span if span < Duration::from_millis(100) => field.refuse("this is too short; write at least 100ms"),
        span => Some(span),
    };
    let size = |text: &str| if text == "0" { Ok(Size(0)) } else { text.parse() };
    Some(ImagesConfig {
        pull: images.get("pull").choice().unwrap_or(default.pull),
        dir: folder(&images.get("dir")),
        pulls_at_once: images.get("pulls_at_once").number(1..=100).unwrap_or(default.pulls_at_once),
        stall_timeout: period(images.get("stall_timeout")).unwrap_or(default.stall_timeout),
        keep_unused: images.get("keep_unused").duration().unwrap_or(default.keep_unused),
        min_free: images.get("min_free").read(size).unwrap_or(default.min_free),
        collect_every: period(images.get("collect_every")).unwrap_or(default.collect_every),
    })
}
