//! Reads a service's `healthcheck`. What that leaves out comes from the image.

use super::Draft;
use crate::input::field::Field;
use crate::spec::HealthCheck;

pub fn read(field: &Field<'_>, draft: &mut Draft) {
    draft.container.health_check = field.object_or_empty(|keys| {
        let test = keys.get("test");
        draft.hide_if_interpolated("healthCheck.command", &test);
        let command = match test.node().text() {
            Some(script) => vec!["CMD-SHELL".to_owned(), script.to_owned()],
            None => test.list(Field::text),
        };
        let check = HealthCheck {
            command,
            interval: keys.get("interval").duration().unwrap_or_default(),
            timeout: keys.get("timeout").duration().unwrap_or_default(),
            retries: keys.get("retries").number(0..=u32::MAX).unwrap_or_default(),
            start_period: keys.get("start_period").duration().unwrap_or_default(),
            start_interval: keys.get("start_interval").duration(),
            extends_image: true,
        };
        Some(if keys.get("disable").is_true() { disabled() } else { check })
    });
}

pub fn disabled() -> HealthCheck {
    HealthCheck { command: vec!["NONE".to_owned()], extends_image: true, ..HealthCheck::default() }
}
