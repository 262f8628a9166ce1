//! `logConfiguration` and `firelensConfiguration`.

use strum::{Display, VariantArray};

use super::field::{Field, Object};
use super::secrets;
use crate::base::text::suggestion;
use crate::spec::{Firelens, LogConfiguration, RouterFile};

const DRIVERS: &str = "awsfirelens awslogs fluentd gcplogs gelf journald json-file local none splunk syslog";

pub fn log_configuration(field: &Field<'_>) -> Option<LogConfiguration> {
    field.object(|logs| {
        let (options, secret_options) = (logs.get("options"), secrets::named(&logs.get("secretOptions")));
        let log_driver = driver(&logs.get("logDriver").required())?;
        if log_driver == LogConfiguration::AWSLOGS {
            field.maps_to("awslogs falls back to rotated local logs, which `longshore logs` shows, unless the agent's [logs] awslogs is true");
        }
        let option = |(key, value): (&str, Field<'_>)| {
            // Nearly every template has one here, and local logs need none of them.
            if log_driver == LogConfiguration::AWSLOGS && value.is_function() {
                value.warn("is a Ref or another function of CloudFormation's, and is left out");
                return None;
            }
            let value = value.text().unwrap_or_default();
            let is_drivers_mode = key == "mode" && log_driver != LogConfiguration::FIRELENS;
            Some((key.to_owned(), if is_drivers_mode { value.to_lowercase() } else { value }))
        };
        let options = options.entries().into_iter().filter_map(option).collect();
        Some(LogConfiguration { log_driver, options, secret_options })
    })
}

/// Any other name is a plug-in's, which is an image reference and so in lower case too.
fn driver(field: &Field<'_>) -> Option<String> {
    let name = field.word()?.to_lowercase();
    match suggestion(&name, DRIVERS.split(' ')) {
        Some(fix) if !DRIVERS.split(' ').any(|known| known == name) => {
            field.warn(format!("{name:?} is not one of Docker's drivers, and is taken for a plug-in; {fix}"));
        }
        _ => {}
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
        let (kind, value) = (options.get("config-file-type"), options.get("config-file-value"));
        let include = match kind.choice() {
            Some(FileType::File) => value.required().word().map(RouterFile::Inside),
            Some(FileType::S3) => value.required().parse().map(RouterFile::Fetched),
            None if value.says_something() && !kind.says_something() => {
                kind.refuse("this field is required; write file or s3")
            }
            None => None,
        };
        Some((options.get("enable-ecs-log-metadata").flag(), include))
    });
    let (adds_metadata, include) = options.unwrap_or_default();
    Some(Firelens {
        adds_metadata: adds_metadata.unwrap_or(true),
        include,
        router: firelens.get("type").required().choice()?,
    })
}
