//! The fields of a container that name secrets.

use std::collections::BTreeMap;

use strum::{Display, VariantArray};

use super::container::by_name;
use super::env_file;
use super::field::{Field, Object};
use crate::spec::{EnvironmentFile, SecretRef, SecretRefs};

pub fn references(container: &mut Object<'_, '_>) -> SecretRefs {
    SecretRefs {
        variables: named(&container.get("secrets")),
        files: named(&container.get("secretFiles")),
        environment_files: container.get("environmentFiles").objects(environment_file),
        registry_login: container
            .get("repositoryCredentials")
            .object(|login| login.get("credentialsParameter").parse()),
    }
}

pub fn named(field: &Field<'_>) -> BTreeMap<String, SecretRef> {
    by_name(field, "name", |secret| secret.get("valueFrom").required().parse())
}

#[derive(Clone, Copy, PartialEq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Source {
    S3,
    File,
}

fn environment_file(file: &mut Object<'_, '_>) -> Option<EnvironmentFile> {
    let (source, value) = (file.get("type").choice::<Source>(), file.get("value").required());
    let text = value.word()?;
    let path = value.beside(&text);
    if source == Some(Source::File) || (!text.starts_with("arn:") && (source.is_none() || path.is_file())) {
        return value.include(env_file::beside(&path));
    }
    text.parse().map_or_else(|error| value.refuse(format!("{error}")), |from| Some(EnvironmentFile::Fetched(from)))
}
