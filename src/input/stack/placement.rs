//! Reads `placement` and `onHostLost`, which say where in a fleet a workload runs.

use std::collections::BTreeMap;

use crate::input::field::{Field, Object};
use crate::spec::Placement;

pub fn of_service(service: &mut Object<'_, '_>) -> Placement {
    let placement = service.get("placement").object(|placement| {
        Some(Placement {
            labels: labels(placement),
            spread: placement.get("spread").trimmed_text(),
            max_per_host: placement.get("maxPerHost").number(1..=u32::MAX),
            on_host_lost: None,
        })
    });
    Placement { on_host_lost: service.get("onHostLost").keyword(), ..placement.unwrap_or_default() }
}

/// Reads the `placement` of a daemon or a job, which has no replicas to spread.
pub fn labels_only(field: &Field<'_>) -> Placement {
    field.object(|placement| Some(Placement { labels: labels(placement), ..Placement::default() })).unwrap_or_default()
}

fn labels(placement: &mut Object<'_, '_>) -> BTreeMap<String, String> {
    placement.get("labels").map_values(|value| value.required().trimmed_text())
}
