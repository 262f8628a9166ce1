//! Reads the kinds of value that several ECS fields share. In ECS, an amount of 0 means that the field is not set.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::input::field::{Field, Object};
use crate::spec::{Cpu, Memory};

pub fn cpu(field: &Field<'_>) -> Option<Cpu> {
    field.parse().filter(|cpu| *cpu != Cpu(0))
}

pub fn memory(field: &Field<'_>) -> Option<Memory> {
    field.parse().filter(|memory| *memory != Memory(0))
}

pub fn duration(field: &Field<'_>) -> Option<Duration> {
    field.duration().filter(|duration| !duration.is_zero())
}

/// Reads a list of objects as a map, whose keys are in each object's field `key`.
pub fn list_as_map<T>(
    field: &Field<'_>,
    key: &'static str,
    read: impl Fn(&mut Object<'_, '_>) -> Option<T>,
) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for (name, value) in field.objects(|item| item.get(key).required().trimmed_text().zip(read(item))) {
        if map.insert(name.clone(), value).is_some() {
            field.warn(format!("{name:?} is set twice, and the last value counts"));
        }
    }
    map
}

/// Reads a list of `{name, value}`.
pub fn variable_list(field: &Field<'_>) -> BTreeMap<String, String> {
    list_as_map(field, "name", |variable| Some(variable.get("value").text().unwrap_or_default()))
}
