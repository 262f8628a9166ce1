//! Reads a container's `logConfiguration` and `firelensConfiguration`.

use std::collections::BTreeMap;

use strum::{Display, VariantArray};

use super::secrets;
use crate::base::text::suggestion;
use crate::input::field::{Field, Object};
use crate::spec::{Firelens, LogConfiguration, RouterFile};

const DRIVERS: &str = "awsfirelens awslogs fluentd gcplogs gelf journald json-file local none splunk syslog";

pub fn log_configuration(field: &Field<'_>) -> Option<LogConfiguration> {
    field.object(|logs| {
        let options = logs.get("options");
        let secret_options = secrets::secret_list(&logs.get("secretOptions"));
        let log_driver = driver(&logs.get("logDriver").required())?;
        if log_driver == LogConfiguration::AWSLOGS {
            field.note_mapped("awslogs falls back to rotated local logs, which `longshore logs` shows, unless the agent's logs.awslogs is true");
        }
        Some(LogConfiguration { options: driver_options(&options, &log_driver), log_driver, secret_options })
    })
}

fn driver_options(field: &Field<'_>, log_driver: &str) -> BTreeMap<String, String> {
    let mut options = BTreeMap::new();
    for (key, value) in field.entries() {
        // Nearly every template has a function among these options, and local logs need none of them.
        if log_driver == LogConfiguration::AWSLOGS && value.is_cloudformation_function() {
            value.warn("is a Ref or another function of CloudFormation's, and is left out");
            continue;
        }
        let mut value = value.text().unwrap_or_default();
        // `mode` is a keyword of Docker's, except with FireLens, where it belongs to the output plugin.
        if key == "mode" && log_driver != LogConfiguration::FIRELENS {
            value = value.to_lowercase();
        }
        options.insert(key.to_owned(), value);
    }
    options
}

/// Reads the driver's name. An unknown name is taken for a plug-in's, which is an image reference and so is in lower
/// case too.
fn driver(field: &Field<'_>) -> Option<String> {
    let name = field.trimmed_text()?.to_lowercase();
    let is_known = DRIVERS.split(' ').any(|known| known == name);
    if !is_known && let Some(fix) = suggestion(&name, DRIVERS.split(' ')) {
        field.warn(format!("{name:?} is not one of Docker's drivers, and is taken for a plug-in; {fix}"));
    }
    Some(name)
}

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum FileType {
    File,
    S3,
}

pub fn firelens(firelens: &mut Object<'_, '_>) -> Option<Firelens> {
    let options = firelens.get("options").object(|options| {
        let kind = options.get("config-file-type");
        let value = options.get("config-file-value");
        let include = match kind.keyword() {
            Some(FileType::File) => value.required().trimmed_text().map(RouterFile::Inside),
            Some(FileType::S3) => value.required().parse().map(RouterFile::Fetched),
            None if value.is_specified() && !kind.is_specified() => {
                kind.reject("this field is required; write file or s3")
            }
            None => None,
        };
        Some((options.get("enable-ecs-log-metadata").boolean(), include))
    });
    let (adds_metadata, include) = options.unwrap_or_default();
    Some(Firelens {
        adds_metadata: adds_metadata.unwrap_or(true),
        include,
        router: firelens.get("type").required().keyword()?,
    })
}
