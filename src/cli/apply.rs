//! `apply`: sends stacks to the agent, and waits until the host runs them.

use std::path::PathBuf;

use super::converge::converged;
use super::failure::Outcome;
use super::progress::Wait;
use super::{notes, output};
use crate::api::Client;
use crate::protocol::{Apply, Change, ChangeKind, Subject};
use crate::spec::{Difference, ImageChoice, Problems, listed, read};

#[derive(clap::Args)]
pub struct Stacks {
    /// Stack files, or folders with a longshore.yaml
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Use this image for every container of its repository, or for what is named
    #[arg(long = "image", value_name = "[NAME[/CONTAINER]=]REPOSITORY:TAG")]
    images: Vec<ImageChoice>,
    /// Remove the daemons, services and jobs that these stacks no longer have
    #[arg(long)]
    prune: bool,
}

impl Stacks {
    pub fn read(&self) -> Outcome<Apply> {
        let (mut stacks, mut noted, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        for path in &self.paths {
            match read::stack(path) {
                Ok(stack) => {
                    noted.extend(stack.notes);
                    stacks.push(stack.value);
                }
                Err(found) => problems.extend(found.0),
            }
        }
        Problems::none(problems)?;
        Problems::none(self.images.iter().filter_map(|choice| choice.apply(&mut stacks).err()).collect())?;
        notes::tell(&noted);
        Ok(Apply { stacks, prune: self.prune, ..Apply::default() })
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stacks: Stacks,
    #[command(flatten)]
    report: Report,
}

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    wait: Wait,
    /// Show what would change and what would restart, and change nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    send(args.stacks.read()?, &args.report, client).await
}

pub async fn send(request: Apply, report: &Report, client: &Client) -> Outcome {
    let changes = client.apply(&Apply { dry_run: report.dry_run, ..request }).await?;
    let printed = match report.json {
        true => output::print_json(&changes),
        false if report.dry_run => changes.iter().flat_map(previewed).try_for_each(output::print),
        false => changes.iter().try_for_each(|change| output::print(described(change))),
    };
    if report.dry_run {
        output::tell("this was a dry run; nothing has changed");
    } else {
        report.wait.for_it(converged(&changes, client)).await?;
    }
    Ok(printed?)
}

fn previewed(change: &Change) -> Vec<String> {
    let Change { name, kind, diff, stops, effect, .. } = change;
    let head = match change.change {
        ChangeKind::Unchanged | ChangeKind::Left => described(change),
        other => format!("{kind} {name} would be {other}"),
    };
    let diff = diff.iter().map(|Difference { field, from, to }| match (from.is_null(), to.is_null()) {
        (true, _) => format!("  + {field}: {to}"),
        (_, true) => format!("  - {field}: {from}"),
        _ => format!("  ~ {field}: {from} -> {to}"),
    });
    let stops = if stops.is_empty() { String::new() } else { format!(" (stops {})", listed(stops)) };
    [head].into_iter().chain(diff).chain(effect.iter().map(|effect| format!("  {effect}{stops}"))).collect()
}

pub fn described(Change { name, kind, change, .. }: &Change) -> String {
    match change {
        ChangeKind::Left if *kind == Subject::Volume => {
            format!("volume {name} is no longer in its stack; `longshore volume remove` deletes it")
        }
        ChangeKind::Left => format!("{kind} {name} is no longer in its stack; --prune removes it"),
        change => format!("{kind} {name} {change}"),
    }
}
