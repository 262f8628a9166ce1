//! Serializes a configuration under the keys that its file has, for `check --json`.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use strum::VariantArray;

use crate::spec::{Capability, Config, TargetGroup};

/// Writes every setting. One whose default depends on the host is null unless it is set.
pub fn serialize<S: Serializer>(config: &Config, serializer: S) -> Result<S::Ok, S::Error> {
    let Config { acme, api, cni, ecs, images, ingress, metadata, roles, secrets, .. } = config;
    let duration = |duration| humantime::format_duration(duration).to_string();
    let path = |path: &std::path::PathBuf| path.to_string_lossy().into_owned();
    let modes = Capability::VARIANTS.iter().map(|name| (name.to_string(), config.mode(*name).to_string()));
    let keys =
        ecs.keys.iter().map(|(id, key)| (id, json!({"secret_access_key": "(hidden)", "read_only": key.is_read_only})));
    let groups = ingress.target_groups.iter().map(|(name, group)| (name, target_group(group)));
    let settings: Value = json!({
        "acme": {
            "directory": acme.directory(),
            "ca": acme.ca.as_ref().map(path),
            "email": acme.email,
            "accept_terms": acme.accepts_terms,
        },
        "api": {
            "listen": api.listen,
            "certificate": api.certificate.as_ref().map(path),
            "private_key": api.private_key.as_ref().map(path),
        },
        "capacity": {"cpu": config.cpu, "memory": config.memory.map(|memory| memory.to_string())},
        "capabilities": modes.collect::<BTreeMap<_, _>>(),
        "cni": {
            "config": cni.list.as_ref().map(path),
            "plugin_dirs": cni.plugin_dirs.iter().map(path).collect::<Vec<_>>(),
            "timeout": duration(cni.timeout),
        },
        "ecs": {
            "listen": ecs.listen,
            "access_key_id": ecs.access_key_id,
            "secret_access_key": ecs.secret_access_key.as_ref().map(|_| "(hidden)"),
            "keys": keys.collect::<BTreeMap<_, _>>(),
            "certificate": ecs.certificate.as_ref().map(path),
            "private_key": ecs.private_key.as_ref().map(path),
            "volume_driver": ecs.volume_driver,
            "behind_tls": ecs.is_behind_tls,
            "cluster": ecs.cluster.name,
            "region": ecs.stated_region(),
        },
        "fleet": {"fence_command": config.fence_command},
        "gpus": {"devices": config.gpus},
        "images": {
            "pull": images.pull,
            "dir": images.dir.as_ref().map(path),
            "disk": images.disk.as_ref().map(path),
            "pulls_at_once": images.pulls_at_once,
            "stall_timeout": duration(images.stall_timeout),
            "keep_unused": duration(images.keep_unused),
            "min_free": images.min_free.to_string(),
            "collect_every": duration(images.collect_every),
        },
        "ingress": {
            "http": ingress.http,
            "https": ingress.https,
            "trusted_proxies": ingress.trusted_proxies,
            "target_groups": groups.collect::<BTreeMap<_, _>>(),
            "service_registries": ingress.service_registries,
        },
        "logs": {
            "awslogs": config.passes_awslogs,
            "max_age": duration(config.log_max_age()),
            "max_size": if config.log_max_size().0 == 0 { "0".to_owned() } else { config.log_max_size().to_string() },
        },
        "metadata": {"enabled": !metadata.is_off, "listen": metadata.listen, "introspection": metadata.introspection},
        "metrics": {"listen": config.metrics_listen},
        "notify": {"command": config.notify_command, "timeout": duration(config.notify_timeout())},
        "ports": {"address": config.port_address()},
        "roles": {
            "source": roles.source.map(|source| source.to_string()),
            "command": roles.command,
            "allow": roles.allow,
            "duration": duration(roles.duration),
        },
        "secrets": {
            "dir": secrets.dir.as_ref().map(path),
            "command": secrets.command,
            "aws_instance_role": secrets.uses_instance_role,
        },
        "shutdown": {"budget": duration(config.shutdown_budget())},
        "stacks": {"dir": config.stacks_dir.as_ref().map(path)},
    });
    settings.serialize(serializer)
}

fn target_group(TargetGroup { port, protocol, check, listen, drain_timeout, route }: &TargetGroup) -> Value {
    json!({
        "host": route.as_ref().map(|route| &route.host),
        "path": route.as_ref().map(|route| &route.path),
        "tls": route.as_ref().map(|route| &route.tls),
        "port": port,
        "protocol": protocol,
        "check": check,
        "listen": listen,
        "drain_timeout": drain_timeout.map(|timeout| humantime::format_duration(timeout).to_string()),
    })
}
