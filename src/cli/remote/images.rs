//! Sends the images of this machine's Docker to the hosts that lack them.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::adapters::docker::Connection;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::ImageSummary;
use crate::ports::runtime::{ImageTransfer, RuntimeError};
use crate::spec::{Image, Stack, short_image_id};

/// An image of this machine.
struct Local<'a> {
    name: &'a Image,
    summary: ImageSummary,
    /// What the name stands for on the host.
    theirs: Option<ImageSummary>,
}

fn local_docker(error: RuntimeError) -> Failure {
    Exit::Failed.because(format!("cannot read this machine's images: {error}; start Docker, or set DOCKER_HOST"))
}

/// Sends those of `names` that this machine has. Nothing is sent unless every one of them can run on the host.
pub async fn push_images(names: &BTreeSet<Image>, stacks: &[Stack], is_dry_run: bool, client: &Client) -> Outcome {
    let (docker, host) = (Connection::from_environment(), client.for_host());
    let mut images = Vec::new();
    for name in names {
        let Some(summary) = docker.summary(name).await.map_err(local_docker)? else {
            output::eprint(format!("note: this machine has no image {name}, so the host uses its own or pulls one"));
            continue;
        };
        let on_host = host.image(name).await?;
        if summary.architecture != on_host.architecture && !states_its_platform(name, stacks) {
            return Err(Exit::BadInput.because(format!(
                "image {name} is for {}, and the host is {1}; build it with `--platform linux/{1}`, or remove it here \
                 so that the host pulls its own",
                summary.architecture, on_host.architecture
            )));
        }
        images.push(Local { name, summary, theirs: on_host.image });
    }
    for Local { name, summary, theirs } in images {
        if !theirs.as_ref().is_some_and(|theirs| theirs.is_same_as(&summary)) {
            let replaced =
                theirs.map(|theirs| format!(", in place of {}", short_image_id(&theirs.id))).unwrap_or_default();
            let image = format!("image {name} ({}){replaced}", HumanBytes(summary.bytes));
            if is_dry_run {
                output::eprint(format!("note: a dry run does not send {image}, so it shows no change to that"));
                continue;
            }
            output::eprint(format!("sending {image}"));
            let style = ProgressStyle::with_template("{bytes} sent, at {bytes_per_sec}").expect("a valid template");
            let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
            let archive = docker.save(name).map_err(local_docker)?.inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
            host.load_image(name, archive.boxed()).await?;
        }
        if client.is_for_fleet() && !is_dry_run {
            let hosts = client.spread_image(name).await?;
            if !hosts.is_empty() {
                output::eprint(format!("copied image {name} to {}", listed(hosts)));
            }
        }
    }
    Ok(())
}

/// Whether a Compose service asks for the image on a platform of its choice, which the host may emulate.
fn states_its_platform(image: &Image, stacks: &[Stack]) -> bool {
    stacks.iter().flat_map(Stack::workloads).any(|(_, spec)| {
        let mut users = spec.task().containers.iter().filter(|container| container.image == *image);
        users.any(|container| container.platform().is_some())
    })
}
