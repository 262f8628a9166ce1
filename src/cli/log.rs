//! The agent's own log. Each line names the actor that wrote it.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use super::failure::{Exit, Outcome};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// `RUST_LOG` replaces `level`. It cannot open a library's log: Docker's client would write every task's environment.
pub fn start(
    format: Format,
    level: LevelFilter,
    writer: impl for<'w> MakeWriter<'w> + Send + Sync + 'static,
) -> Outcome {
    let wanted: Targets = match std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty()) {
        None => Targets::new().with_default(level),
        Some(wanted) => wanted
            .parse()
            .map_err(|error| Exit::BadInput.because(format!("RUST_LOG: {error}; write a level, as in debug")))?,
    };
    let filter = filter_fn(move |it| {
        it.target().starts_with("longshore") && (it.is_span() || wanted.would_enable(it.target(), it.level()))
    });
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
