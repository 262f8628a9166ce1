//! `check`: reads files as `apply` and `run` would, without an agent.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use crate::adapters::linux::Hierarchy;
use crate::cli::failure::Outcome;
use crate::cli::ui::output::counted;
use crate::cli::ui::{notes, output};
use crate::input;
use crate::input::{Definition, Read};
use crate::spec::{Driver, Limit, Name, Problem, Problems, Stack, ValidationContext, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// Task definitions (TEMPLATE#LogicalId for one of several), stack files, folders with a longshore.yaml, .toml or .env files; - is standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Print what each file means, with its defaults filled in
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    #[serde(flatten)]
    read: Read<Definition>,
}

pub fn run(args: &Args) -> Outcome {
    let (mut checked, mut problems) = (Vec::new(), Vec::new());
    for path in &args.files {
        match input::definition(path) {
            Ok(read) => checked.push(Checked { file: input::shown(path), read }),
            Err(found) => problems.extend(found.0),
        }
    }
    let stacks: Vec<_> = checked.iter().filter_map(|each| each.read.value.stack().cloned()).collect();
    checked.retain(|each| {
        let unknown = each.read.value.stack().map(|stack| unknown_needs(stack, &stacks)).unwrap_or_default();
        problems.extend(unknown.iter().cloned());
        unknown.is_empty()
    });

    if args.json {
        output::print_json(&checked)?;
    } else {
        for Checked { file, read: Read { value, honoured, notes } } in &checked {
            notes::warn(notes);
            warn_of_swappiness(value);
            output::print(format!("{file}: ok, {}", summary(value)))?;
            notes::print(honoured, notes, file)?;
        }
    }
    Ok(Problems::none(problems)?)
}

/// This is the one limit whose absence shows without asking Docker.
fn warn_of_swappiness(definition: &Definition) {
    if Hierarchy::of_this_host() == Hierarchy::V2 {
        notes::warn_of_stacks_limits(definition.stack(), &[Limit::Swappiness]);
        if let Definition::Task(task) = definition {
            notes::warn_of_limits(&task.family, task, &[Limit::Swappiness]);
        }
    }
}

/// The stacks may be alternatives that never meet, so each borrows only what it names and lacks.
fn unknown_needs(stack: &Stack, all: &[Stack]) -> Vec<Problem> {
    let named: BTreeSet<_> = stack.workloads().flat_map(|(_, workload)| workload.needs().to_vec()).collect();
    let own: BTreeSet<_> = stack.workloads().map(|(name, _)| name).collect();
    let plugins: BTreeSet<_> = stack.volumes.values().map(|volume| &volume.driver).collect();
    let serves = |csi: &Driver| plugins.contains(&csi.plugin);
    let lacks = |(name, workload): &(&Name, Workload)| {
        (named.contains(*name) || workload.driver().is_some_and(serves)) && !own.contains(name)
    };
    let borrowed: Vec<(_, Workload)> = all.iter().flat_map(Stack::workloads).filter(lacks).collect();
    let others = borrowed.iter().map(|(name, workload)| (*name, workload)).collect();
    Stack::check(
        std::slice::from_ref(stack),
        &ValidationContext::Exactly(others, all.iter().flat_map(|other| &other.volumes).collect()),
    )
}

fn summary(definition: &Definition) -> String {
    match definition {
        Definition::Task(task) => format!("task {} with {}", task.family, counted(task.containers.len(), "container")),
        Definition::Config(_) => "a configuration".to_owned(),
        Definition::EnvironmentFile(_) => "an environment file".to_owned(),
        Definition::Stack(Stack { name, daemons, services, jobs, .. }) => {
            let (daemons, services) = (counted(daemons.len(), "daemon"), counted(services.len(), "service"));
            match jobs.len() {
                0 => format!("stack {name} with {daemons} and {services}"),
                jobs => format!("stack {name} with {daemons}, {services} and {}", counted(jobs, "job")),
            }
        }
    }
}
