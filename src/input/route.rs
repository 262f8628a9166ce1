//! Reads the fields of a route, which a stack and the configuration both have.

use super::field::Field;
use crate::spec::Tls;

pub fn host(field: &Field<'_>) -> Option<String> {
    let host = field.trimmed_text()?.to_ascii_lowercase();
    Some(host.strip_suffix('.').unwrap_or(&host).to_owned())
}

pub fn path(field: &Field<'_>) -> String {
    let path = field.trimmed_text().unwrap_or_else(|| "/".to_owned());
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(&path).to_owned()
}

pub fn tls(field: &Field<'_>) -> Option<Tls> {
    if field.is_text() {
        return field.clone().required().parse_with(|text| match text.to_ascii_lowercase().as_str() {
            "acme" => Ok(Tls::Acme),
            _ => Err("write acme, or {certificate: SECRET, key: SECRET}, or leave this out for plain HTTP"),
        });
    }
    field.object(|secrets| {
        let certificate = secrets.get("certificate").required().parse();
        let key = secrets.get("key").required().parse();
        Some(Tls::Secrets { certificate: certificate?, key: key? })
    })
}
