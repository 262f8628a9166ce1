//! `check`: reads files as `apply` and `run` would, without an agent.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use super::compose::ComposeFlags;
use crate::adapters::linux::{Hierarchy, StateDir};
use crate::cli::failure::Outcome;
use crate::cli::settings::Settings;
use crate::cli::ui::output::counted;
use crate::cli::ui::{notes, output};
use crate::input;
use crate::input::{Definition, Read};
use crate::spec::{Config, Driver, Limit, Name, Problem, Problems, Stack, ValidationContext, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// Task definitions (TEMPLATE#LogicalId for one of several), stack files, Compose files, folders with one of
    /// those, .toml or .env files; - is standard input [default: .]
    paths: Vec<PathBuf>,
    /// Another file or folder; a Compose file overrides the one before it
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print what each file means, with its defaults filled in
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compose: ComposeFlags,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    #[serde(flatten)]
    read: Read<Definition>,
}

pub fn run(args: &Args, dir: &StateDir) -> Outcome {
    let mut checked = Vec::new();
    let mut problems = Vec::new();
    for input in args.compose.inputs(&args.paths, &args.files)? {
        match input.definition(&args.compose.options(None, false)) {
            Ok(read) => checked.push(Checked { file: input::shown(input.path()), read }),
            Err(found) => problems.extend(found.0),
        }
    }
    let stacks: Vec<_> = checked.iter().filter_map(|file| file.read.value.stack().cloned()).collect();
    checked.retain(|file| {
        let Some(stack) = file.read.value.stack() else { return true };
        let found = check_references(stack, &stacks);
        let is_valid = found.is_empty();
        problems.extend(found);
        is_valid
    });

    honour_roles(&mut checked, dir);
    if args.json {
        output::print_json(&checked)?;
    } else {
        for Checked { file, read: Read { value, honoured, notes, .. } } in &checked {
            notes::warn(notes);
            warn_of_swappiness(value);
            output::print(format!("{file}: ok, {}", summary(value)))?;
            notes::print(honoured, notes, file)?;
        }
    }
    Ok(Problems::fail_if_any(problems)?)
}

/// Counts `taskRoleArn` as honoured if this host's configuration, or one among the files, has a source of credentials.
fn honour_roles(checked: &mut [Checked], dir: &StateDir) {
    let has_source = |config: &Config| config.roles.source.is_some();
    let is_given =
        checked.iter().any(|file| matches!(&file.read.value, Definition::Config(config) if has_source(config)));
    if !is_given && !Settings::default().read(dir).is_ok_and(|config| has_source(&config)) {
        return;
    }
    for Read { honoured, notes, .. } in checked.iter_mut().map(|file| &mut file.read) {
        if notes.extract_if(.., |note| note.about.message == input::ROLE_NEEDS_A_SOURCE).count() > 0 {
            honoured.insert("taskRoleArn".to_owned());
        }
    }
}

/// Warns if swappiness is set and has no effect. No other limit can be checked without asking Docker.
fn warn_of_swappiness(definition: &Definition) {
    if Hierarchy::of_this_host() == Hierarchy::V2 {
        notes::warn_of_ignored_limits_in_stacks(definition.stack(), &[Limit::Swappiness]);
        if let Definition::Task(task) = definition {
            notes::warn_of_ignored_limits(&task.family, task, &[Limit::Swappiness]);
        }
    }
}

/// Checks a stack together with the workloads and volumes that it uses from the other stacks.
///
/// The stacks may be alternatives that never share a host, so a stack borrows only the workloads that it needs and
/// lacks.
fn check_references(stack: &Stack, all: &[Stack]) -> Vec<Problem> {
    let needed: BTreeSet<_> = stack.workloads().flat_map(|(_, workload)| workload.needs().to_vec()).collect();
    let own: BTreeSet<_> = stack.workloads().map(|(name, _)| name).collect();
    let plugins: BTreeSet<_> = stack.volumes.values().map(|volume| &volume.driver).collect();
    let is_used_driver = |csi: &Driver| plugins.contains(&csi.plugin);
    let is_missing = |(name, workload): &(&Name, Workload)| {
        (needed.contains(*name) || workload.driver().is_some_and(is_used_driver)) && !own.contains(name)
    };
    let borrowed: Vec<(_, Workload)> = all.iter().flat_map(Stack::workloads).filter(is_missing).collect();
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
            let daemons = counted(daemons.len(), "daemon");
            let services = counted(services.len(), "service");
            match jobs.len() {
                0 => format!("stack {name} with {daemons} and {services}"),
                jobs => format!("stack {name} with {daemons}, {services} and {}", counted(jobs, "job")),
            }
        }
    }
}
