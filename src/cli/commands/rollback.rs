//! `rollback`: rolls out an earlier release of a stack as a new one, and waits until the host runs it.

use super::apply::{self, ReportFlags};
use crate::cli::failure::Outcome;
use crate::client::Client;
use crate::model::ReleaseNumber;
use crate::model::api_v1::RollbackRequest;
use crate::spec::Name;

#[derive(clap::Args)]
pub struct Args {
    /// A stack, or a service that the ECS API has made
    #[arg(value_parser = Name::parse_qualified)]
    stack: Name,
    /// The release to go back to [default: the last one before the latest that has succeeded]
    #[arg(long, value_name = "RELEASE")]
    to: Option<u32>,
    /// Remove the daemons, services and jobs that the stack has gained since that release
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    report: ReportFlags,
}

pub async fn run(Args { stack, to, prune, report }: Args, client: &Client) -> Outcome {
    let request = RollbackRequest {
        stack,
        to: to.map(ReleaseNumber),
        prune,
        dry_run: report.dry_run,
        show_values: report.show_values,
    };
    apply::report_and_wait(client.roll_back(&request).await?, &report, client).await
}
