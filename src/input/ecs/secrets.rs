//! Reads the fields of a container that name secrets.

use std::collections::BTreeMap;

use strum::{Display, VariantArray};

use super::values::list_as_map;
use crate::input::env_file;
use crate::input::field::{Field, Object};
use crate::spec::{EnvironmentFile, SecretRef, SecretRefs};

pub fn references(container: &mut Object<'_, '_>) -> SecretRefs {
    SecretRefs {
        variables: secret_list(&container.get("secrets")),
        files: secret_list(&container.get("secretFiles")),
        environment_files: container.get("environmentFiles").objects(environment_file),
        registry_login: container
            .get("repositoryCredentials")
            .object(|login| login.get("credentialsParameter").parse()),
    }
}

/// Reads a list of `{name, valueFrom}`.
pub fn secret_list(field: &Field<'_>) -> BTreeMap<String, SecretRef> {
    list_as_map(field, "name", |secret| secret.get("valueFrom").required().parse())
}

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum FileType {
    S3,
    File,
}

/// Reads one of `environmentFiles`. It is a local file if its type is `file`. Unless its value is an ARN, it is also
/// local if it has no type, or if its type is `s3` and such a file exists.
fn environment_file(file: &mut Object<'_, '_>) -> Option<EnvironmentFile> {
    let kind = file.get("type").keyword::<FileType>();
    let value = file.get("value").required();
    let text = value.trimmed_text()?;
    let path = value.resolve_path(&text);
    let is_arn = text.starts_with("arn:");
    let is_local = match kind {
        Some(FileType::File) => true,
        Some(FileType::S3) => !is_arn && path.is_file(),
        None => !is_arn,
    };
    if is_local {
        return value.merge_findings(env_file::beside(&path));
    }
    match text.parse::<SecretRef>() {
        Ok(reference) => Some(EnvironmentFile::Fetched(reference)),
        Err(invalid) => value.reject(invalid.to_string()),
    }
}
