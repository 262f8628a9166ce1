//! `trace`: the recent messages between the agent's actors.

use std::collections::BTreeSet;
use std::io::{self, Write};

use futures::TryStreamExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::actor::{ActorName, TraceEntry};
use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::client::Client;
use crate::telemetry::trace::{Renderer, TraceFormat};

#[derive(clap::Args)]
pub struct Args {
    /// Go on with new messages until Ctrl-C
    #[arg(short, long)]
    follow: bool,
    /// Only messages from or to this actor: client, engine, watcher, or a task's name or id
    #[arg(long)]
    actor: Option<String>,
    /// Only messages about this task, daemon or service: its name, or the start of its id
    #[arg(long)]
    task: Option<String>,
    /// How to write them
    #[arg(long, value_enum, ignore_case = true, default_value_t = TraceFormat::Text)]
    format: TraceFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut renderer = Renderer::new(if args.json { TraceFormat::Json } else { args.format });
    let mut entries = client.trace(args.follow).await?;
    let named = client.tasks(true).await?.into_iter().filter(|task| args.task.as_deref() == Some(task.name.as_str()));
    let mut filter = Filter { args: &args, ids: named.map(|task| task.id.to_string()).collect() };

    let (mut out, mut shown) = (io::stdout(), false);
    out.write_all(renderer.begin().as_bytes())?;
    let ended = loop {
        tokio::select! {
            entry = entries.try_next() => match entry {
                Ok(Some(entry)) if filter.passes(&entry) => {
                    out.write_all(output::plain_json(&renderer.entry(&entry)).as_bytes())?;
                    shown = true;
                }
                Ok(Some(_)) => {}
                ended => break ended.map(drop),
            },
            _ = interrupt.recv() => break Ok(()),
            _ = terminate.recv() => break Ok(()),
        }
    };
    // However it ended, the file is whole.
    out.write_all(renderer.end().as_bytes())?;
    if !shown {
        output::tell("none of the recent messages matches; `longshore ps --all` shows the names and ids");
    }
    Ok(ended?)
}

struct Filter<'a> {
    args: &'a Args,
    /// The tasks that are known to have the name given with `--task`.
    ids: BTreeSet<String>,
}

impl Filter<'_> {
    fn passes(&mut self, entry: &TraceEntry) -> bool {
        let parties = [&entry.sender, &entry.receiver];
        let is_about = self.args.task.as_deref().is_none_or(|wanted| {
            let workers = parties.into_iter().filter_map(ActorName::as_worker);
            self.ids.extend(workers.clone().filter(|(name, _)| *name == wanted).map(|(_, id)| id.to_owned()));
            let mut ids = workers.map(|(_, id)| id).chain(entry.task.as_ref().map(|id| id.as_str()));
            ids.any(|id| id.starts_with(wanted) || self.ids.contains(id))
        });
        let is = |actor_name: &ActorName, wanted: &str| {
            actor_name.as_str().trim_start_matches("volume:") == wanted.trim_start_matches("volume:")
                || actor_name.as_worker().is_some_and(|(name, id)| name == wanted || id.starts_with(wanted))
        };
        is_about
            && self.args.actor.as_deref().is_none_or(|wanted| parties.iter().any(|actor_name| is(actor_name, wanted)))
    }
}
