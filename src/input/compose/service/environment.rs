//! Reads a service's variables and labels, with the files that hold more of them.

use std::path::PathBuf;

use super::{Context, Draft};
use crate::input::compose::dotenv::Format;
use crate::input::compose::interpolate::{Lookup, Variables};
use crate::input::compose::values::{self, last_of_each, mapping, text_map};
use crate::input::field::{Field, Object};

pub fn read(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) {
    let (field, files) = (keys.get("environment"), keys.get("env_file"));
    let mut stated = mapping(&field);
    let outer = context.variables(&field);
    for (name, value) in stated.iter_mut().filter(|(_, value)| value.is_none()) {
        *value = outer.get(name).cloned();
    }

    let outer = context.variables(&files);
    let lookup = |name: &str| outer.get(name).cloned().or_else(|| stated.get(name)?.clone());
    let mut variables = read_files(&files, context, &lookup);
    let mut unset = Vec::new();
    for (name, value) in stated {
        variables.remove(&name);
        match value {
            Some(value) => drop(variables.insert(name, value)),
            None => unset.push(name),
        }
    }
    let counted = context.loader.borrow_mut().count_variables(&variables);
    field.report(counted.err());
    draft.container.environment = variables;
    // Docker takes a name without a value as the request to unset the image's variable.
    if !unset.is_empty() {
        draft.options.request.insert("Env".to_owned(), unset.into());
    }

    let (field, files) = (keys.get("labels"), keys.get("label_file"));
    let outer = context.variables(&files);
    draft.container.docker_labels = read_files(&files, context, &|name| outer.get(name).cloned());
    draft.container.docker_labels.extend(text_map(&field));
    for (key, label) in field.node().entries() {
        draft.hide_if_interpolated(&format!("dockerLabels.{key}"), &field.with_node(label));
    }
}

fn read_files(list: &Field<'_>, context: &Context<'_>, outer: Lookup<'_>) -> Variables {
    let mut found = Variables::new();
    for (path, format) in last_of_each(list.list(|entry| file(entry, context)), |(path, _)| path.clone()) {
        let read = context.loader.borrow_mut().env_file(&path, format, outer, &mut found);
        if let Err(problem) = read {
            list.report([problem]);
            break;
        }
    }
    found
}

/// Returns `None` for a file that is optional and does not exist.
fn file(entry: &Field<'_>, context: &Context<'_>) -> Option<(PathBuf, Format)> {
    let (written, is_required, format) = if entry.is_text() {
        (entry.trimmed_text()?, true, Format::Dotenv)
    } else {
        entry.object(|keys| {
            let is_required = keys.get("required").boolean().unwrap_or(true);
            let format = values::one_of(&keys.get("format"), &["raw"]).map_or(Format::Dotenv, |_| Format::Raw);
            Some((keys.get("path").required().trimmed_text()?, is_required, format))
        })?
    };
    let path = context.resolve(entry, &written);
    if !path.exists() && is_required {
        return entry.reject(format!("there is no file {path:?}; create it, or correct the path"));
    }
    path.exists().then_some((path, format))
}
