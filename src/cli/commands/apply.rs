//! `apply`: sends stacks to the agent, and waits until the host runs them.

use std::path::PathBuf;

use super::converge::converged;
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::progress::Wait;
use crate::cli::ui::{notes, output};
use crate::client::Client;
use crate::input;
use crate::model::api_v1::ApplyRequest;
use crate::model::{Apply, ApplyResult, Change, ChangeKind};
use crate::spec::{Difference, ImageChoice, Problems};

/// For each daemon, service or job. A dry run shows them all.
const DIFFERENCES_MAX: usize = 5;

#[derive(clap::Args)]
pub struct Stacks {
    /// Stack files, or folders with a longshore.yaml
    #[arg(required_unless_present = "files")]
    paths: Vec<PathBuf>,
    /// One more of them
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Use this image for every container of its repository, or for what is named
    #[arg(long = "image", value_name = "[NAME[/CONTAINER]=]REPOSITORY:TAG")]
    images: Vec<ImageChoice>,
    /// Remove the daemons, services and jobs that these stacks no longer have
    #[arg(long)]
    prune: bool,
}

impl Stacks {
    pub fn read(&self) -> Outcome<Apply> {
        let (mut found, mut problems) = (Vec::new(), Vec::new());
        for path in self.paths.iter().chain(&self.files) {
            input::stack(path).map_or_else(|wrong| problems.extend(wrong.0), |stack| found.push(stack));
        }
        Problems::none(problems)?;
        let mut stacks: Vec<_> = found.into_iter().map(notes::attach).collect();
        Problems::none(self.images.iter().filter_map(|choice| choice.apply(&mut stacks).err()).collect())?;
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
    /// Show the values of environment variables and options that change
    #[arg(long)]
    show_values: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    send(args.stacks.read()?, &args.report, client).await
}

pub async fn send(request: Apply, report: &Report, client: &Client) -> Outcome {
    let request = ApplyRequest { dry_run: report.dry_run, show_values: report.show_values, ..request.into() };
    let ApplyResult { changes, notes } = client.apply(&request).await?;
    notes.iter().for_each(output::tell);
    if let Ok(host) = client.status().await {
        notes::warn_of_stacks_limits(&request.stacks, &host.ignored_limits);
    }
    let printed = match report.json {
        true => output::print_json(&changes),
        false if report.dry_run => changes.iter().flat_map(previewed).try_for_each(output::print),
        false => changes.iter().try_for_each(|change| {
            output::print(change)?;
            details(change).iter().for_each(output::tell);
            Ok(())
        }),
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
        ChangeKind::Unchanged | ChangeKind::Left => change.to_string(),
        other => format!("{kind} {name} would be {other}"),
    };
    let diff = diff.iter().map(difference);
    let stops = if stops.is_empty() { String::new() } else { format!(" (stops {})", listed(stops)) };
    [head].into_iter().chain(diff).chain(effect.iter().map(|effect| format!("  {effect}{stops}"))).collect()
}

/// What a change is made of: its images first, as those are what a deploy is about.
fn details(Change { diff, stops_first, .. }: &Change) -> Vec<String> {
    let (images, others): (Vec<_>, Vec<_>) = diff.iter().partition(|it| it.field.ends_with(".image"));
    let mut lines: Vec<_> = images.into_iter().chain(others).take(DIFFERENCES_MAX).map(difference).collect();
    lines.extend((diff.len() > lines.len()).then(|| format!("  and {} more", diff.len() - lines.len())));
    lines.extend(stops_first.iter().map(|why| format!("  the old task stops first, as {why}")));
    lines
}

fn difference(Difference { field, from, to }: &Difference) -> String {
    match (from.is_null(), to.is_null()) {
        (true, _) => format!("  + {field}: {to}"),
        (_, true) => format!("  - {field}: {from}"),
        _ => format!("  ~ {field}: {from} -> {to}"),
    }
}
