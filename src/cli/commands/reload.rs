//! `reload`: applies the agent's stacks directory, as a whole or not at all.

use std::path::Path;

use super::apply;
use super::apply::ReportFlags;
use super::compose::BuildFlags;
use crate::agent::stacks_dir;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::notes;
use crate::client::Client;
use crate::input;
use crate::model::api_v1::ReloadRequest;
use crate::model::{Apply, ApplySource};

#[derive(clap::Args)]
pub struct Args {
    /// Remove the daemons, services and jobs that the directory no longer has
    #[arg(long)]
    prune: bool,
    /// Ask the registries for the images first, and deploy those that have changed
    #[arg(long)]
    pull: bool,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    report: ReportFlags,
}

pub async fn run(Args { prune, pull, build, report }: Args, client: &Client) -> Outcome {
    if client.is_remote() {
        let ReportFlags { dry_run, show_values, .. } = report;
        let result =
            client.reload(&ReloadRequest { prune, dry_run, show_values, pull, no_build: build.no_build }).await?;
        return apply::report_and_wait(result, &report, client).await;
    }
    let dir = client.status().await?.stacks_dir.ok_or_else(|| Exit::BadInput.because(stacks_dir::NOT_SET))?;
    let found = input::stacks_in(Path::new(&dir))?;
    build.build(&Vec::from_iter(found.iter().flat_map(|read| read.builds.clone())), pull, report.dry_run).await?;
    let stacks = found.into_iter().map(notes::attach).collect();
    apply::send(Apply { stacks, prune, pull, source: ApplySource::Reload, ..Apply::default() }, &report, client).await
}
