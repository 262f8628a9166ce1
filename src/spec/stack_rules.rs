//! The rules that stacks must keep, alone and beside what else is on the host.

use std::collections::{BTreeMap, BTreeSet};

use super::task_rules::DURATION_MAX;
use super::{CsiVolume, Name, Problem, Problems, Resources, Stack, Workload, Writes, graph, volume_rules};
use crate::base::text::suggestion;

/// Far more than one host can run.
const COUNT_MAX: u32 = 10_000;
/// A name is also a DNS label.
const NAME_MAX: usize = 63;

/// What the stacks under check will run beside.
pub enum ValidationContext<'a> {
    /// Not known yet, so a name that the stacks do not define gets the benefit of the doubt.
    Unknown,
    /// These daemons, services and volumes, which the stacks do not define.
    Exactly(BTreeMap<&'a Name, &'a Workload>, BTreeMap<&'a Name, &'a CsiVolume>),
}

impl Stack {
    /// What is wrong with applying `stacks` together. It stops at a number of problems, as each may cost a look at every
    /// name for the one that was meant.
    pub fn check(stacks: &[Stack], validation: &ValidationContext<'_>) -> Vec<Problem> {
        let own: Vec<_> =
            stacks.iter().flat_map(|stack| stack.workloads().map(move |(name, work)| (stack, name, work))).collect();
        let (others, mut volumes, is_closed) = match validation {
            ValidationContext::Unknown => Default::default(),
            ValidationContext::Exactly(others, volumes) => (others.clone(), volumes.clone(), true),
        };
        volumes.extend(stacks.iter().flat_map(|stack| &stack.volumes));
        let mut all = others.clone();
        all.extend(own.iter().map(|(_, name, workload)| (*name, workload)));

        let cycle = graph::sorted(&all.iter().map(|(name, work)| (*name, work.needs().iter().collect())).collect());
        let mut cycle = cycle.err().map(|cycle| (BTreeSet::from_iter(cycle.clone()), cycle));
        let mut holders = BTreeMap::new();
        for (name, workload) in others.iter().filter(|(_, workload)| workload.count() > 0) {
            holders.extend(Resources::of(workload.task()).exclusives().map(|held| (held, *name)));
        }

        let mut found = Vec::new();
        let mut stack_names = BTreeSet::new();
        for stack in stacks.iter().filter(|stack| !stack_names.insert(&stack.name)) {
            let message = format!("two of the stacks are named {}; give each its own name", stack.name);
            found.push(Problem::new("name", message).in_file(stack.file.as_deref()));
        }
        let mut names = BTreeSet::new();
        for (stack, name, workload) in &own {
            if found.len() > Problems::MAX {
                break;
            }
            let mut problems = alone(name, workload);
            problems.extend(needs(workload, &all, validation));
            problems.extend(volume_rules::daemon(name, workload, &all, is_closed));
            problems.extend(workload.task().check_bindings(
                workload.volumes(),
                workload.count(),
                is_closed.then_some(&volumes),
            ));
            if !names.insert(*name) {
                problems.push(Problem::new("", format!("{name} is defined twice; names are host-wide, so rename one")));
            }
            if let Some((_, cycle)) = cycle.take_if(|(members, _)| members.contains(name)) {
                let message = format!("the order forms a cycle ({}); remove one step", graph::drawn(&cycle));
                problems.push(Problem::new(needs_field(workload), message));
            }
            for held in Resources::of(workload.task()).exclusives().filter(|_| workload.count() > 0) {
                let holder = held.holder_in(&holders).copied();
                holders.insert(held, name);
                if let Some(holder) = holder {
                    let message = format!("{held} is also mapped by {holder}; change one of them");
                    problems.push(Problem::new("task", message));
                }
            }
            found.extend(problems.into_iter().map(|p| p.under(&workload.field(name)).in_file(stack.file.as_deref())));
        }
        let plugins: BTreeSet<_> = all.values().filter_map(|it| Some(it.driver()?.plugin.as_str())).collect();
        for (stack, (name, volume)) in stacks.iter().flat_map(|stack| stack.volumes.iter().map(move |it| (stack, it))) {
            if found.len() > Problems::MAX {
                break;
            }
            let mut problems = volume.check();
            if !names.insert(name) {
                problems.push(Problem::new("", format!("{name} is defined twice; names are host-wide, so rename one")));
            }
            if is_closed && !plugins.contains(volume.driver.as_str()) {
                let fix = suggestion(volume.driver.as_str(), plugins.iter().copied())
                    .unwrap_or("give a daemon `csi:`".to_owned());
                problems.push(Problem::new("driver", format!("there is no CSI plugin named {}; {fix}", volume.driver)));
            }
            found.extend(
                problems.into_iter().map(|p| p.under(&format!("volumes.{name}")).in_file(stack.file.as_deref())),
            );
        }
        Problems::cut_short(&mut found);
        found
    }
}

fn alone(name: &Name, workload: &Workload) -> Vec<Problem> {
    let placed = |problem: Problem| {
        if ["publish", "interfaces"].contains(&problem.field.as_str()) { problem } else { problem.under("task") }
    };
    let mut found: Vec<_> = workload.task().check().into_iter().map(placed).collect();
    if name.as_str().len() > NAME_MAX {
        found.push(Problem::new("", format!("the name is also a DNS label; keep it to {NAME_MAX} characters")));
    }
    if workload.task().max_runtime.is_some() && !matches!(workload, Workload::Job(_)) {
        found.push(Problem::new(
            "task.maxRuntime",
            "this is for one-off tasks and jobs, and daemons and services run on; remove it",
        ));
    }
    if workload.count() > COUNT_MAX {
        found.push(Problem::new("count", format!("use at most {COUNT_MAX}")));
    }
    if let Some(held) = Resources::of(workload.task()).exclusives().next().filter(|_| workload.count() > 1) {
        let message = format!("replicas cannot share {held}; set count to 1, or leave that out");
        found.push(Problem::new("count", message));
    }
    if let Workload::Service(service) = workload
        && workload.overlaps()
        && let Some(held) = Resources::of(&service.task).exclusives().next()
        && Writes::of(&service.task, &service.volumes, &BTreeSet::new()).first().is_none()
    {
        found.push(Problem::new("update", format!("two tasks cannot share {held}; remove this, or leave that out")));
    }
    found.extend(workload.bounds().check().into_iter().chain(workload.rollout().check()));
    let restart = workload.restart();
    if restart.delay > restart.max_delay || restart.max_delay > DURATION_MAX {
        found.push(Problem::new("restart.maxDelay", "it must lie between delay and one year"));
    }
    found
}

fn needs_field(workload: &Workload) -> &'static str {
    if workload.daemon().is_some() { "after" } else { "needs" }
}

fn needs(workload: &Workload, all: &BTreeMap<&Name, &Workload>, validation: &ValidationContext<'_>) -> Vec<Problem> {
    let may_need = |other: &Workload| workload.daemon().is_none() || other.daemon().is_some();
    let wrong = |need: &Name| match (all.get(need), validation) {
        (Some(other), _) if !may_need(other) => {
            Some(format!("{need} is not a daemon, and daemons start before all else; name only daemons"))
        }
        (Some(_), _) | (None, ValidationContext::Unknown) => None,
        (None, ValidationContext::Exactly(..)) => {
            let known = all.iter().filter(|(_, other)| may_need(other)).map(|(name, _)| name.as_str());
            let fix = suggestion(need.as_str(), known);
            let fix = fix.as_deref().unwrap_or("define it, or give the stack that does along with this");
            let what = if workload.daemon().is_some() { "daemon" } else { "daemon, service or job" };
            Some(format!("there is no {what} named {need}; {fix}"))
        }
    };
    let field = |index| format!("{}[{index}]", needs_field(workload));
    let found = workload.needs().iter().enumerate().filter_map(|(i, need)| Some(Problem::new(field(i), wrong(need)?)));
    found.take(Problems::MAX + 1).collect()
}
