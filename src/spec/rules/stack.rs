//! The rules between the workloads and volumes of stacks, and between those and what is already on the host.

use std::collections::{BTreeMap, BTreeSet};

use super::ingress::{self, Claims};
use super::workload;
use crate::base::text::suggestion;
use crate::spec::resources::ExclusiveResource;
use crate::spec::{CsiVolume, Driver, Name, Problem, Problems, Resources, Role, Stack, Workload, graph, serving};

/// The names of the agent's own stack and daemons. The engine puts those on record without these rules.
const SYSTEM_STACK: &str = "longshore-system";
const SYSTEM_DAEMONS: [&str; 3] = ["longshore-network", "longshore-ingress", "longshore-etcd"];
const RESERVED: &str = "this name is kept for Longshore's own daemons; choose another";

/// What else is on the host where the stacks will run.
pub enum ValidationContext<'a> {
    /// The host is not known yet, so a name that the stacks do not define is assumed to exist there.
    Unknown,
    /// The host has these workloads and volumes, apart from those that the stacks define.
    Exactly(BTreeMap<&'a Name, &'a Workload>, BTreeMap<&'a Name, &'a CsiVolume>),
}

impl Stack {
    /// Returns the problems of applying `stacks` together. It stops at [`Problems::MAX`], because the suggestion for
    /// each mistyped name costs a comparison with every other name.
    pub fn check(stacks: &[Stack], context: &ValidationContext<'_>) -> Vec<Problem> {
        let mut workloads = Vec::new();
        for stack in stacks {
            workloads.extend(stack.workloads().map(|(name, workload)| (stack, name, workload)));
        }
        let mut validator = Validator::new(context);
        validator.workloads.extend(workloads.iter().map(|(_, name, workload)| (*name, workload)));
        validator.volumes.extend(stacks.iter().flat_map(|stack| &stack.volumes));
        validator.find_cycle();

        let mut problems = check_stack_names(stacks);
        problems.extend(stacks.iter().flat_map(check_aliases));
        for (stack, name, workload) in &workloads {
            if problems.len() > Problems::MAX {
                break;
            }
            for problem in validator.check_workload(name, workload) {
                problems.push(problem.under(&workload.field(name)).in_file(stack.file.as_deref()));
            }
        }
        let plugins = validator.plugins();
        for stack in stacks {
            for (name, volume) in &stack.volumes {
                if problems.len() > Problems::MAX {
                    break;
                }
                for problem in validator.check_volume(name, volume, &plugins) {
                    problems.push(problem.under(&format!("volumes.{name}")).in_file(stack.file.as_deref()));
                }
            }
        }
        Problems::truncate(&mut problems);
        problems
    }

    /// Objects to qualified names. The agent checks this before it gives out such names itself.
    pub fn check_plain_names(&self) -> Vec<Problem> {
        let workloads = self.daemons.keys().chain(self.services.keys()).chain(self.jobs.keys());
        let plugins = self.daemons.values().filter_map(|daemon| Some(&daemon.csi.as_ref()?.plugin));
        super::name::check_plain("", workloads.chain(plugins).chain(self.volumes.keys()).chain([&self.name]))
    }
}

/// Objects to an alias that would lead to two workloads of the stack.
fn check_aliases(stack: &Stack) -> Vec<Problem> {
    let mut owners: BTreeMap<_, _> = stack.workloads().map(|(name, _)| (name.local().to_string(), name)).collect();
    let mut problems = Vec::new();
    for (name, service) in &stack.services {
        for alias in &service.task.aliases {
            if let Some(owner) = owners.insert(alias.clone(), name) {
                let message = format!("{alias} leads to {} already; choose another alias", owner.local());
                let problem = Problem::new(format!("services.{}.aliases", name.local()), message);
                problems.push(problem.in_file(stack.file.as_deref()));
            }
        }
    }
    problems
}

fn check_stack_names(stacks: &[Stack]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut seen = BTreeSet::new();
    for stack in stacks {
        if stack.name.as_str() == SYSTEM_STACK {
            problems.push(Problem::new("name", RESERVED).in_file(stack.file.as_deref()));
        }
        if !seen.insert(&stack.name) {
            let message = format!("two of the stacks are named {}; give each its own name", stack.name);
            problems.push(Problem::new("name", message).in_file(stack.file.as_deref()));
        }
    }
    problems
}

/// Checks the stacks' workloads and volumes one at a time, against everything that the host will have.
#[derive(Default)]
struct Validator<'a> {
    /// The workloads of the stacks and of the host.
    workloads: BTreeMap<&'a Name, &'a Workload>,
    /// The volumes of the stacks and of the host.
    volumes: BTreeMap<&'a Name, &'a CsiVolume>,
    /// Whether the two maps are complete, so that a name that is in neither is an error.
    is_host_known: bool,
    /// The members and the description of a dependency cycle. It is reported once, at the first member that is checked.
    cycle: Option<(BTreeSet<&'a Name>, String)>,
    /// The workload that holds each host port and interface, among those of the host and those checked so far.
    holders: BTreeMap<ExclusiveResource, &'a Name>,
    /// The `listen` addresses and the routes of the host's workloads, and of those checked so far.
    claims: Claims<'a>,
    /// The names of the workloads and volumes checked so far.
    seen_names: BTreeSet<&'a Name>,
}

impl<'a> Validator<'a> {
    fn new(context: &ValidationContext<'a>) -> Validator<'a> {
        let ValidationContext::Exactly(workloads, volumes) = context else { return Validator::default() };
        let mut holders = BTreeMap::new();
        let mut claims = Claims::default();
        for (name, workload) in workloads {
            // A clash among the host's own workloads is no fault of these stacks.
            claims.add(name, workload);
            if workload.count() > 0 {
                holders
                    .extend(Resources::of(workload.task()).exclusive_resources().map(|exclusive| (exclusive, *name)));
            }
        }
        Validator {
            workloads: workloads.clone(),
            volumes: volumes.clone(),
            is_host_known: true,
            holders,
            claims,
            ..Validator::default()
        }
    }

    fn find_cycle(&mut self) {
        let needs = self.workloads.iter().map(|(name, workload)| (*name, workload.needs().iter().collect())).collect();
        if let Err(cycle) = graph::topological_order(&needs) {
            self.cycle = Some((cycle.iter().copied().collect(), graph::format_cycle(&cycle)));
        }
    }

    fn plugins(&self) -> BTreeSet<&'a str> {
        self.workloads.values().filter_map(|workload| Some(workload.driver()?.plugin.as_str())).collect()
    }

    fn check_workload(&mut self, name: &'a Name, workload: &Workload) -> Vec<Problem> {
        let mut problems = workload::check(name, workload);
        problems.extend(self.check_needs(workload));
        problems.extend(ingress::check(workload));
        problems.extend(self.claims.add(name, workload));
        if let Some(daemon) = workload.daemon() {
            problems.extend(workload::check_daemon(daemon));
        }
        if let Some(driver) = workload.driver() {
            problems.extend(self.check_driver(name, driver));
        }
        let known_volumes = if self.is_host_known { Some(&self.volumes) } else { None };
        problems.extend(workload.task().check_bindings(workload.volumes(), workload.count(), known_volumes));
        problems.extend(self.claim_name(name));
        if let Some((_, cycle)) = self.cycle.take_if(|(members, _)| members.contains(name)) {
            let message = format!("the order forms a cycle ({cycle}); remove one step");
            problems.push(Problem::new(needs_field(workload), message));
        }
        if workload.count() > 0 {
            for exclusive in Resources::of(workload.task()).exclusive_resources() {
                if let Some(holder) = exclusive.holder_in(&self.holders) {
                    let message = format!("{exclusive} is also mapped by {holder}; change one of them");
                    problems.push(Problem::new("task", message));
                }
                self.holders.insert(exclusive, name);
            }
        }
        problems
    }

    fn check_needs(&self, workload: &Workload) -> Vec<Problem> {
        let is_daemon = workload.daemon().is_some();
        let may_need = |other: &Workload| !is_daemon || other.daemon().is_some();
        let mut problems = Vec::new();
        for (index, need) in workload.needs().iter().enumerate() {
            if problems.len() > Problems::MAX {
                break;
            }
            let message = match self.workloads.get(need) {
                Some(other) if !may_need(other) => {
                    format!("{need} is not a daemon, and daemons start before all else; name only daemons")
                }
                Some(other) if other.schedule().is_some() => {
                    format!("{need} runs on a schedule, so nothing can wait for it; leave it out")
                }
                None if self.is_host_known => {
                    let candidates = self.workloads.iter().filter(|(_, other)| may_need(other));
                    let fix = suggestion(need.as_str(), candidates.map(|(name, _)| name.as_str()));
                    let fix = fix.as_deref().unwrap_or("define it, or give the stack that does along with this");
                    let kinds = if is_daemon { "daemon" } else { "daemon, service or job" };
                    format!("there is no {kinds} named {need}; {fix}")
                }
                _ => continue,
            };
            problems.push(Problem::new(format!("{}[{index}]", needs_field(workload)), message));
        }
        problems
    }

    /// A CSI plugin has exactly one node daemon, and at most one controller daemon.
    fn check_driver(&self, name: &Name, driver: &Driver) -> Vec<Problem> {
        let plugin = &driver.plugin;
        let other_daemon_for = |side| {
            let workloads = self.workloads.iter().map(|(other, workload)| (*other, *workload));
            serving(workloads.filter(|(other, _)| *other != name), plugin, side)
        };
        let mut problems = Vec::new();
        for side in [Role::Node, Role::Controller] {
            if driver.role.serves(side)
                && let Some(other) = other_daemon_for(side)
            {
                let message = format!("{other} is already the {side} of plugin {plugin}; name another plugin");
                problems.push(Problem::new("csi", message));
            }
        }
        if self.is_host_known && driver.role == Role::Controller && other_daemon_for(Role::Node).is_none() {
            let message = format!("plugin {plugin} has no node; give a node daemon the same plugin");
            problems.push(Problem::new("csi", message));
        }
        problems
    }

    fn check_volume(&mut self, name: &'a Name, volume: &CsiVolume, plugins: &BTreeSet<&str>) -> Vec<Problem> {
        let mut problems = volume.check();
        problems.extend(self.claim_name(name));
        let plugin = volume.driver.as_str();
        if self.is_host_known && !plugins.contains(plugin) {
            let fix = suggestion(plugin, plugins.iter().copied());
            let fix = fix.as_deref().unwrap_or("give a daemon `csi:`");
            problems.push(Problem::new("driver", format!("there is no CSI plugin named {plugin}; {fix}")));
        }
        problems
    }

    /// Records that `name` is in use, and returns a problem if it already was or is reserved.
    fn claim_name(&mut self, name: &'a Name) -> Option<Problem> {
        if SYSTEM_DAEMONS.contains(&name.local().as_str()) {
            return Some(Problem::new("", RESERVED));
        }
        if self.seen_names.insert(name) {
            return None;
        }
        Some(Problem::new("", format!("{} is defined twice; rename one", name.local())))
    }
}

/// Returns the key under which a stack file lists the workload's dependencies.
fn needs_field(workload: &Workload) -> &'static str {
    if workload.daemon().is_some() { "after" } else { "needs" }
}
