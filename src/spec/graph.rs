//! Algorithms on a dependency graph of names, such as containers with their `dependsOn` or daemons with their `after`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Name;

/// Maps each name to the names that it depends on.
pub type Graph<'a> = BTreeMap<&'a Name, Vec<&'a Name>>;

/// Returns the names in `from`, and everything that they depend on directly or indirectly.
pub fn reachable<'a>(graph: &Graph<'a>, from: impl IntoIterator<Item = &'a Name>) -> BTreeSet<&'a Name> {
    let mut seen = BTreeSet::new();
    let mut to_visit: Vec<_> = from.into_iter().collect();
    while let Some(name) = to_visit.pop() {
        if seen.insert(name) {
            to_visit.extend(graph.get(name).into_iter().flatten());
        }
    }
    seen
}

/// Sorts the names so that each follows its dependencies. If there is a cycle, the error lists it, with its first name
/// repeated at the end.
pub fn topological_order<'a>(graph: &Graph<'a>) -> Result<Vec<&'a Name>, Vec<&'a Name>> {
    let mut order = Vec::new();
    // Each name that is not in `order` yet, with the dependencies that are still to be visited.
    let mut unsorted: BTreeMap<_, _> = graph.iter().map(|(name, dependencies)| (*name, dependencies.iter())).collect();
    while let Some(&first) = unsorted.keys().next() {
        // This is a depth-first search. To meet a name that is on the current path is to find a cycle.
        let mut path = vec![first];
        let mut index_in_path = BTreeMap::from([(first, 0)]);
        while let Some(&name) = path.last() {
            let Some(&next) = unsorted.get_mut(name).and_then(Iterator::next) else {
                unsorted.remove(name);
                path.pop();
                order.push(name);
                continue;
            };
            if !unsorted.contains_key(next) {
                continue;
            }
            if let Some(start) = index_in_path.insert(next, path.len()) {
                return Err([&path[start..], &[next]].concat());
            }
            path.push(next);
        }
    }
    Ok(order)
}

/// Returns the total time if each name takes its `cost` and begins as soon as its dependencies have finished.
pub fn longest_chain(graph: &Graph<'_>, cost: impl Fn(&Name) -> Duration) -> Duration {
    let mut finish_times: BTreeMap<&Name, Duration> = BTreeMap::new();
    for name in topological_order(graph).unwrap_or_default() {
        let start = graph[name].iter().filter_map(|dependency| finish_times.get(dependency)).max().copied();
        finish_times.insert(name, start.unwrap_or_default() + cost(name));
    }
    finish_times.into_values().max().unwrap_or_default()
}

/// Writes a cycle as `a -> b -> a`.
pub fn format_cycle(cycle: &[&Name]) -> String {
    cycle.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" -> ")
}
