//! `apply`: sends stacks to the agent, and waits until the host runs them.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use super::compose::{BuildFlags, ComposeFlags};
use super::readiness::wait_until_ready;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::remote::{push_images, send_files_of_stacks};
use crate::cli::ui::progress::WaitFlags;
use crate::cli::ui::{diff, notes, output};
use crate::client::{Client, user_name};
use crate::model::api_v1::ApplyRequest;
use crate::model::{Apply, ApplyResult, Change, ChangeKind};
use crate::spec::{Build, Image, ImageChoice, Name, Placement, Problems, Stack};

/// How many changed fields are shown for each daemon, service or job. A dry run shows them all.
const DIFFERENCES_MAX: usize = 5;

#[derive(clap::Args)]
pub struct StackFlags {
    /// Stack files, Compose files, or folders with one of those [default: .]
    paths: Vec<PathBuf>,
    /// Another file or folder; a Compose file overrides the one before it
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Use this image for every container of its repository, or for what is named
    #[arg(long = "image", value_name = "[NAME[/CONTAINER]=]REPOSITORY:TAG")]
    images: Vec<ImageChoice>,
    /// Remove the daemons, services and jobs that these stacks no longer have
    #[arg(long)]
    prune: bool,
    /// Apply the stack under this name, to run a second copy of it
    #[arg(long, short = 'p', alias = "project-name", value_name = "STACK")]
    name: Option<Name>,
    /// Ask the registries for the images first, and deploy those that have changed
    #[arg(long)]
    pull: bool,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    compose: ComposeFlags,
}

impl StackFlags {
    /// Reads the files into a request and builds their images, or fails with the problems of all of them. Also gives
    /// the names of those images.
    pub async fn read(&self, is_dry_run: bool, is_remote: bool) -> Outcome<(Apply, BTreeSet<Image>)> {
        let mut found = Vec::new();
        let mut problems = Vec::new();
        for input in self.compose.inputs(&self.paths, &self.files)? {
            match input.stack(&self.compose.options(self.name.clone(), is_remote)) {
                Ok(stack) => found.push(stack),
                Err(error) => problems.extend(error.0),
            }
        }
        Problems::fail_if_any(problems)?;
        let builds: Vec<_> = found.iter().flat_map(|read| read.builds.clone()).collect();
        let mut stacks: Vec<_> = found.into_iter().map(notes::attach).collect();
        Problems::fail_if_any(self.images.iter().filter_map(|choice| choice.apply(&mut stacks).err()).collect())?;
        if let Some(name) = &self.name {
            let [stack] = &mut stacks[..] else {
                return Err(Exit::BadInput.because("--name is for one stack; apply each of them by itself"));
            };
            stack.is_copy |= stack.name != *name;
            stack.name = name.clone();
            if let Some(source) = &mut stack.source {
                source.is_named = true;
            }
        }
        // An image that `--image` has replaced need not be built.
        let is_used = |build: &Build| {
            stacks
                .iter()
                .flat_map(Stack::workloads)
                .any(|(_, it)| it.task().images().any(|image| *image == build.image))
        };
        let builds: Vec<_> = builds.into_iter().filter(is_used).collect();
        let files = if is_remote { send_files_of_stacks(&mut stacks)? } else { Default::default() };
        self.build.build(&builds, self.pull, is_dry_run).await?;
        let request =
            Apply { stacks, prune: self.prune, pull: self.pull, files, by: Some(user_name()), ..Apply::default() };
        Ok((request, builds.into_iter().map(|build| build.image).collect()))
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stacks: StackFlags,
    /// Send this machine's images to the hosts that lack them, so that no registry is needed
    #[arg(long, conflicts_with = "pull")]
    push_images: bool,
    #[command(flatten)]
    report: ReportFlags,
}

#[derive(clap::Args)]
pub struct ReportFlags {
    #[command(flatten)]
    wait: WaitFlags,
    /// Show what would change and what would restart, and change nothing
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
    /// Show the values of environment variables and options that change
    #[arg(long)]
    pub show_values: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    if args.push_images && !client.is_remote() && !client.is_for_fleet() {
        return Err(
            Exit::BadInput.because("--push-images is for other machines; add --host or --fleet, or leave it out")
        );
    }
    let (request, built) = args.stacks.read(args.report.dry_run, client.is_remote()).await?;
    // What was built here is always sent, because the host would otherwise pull whatever a registry has by that name.
    let mut images = if client.is_remote() { built } else { BTreeSet::new() };
    if args.push_images {
        for (_, spec) in request.stacks.iter().flat_map(Stack::workloads) {
            images.extend(spec.task().images().filter(|image| !image.is_pinned()).cloned());
        }
    }
    if !images.is_empty() {
        if !args.report.dry_run {
            // A stack that the agent refuses must not move the host's tags.
            client.apply(&ApplyRequest { dry_run: true, pull: false, ..request.clone().into() }).await?;
        }
        push_images(&images, &request.stacks, args.report.dry_run, client).await?;
    }
    send(request, &args.report, client).await
}

/// Sends the request, prints its changes, and waits until the host runs them.
pub async fn send(request: Apply, report: &ReportFlags, client: &Client) -> Outcome {
    let request = ApplyRequest { dry_run: report.dry_run, show_values: report.show_values, ..request.into() };
    if request.pull && !request.dry_run {
        output::eprint("pulling the images");
    }
    let result = client.apply(&request).await?;
    let placed =
        request.stacks.iter().flat_map(Stack::workloads).filter(|(_, spec)| *spec.placement() != Placement::default());
    for (name, _) in placed.filter(|_| !client.is_for_fleet()) {
        output::eprint(format!("note: the placement and onHostLost of {name} have an effect only with --fleet"));
    }
    if let Ok(host) = client.status().await {
        notes::warn_of_ignored_limits_in_stacks(&request.stacks, &host.ignored_limits);
    }
    report_and_wait(result, report, client).await
}

/// Prints what the agent has changed, or would change, and waits until the host runs it.
pub async fn report_and_wait(result: ApplyResult, report: &ReportFlags, client: &Client) -> Outcome {
    if report.dry_run {
        return print_dry_run(&result, report.json);
    }
    // A failure to print is returned last, so that a closed pipe does not cut the wait short.
    let printed = print_result(&result, report.json);
    report.wait.wait_for(wait_until_ready(&result.changes, client)).await?;
    Ok(printed?)
}

pub fn print_dry_run(ApplyResult { changes, notes, .. }: &ApplyResult, is_json: bool) -> Outcome {
    notes.iter().for_each(output::eprint);
    if is_json {
        output::print_json(changes)?;
    } else {
        output::print_lines(changes.iter().flat_map(dry_run_lines))?;
    }
    output::eprint("this was a dry run; nothing has changed");
    Ok(())
}

pub fn print_result(ApplyResult { changes, notes, releases }: &ApplyResult, is_json: bool) -> io::Result<()> {
    notes.iter().for_each(output::eprint);
    if is_json {
        return output::print_json(&changes);
    }
    for change in changes {
        output::print(change)?;
        detail_lines(change).iter().for_each(output::eprint);
    }
    for (stack, number) in releases {
        output::eprint(format!("this is release {number} of stack {stack}"));
    }
    Ok(())
}

fn dry_run_lines(change: &Change) -> Vec<String> {
    let Change { name, kind, diff, stops, effect, .. } = change;
    let mut lines = vec![match change.change {
        ChangeKind::Unchanged | ChangeKind::Left | ChangeKind::Shared => change.to_string(),
        other => format!("{kind} {name} would be {other}"),
    }];
    lines.extend(diff.iter().map(diff::line));
    if let Some(effect) = effect {
        let stops = if stops.is_empty() { String::new() } else { format!(" (stops {})", listed(stops)) };
        lines.push(format!("  {effect}{stops}"));
    }
    lines
}

/// Lists the fields that a change alters. Images come first, because most deploys are about them.
fn detail_lines(Change { diff, stops_first, .. }: &Change) -> Vec<String> {
    let (images, others): (Vec<_>, Vec<_>) =
        diff.iter().partition(|difference| difference.field.trim_end_matches("Id").ends_with(".image"));
    let mut lines: Vec<_> = images.into_iter().chain(others).take(DIFFERENCES_MAX).map(diff::line).collect();
    if diff.len() > DIFFERENCES_MAX {
        lines.push(format!("  and {} more", diff.len() - DIFFERENCES_MAX));
    }
    if let Some(why) = stops_first {
        lines.push(format!("  the old task stops first, as {why}"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A change to the service `web`, with these further fields.
    fn change(kind: &str, mut fields: Value) -> Change {
        fields["name"] = json!("web");
        fields["kind"] = json!("service");
        fields["change"] = json!(kind);
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_dry_run_shows_every_difference_and_the_effect() {
        let diff = json!([
            {"field": "count", "from": 1, "to": 2},
            {"field": "cpu", "from": null, "to": 256},
            {"field": "memory", "from": 64, "to": null},
        ]);
        let cases: [(_, &[&str]); 5] = [
            (change("unchanged", json!({})), &["service web unchanged"]),
            (change("left", json!({})), &["service web is no longer in its stack; --prune removes it"]),
            (change("created", json!({"effect": "1 starts"})), &["service web would be created", "  1 starts"]),
            (
                change("pruned", json!({"effect": "1 stops", "stops": ["0123456789ab"]})),
                &["service web would be pruned", "  1 stops (stops 0123456789ab)"],
            ),
            (
                change("changed", json!({"diff": diff})),
                &["service web would be changed", "  ~ count: 1 -> 2", "  + cpu: 256", "  - memory: 64"],
            ),
        ];
        for (change, expected) in cases {
            assert_eq!(dry_run_lines(&change), expected);
        }
    }

    #[test]
    fn an_apply_shows_five_differences_with_the_images_first() {
        let cases: [(&[&str], _, &[&str]); 4] = [
            (&[], None, &[]),
            (&["a"], Some("it has a port"), &["+ a: 1", "the old task stops first, as it has a port"]),
            (&["a", "b", "c", "d", "e"], None, &["+ a: 1", "+ b: 1", "+ c: 1", "+ d: 1", "+ e: 1"]),
            (
                &["a", "b", "c", "d", "e", "f.image"],
                None,
                &["+ f.image: 1", "+ a: 1", "+ b: 1", "+ c: 1", "+ d: 1", "and 1 more"],
            ),
        ];
        for (fields, stops_first, expected) in cases {
            let diff: Vec<_> = fields.iter().map(|field| json!({"field": field, "from": null, "to": 1})).collect();
            let lines = detail_lines(&change("changed", json!({"diff": diff, "stopsFirst": stops_first})));
            assert_eq!(lines.iter().map(|line| line.trim_start()).collect::<Vec<_>>(), expected);
        }
    }
}
