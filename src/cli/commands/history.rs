//! `history`: lists the releases of a stack, or shows what one of them changed.

use itertools::Itertools;

use crate::cli::failure::Outcome;
use crate::cli::ui::{diff, output};
use crate::client::Client;
use crate::model::api_v1::HistoryQuery;
use crate::model::{Change, ChangeKind, ReleaseNumber, ReleaseSummary};
use crate::spec::Name;

/// How many changes a row of the table names.
const CHANGES_MAX: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// A stack, or a service that the ECS API has made
    #[arg(value_parser = Name::parse_qualified)]
    stack: Name,
    /// Show what this release changed, field by field
    #[arg(long, value_name = "RELEASE")]
    diff: Option<u32>,
    /// Show the values of environment variables and options that changed
    #[arg(long, requires = "diff")]
    show_values: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { stack, diff, show_values, json }: Args, client: &Client) -> Outcome {
    let releases = client.history(HistoryQuery { stack, release: diff.map(ReleaseNumber), show_values }).await?;
    if json {
        return Ok(output::print_json(&releases)?);
    }
    if diff.is_some() {
        return Ok(output::print_lines(releases.iter().flat_map(details))?);
    }
    let header = ["RELEASE", "AT", "BY", "STATE", "CAUSE", "CHANGES"];
    Ok(output::print_lines(output::table(header, releases.iter().map(row)))?)
}

fn cause(release: &ReleaseSummary) -> String {
    match release.restores {
        Some(number) => format!("{} to {number}", release.cause),
        None => release.cause.to_string(),
    }
}

fn row(release: &ReleaseSummary) -> [String; 6] {
    let mut changes: Vec<_> = release.changes.iter().take(CHANGES_MAX).map(in_brief).collect();
    if release.changes.len() > CHANGES_MAX {
        changes.push(format!("and {} more", release.changes.len() - CHANGES_MAX));
    }
    [
        release.release.to_string(),
        humantime::format_rfc3339_seconds(release.at.0).to_string(),
        release.by.clone(),
        release.state.to_string(),
        cause(release),
        changes.join(", "),
    ]
}

/// Says what has changed by the image or the count if it is one of those, since most releases are about them.
fn in_brief(Change { name, change, diff, .. }: &Change) -> String {
    let name = name.local();
    let new_value = |suffix: &str| diff.iter().find(|each| each.field.ends_with(suffix)).map(|each| &each.to);
    let image = new_value(".image").or(new_value(".imageId")).and_then(|image| image.as_str());
    match (change, image, diff.iter().exactly_one()) {
        (ChangeKind::Changed, Some(image), _) => format!("{name} to {image}"),
        (ChangeKind::Changed, None, Ok(only)) if only.field == "count" => format!("{name} to count {}", only.to),
        _ => format!("{name} {change}"),
    }
}

fn details(release: &ReleaseSummary) -> Vec<String> {
    let [number, at, by, state, cause, _] = row(release);
    let mut lines = vec![format!("release {number}: {cause} by {by} at {at}, {state}")];
    for change in &release.changes {
        lines.push(change.to_string());
        lines.extend(change.diff.iter().map(diff::line));
    }
    lines
}
