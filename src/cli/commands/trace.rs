//! `trace`: prints the recent messages between the agent's actors.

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
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut renderer = Renderer::new(if args.json { TraceFormat::Json } else { args.format });
    let mut entries = client.trace(args.follow).await?;
    let named = client.tasks(true).await?.into_iter().filter(|task| args.task.as_deref() == Some(task.name.as_str()));
    let mut filter = Filter { args: &args, ids: named.map(|task| task.id.to_string()).collect() };

    let mut out = io::stdout();
    let mut has_matched = false;
    out.write_all(renderer.begin().as_bytes())?;
    let ended = loop {
        tokio::select! {
            entry = entries.try_next() => match entry {
                Ok(Some(entry)) if filter.matches(&entry) => {
                    out.write_all(output::escape_json(&renderer.entry(&entry)).as_bytes())?;
                    has_matched = true;
                }
                Ok(Some(_)) => {}
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            },
            _ = interrupt.recv() => break Ok(()),
            _ = terminate.recv() => break Ok(()),
        }
    };
    // The footer is written even after an error or a signal, so that the output is a valid file.
    out.write_all(renderer.end().as_bytes())?;
    if !has_matched {
        output::eprint("none of the recent messages matches; `longshore ps --all` shows the names and ids");
    }
    Ok(ended?)
}

/// Applies `--task` and `--actor`.
struct Filter<'a> {
    args: &'a Args,
    /// The ids of the tasks that are known to have the name given with `--task`. Entries add to them.
    ids: BTreeSet<String>,
}

impl Filter<'_> {
    fn matches(&mut self, entry: &TraceEntry) -> bool {
        let args = self.args;
        args.task.as_deref().is_none_or(|wanted| self.is_about_task(entry, wanted))
            && args
                .actor
                .as_deref()
                .is_none_or(|wanted| is_actor(&entry.sender, wanted) || is_actor(&entry.receiver, wanted))
    }

    fn is_about_task(&mut self, entry: &TraceEntry, wanted: &str) -> bool {
        let mut ids = Vec::from_iter(entry.task.as_ref().map(|id| id.as_str()));
        for (name, id) in [&entry.sender, &entry.receiver].into_iter().filter_map(ActorName::as_task) {
            if name == wanted {
                self.ids.insert(id.to_owned());
            }
            ids.push(id);
        }
        ids.into_iter().any(|id| id.starts_with(wanted) || self.ids.contains(id))
    }
}

/// Whether `wanted` is the actor's name, its volume's name, its task's name or the start of its task's id.
fn is_actor(actor: &ActorName, wanted: &str) -> bool {
    actor.as_str().trim_start_matches("volume:") == wanted.trim_start_matches("volume:")
        || actor.as_task().is_some_and(|(name, id)| name == wanted || id.starts_with(wanted))
}
