//! Questions about an order among names: containers by `dependsOn`, daemons by `after`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Name;

/// Each name, with the names that it comes after.
pub type Graph<'a> = BTreeMap<&'a Name, Vec<&'a Name>>;

/// `from`, and everything that any of them comes after, however indirectly.
pub fn reachable<'a>(graph: &Graph<'a>, from: impl IntoIterator<Item = &'a Name>) -> BTreeSet<&'a Name> {
    let mut seen = BTreeSet::new();
    let mut open: Vec<_> = from.into_iter().collect();
    while let Some(name) = open.pop() {
        if seen.insert(name) {
            open.extend(graph.get(name).into_iter().flatten());
        }
    }
    seen
}

/// The names in an order that puts each behind those that it comes after, or else a cycle, first name repeated last.
pub fn sorted<'a>(graph: &Graph<'a>) -> Result<Vec<&'a Name>, Vec<&'a Name>> {
    let mut order = Vec::new();
    let mut left: BTreeMap<_, _> = graph.iter().map(|(name, before)| (*name, before.iter())).collect();
    while let Some(&first) = left.keys().next() {
        // Walk to a name that waits for nothing that is left. Meeting our own trail is a cycle.
        let (mut trail, mut places) = (vec![first], BTreeMap::from([(first, 0)]));
        while let Some(&name) = trail.last() {
            let Some(&next) = left.get_mut(name).and_then(Iterator::next) else {
                left.remove(name);
                order.extend(trail.pop());
                continue;
            };
            if !left.contains_key(next) {
                continue;
            } else if let Some(start) = places.insert(next, trail.len()) {
                return Err([&trail[start..], &[next]].concat());
            }
            trail.push(next);
        }
    }
    Ok(order)
}

/// How long it takes to go through the graph, as parallel as its order allows, if each name takes its `cost`.
pub fn longest_chain(graph: &Graph<'_>, cost: impl Fn(&Name) -> Duration) -> Duration {
    let mut done: BTreeMap<&Name, Duration> = BTreeMap::new();
    for name in sorted(graph).unwrap_or_default() {
        let begins = graph[name].iter().filter_map(|before| done.get(before)).max().copied();
        done.insert(name, begins.unwrap_or_default() + cost(name));
    }
    done.into_values().max().unwrap_or_default()
}

/// A cycle as `a -> b -> a`.
pub fn drawn(cycle: &[&Name]) -> String {
    cycle.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" -> ")
}
