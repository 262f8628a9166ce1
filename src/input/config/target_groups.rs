//! Reads `[ingress.target_groups.NAME]`, which says what a load balancer of the ECS API stands for.

use std::collections::BTreeMap;

use super::values::listen_address;
use crate::input::field::{Field, Object};
use crate::input::route;
use crate::spec::{Name, Route, ServicePort, TargetGroup};

pub fn read(field: &Field<'_>) -> BTreeMap<Name, TargetGroup> {
    let mut groups = BTreeMap::new();
    for (name, entry) in field.named_entries() {
        let Some(group) = entry.object(|keys| Some(group(&name, keys))) else { continue };
        let port = ServicePort { protocol: group.protocol, check: group.check.clone(), ..ServicePort::new(1) };
        entry.report(port.check_with_route(&name, group.route.as_ref()));
        groups.insert(name, group);
    }
    groups
}

fn group(name: &Name, keys: &mut Object<'_, '_>) -> TargetGroup {
    let (host, path, tls) = (keys.get("host"), keys.get("path"), keys.get("tls"));
    if !host.is_specified() && (path.is_specified() || tls.is_specified()) {
        host.error("path and tls are for a route; add its host");
    }
    TargetGroup {
        port: keys.get("port").number(1..=u16::MAX),
        protocol: keys.get("protocol").keyword().unwrap_or_default(),
        check: keys.get("check").trimmed_text(),
        listen: listen_address(&keys.get("listen")),
        drain_timeout: keys.get("drain_timeout").duration(),
        route: route::host(&host).map(|host| Route {
            host,
            path: route::path(&path),
            port: name.clone(),
            tls: route::tls(&tls),
        }),
    }
}
