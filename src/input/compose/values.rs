//! Reads the kinds of value that only Compose has.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use crate::input::field::{Field, Object};
use crate::spec::{ApiFields, Size};

/// Reads a number of bytes, which may have a unit. -1 means that there is no limit.
pub fn bytes(field: &Field<'_>) -> Option<i64> {
    field.parse_with(|text| match text.trim_end_matches(['b', 'B']).parse::<f64>() {
        Ok(number) if (-1.0..9e18).contains(&number) => Ok(number as i64),
        _ if text.trim_end_matches(char::is_alphabetic) == "0" => Ok(0),
        _ => text.parse().map(|Size(bytes)| bytes).map_err(|_| format!("{text:?} is not a size; write 512m or 2g")),
    })
}

pub fn integer(field: &Field<'_>) -> Option<i64> {
    field.number(i64::MIN..=i64::MAX)
}

pub fn cores(field: &Field<'_>) -> Option<f64> {
    field.parse_with(|text| {
        let cores = text.parse().ok().filter(|cores| (0.0..1e6).contains(cores));
        cores.ok_or_else(|| format!("{text:?} is not a number of cores; write 0.5 or 2"))
    })
}

/// Reads a file's mode. It is octal if it is in quotes or begins with 0.
pub fn mode(field: &Field<'_>) -> Option<u32> {
    field.parse_with(|text| {
        let number = if field.node().origin.is_plain {
            yaml_integer(text)
        } else {
            i128::from_str_radix(text.trim_start_matches("0o"), 8).ok()
        };
        let mode = number.and_then(|number| u32::try_from(number).ok()).filter(|mode| *mode <= 0o7777);
        mode.ok_or_else(|| format!("{text:?} is not a mode; write it as in 0440"))
    })
}

/// Reads a list of texts, without those that an override has repeated.
pub fn texts(field: &Field<'_>) -> Vec<String> {
    field.list(Field::trimmed_text).into_iter().unique().collect()
}

/// Reads a map whose values are texts or null.
pub fn mapping(field: &Field<'_>) -> BTreeMap<String, Option<String>> {
    field.map_values(|value| Some(as_compose_reads(&value)))
}

/// The same, with an empty text for each null.
pub fn text_map(field: &Field<'_>) -> BTreeMap<String, String> {
    mapping(field).into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect()
}

/// Compose turns a number without quotes back into text in its own way. A database that it has set up with the password
/// `0123` has the password `83`, so the same must come out here.
fn as_compose_reads(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    let Some(read) = field.node().origin.is_plain.then(|| respelled(&text)).flatten() else { return Some(text) };
    if !read.eq_ignore_ascii_case(&text) {
        field
            .warn("as in Compose, this is read as a number and is then spelled otherwise; put it in quotes to keep it");
    }
    Some(read)
}

fn respelled(text: &str) -> Option<String> {
    if ["True", "TRUE", "False", "FALSE"].contains(&text) {
        return Some(text.to_lowercase());
    }
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(number) = yaml_integer(&text) {
        return Some(number.to_string());
    }
    let number: f64 = text.parse().ok().filter(|number: &f64| number.is_finite())?;
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    Some(if (-4..6).contains(&exponent) { number.to_string() } else { format!("{digits}e{exponent:+03}") })
}

fn yaml_integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |digits| (-1, digits));
    let digits = digits.to_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2)];
    let prefixed = prefixes.iter().find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, *radix)));
    let (digits, radix) = prefixed.unwrap_or((&digits, if digits.starts_with('0') { 8 } else { 10 }));
    Some(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
}

/// Keeps the last of the items that have the same key, in the place of the first.
pub fn last_of_each<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let (mut positions, mut kept) = (BTreeMap::new(), Vec::new());
    for item in items {
        match *positions.entry(key(&item)).or_insert(kept.len()) {
            position if position < kept.len() => kept[position] = item,
            _ => kept.push(item),
        }
    }
    kept
}

/// Makes the fields of a request from a JSON object, without those that are null or empty.
pub fn api_fields(object: Value) -> ApiFields {
    let Value::Object(mut fields) = object else { return ApiFields::new() };
    fields.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(inner) => !inner.is_empty(),
        _ => true,
    });
    fields
}

/// Accepts these keys with a note, which gives the reason why they have no effect.
pub fn accept_without_effect(object: &mut Object<'_, '_>, keys: &[&'static str], reason: &str) {
    for field in object.specified_fields(keys) {
        field.note_mapped(format!("this has no effect, as {reason}"));
    }
}

/// Refuses these keys, because the user would rely on them.
pub fn refuse(object: &mut Object<'_, '_>, keys: &[&'static str], fix: &str) {
    for field in object.specified_fields(keys) {
        field.error(format!("Longshore does not support this; {fix}"));
    }
}

/// Reads one of a few words.
pub fn one_of(field: &Field<'_>, words: &[&'static str]) -> Option<&'static str> {
    field.parse_with(|text| {
        let known = words.iter().copied().find(|word| *word == text);
        known.ok_or_else(|| format!("{text:?} is not known; use one of {}", words.join(", ")))
    })
}
