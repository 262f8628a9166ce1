//! Reads `depends_on`, and records the services that other keys make this one depend on.

use super::{Context, Draft, name_of};
use crate::base::text::suggestion;
use crate::input::compose::values;
use crate::input::field::{Field, Object};
use crate::spec::{Name, Need, Peer, RestartWith, Shared};

const STARTED: &str = "service_started";
pub const COMPLETED: &str = "service_completed_successfully";

pub fn read(keys: &mut Object<'_, '_>, context: &Context<'_>, draft: &mut Draft) {
    for (key, entry) in keys.get("depends_on").entries() {
        let need = entry.object_or_empty(|keys| {
            let condition = values::one_of(&keys.get("condition"), &[STARTED, "service_healthy", COMPLETED]);
            Some(Need {
                until_started: condition.unwrap_or(STARTED) == STARTED,
                is_optional: keys.get("required").boolean() == Some(false),
                restart: keys.get("restart").is_true().then_some(RestartWith::Deploys),
            })
        });
        if let Some(need) = need.filter(|need| !need.is_optional || context.enabled.contains(key)) {
            draft.needs.extend(resolve(&entry, key, context).map(|name| (name, need)));
        }
    }
}

/// Has the service start after the one with this key.
pub fn start_after<'d>(
    field: &Field<'_>,
    key: &str,
    context: &Context<'_>,
    draft: &'d mut Draft,
) -> Option<&'d mut Need> {
    Some(draft.needs.entry(resolve(field, key, context)?).or_insert(Need { until_started: true, ..Need::default() }))
}

/// Has the service share something with the container of another. A namespace ends with that container, so the service
/// is then restarted.
pub fn share(field: &Field<'_>, key: &str, shares: Shared, context: &Context<'_>, draft: &mut Draft) {
    let Some(need) = start_after(field, key, context, draft) else { return };
    if matches!(shares, Shared::Network | Shared::Pid | Shared::Ipc) {
        need.restart = Some(RestartWith::EveryTask);
    }
    draft.options.peers.push(Peer { service: key.to_owned(), shares });
}

fn resolve(field: &Field<'_>, key: &str, context: &Context<'_>) -> Option<Name> {
    if context.enabled.contains(key) {
        return name_of(key);
    }
    if context.disabled.contains(key) {
        return field.reject(format!("service {key} is in a profile that is not active; name that with --profile"));
    }
    let fix = field.suggest(|| suggestion(key, context.enabled.iter().copied()));
    field.reject(format!("there is no service {key:?}; {}", fix.as_deref().unwrap_or("add it, or remove this")))
}
