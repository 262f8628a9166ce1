//! Sets up the agent's own log. Each line names the actor that wrote it.
//!
//! Logging only puts a line in a queue, so a reader that stalls never stalls the agent. A line that finds the queue
//! full is dropped and counted.

use std::backtrace::Backtrace;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use super::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::telemetry::metrics;

const QUEUED_LINES_MAX: usize = 1_024;
/// How long the last lines have to reach the reader when the command ends.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The writing end of the queue. The formatter writes each line in one call.
struct Queue {
    lines: mpsc::Sender<Vec<u8>>,
    /// How many lines were dropped since the last one that was queued.
    dropped: AtomicU64,
    format: Format,
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Ok(permit) = self.lines.try_reserve() else {
            self.dropped.fetch_add(1, Ordering::Relaxed);
            metrics::log_line_dropped();
            return Ok(line.len());
        };
        let notice = match (self.dropped.swap(0, Ordering::Relaxed), self.format) {
            (0, _) => String::new(),
            (count, Format::Text) => format!("{count} lines were dropped, as the log was not being read\n"),
            (count, Format::Json) => {
                format!(r#"{{"level":"WARN","message":"lines were dropped","dropped":{count}}}"#) + "\n"
            }
        };
        permit.send([notice.as_bytes(), line].concat());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits briefly for the queued lines to be written when it is dropped.
pub struct FlushGuard {
    queue: Arc<Queue>,
    flushed: std::sync::mpsc::Receiver<()>,
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        // An empty line asks the writing thread for a confirmation. The formatter never writes one.
        let _ = self.queue.lines.try_send(Vec::new());
        let _ = self.flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Writes the log to stderr, from a thread of its own.
pub fn to_stderr(format: Format, level: LevelFilter) -> Outcome<FlushGuard> {
    // The thread has its own descriptor, so that a blocked write does not hold the lock of `io::stderr`.
    let mut stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let (queue, mut lines) = start(format, level)?;
    let (confirm_flush, flushed) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("log".to_owned()).spawn(move || {
        while let Some(line) = lines.blocking_recv() {
            if line.is_empty() {
                let _ = confirm_flush.send(());
            } else {
                let _ = stderr.write_all(&line);
            }
        }
    })?;
    std::panic::set_hook(Box::new(|panic| log_panic(panic)));
    Ok(FlushGuard { queue, flushed })
}

/// Logs a panic with its backtrace, whether or not `RUST_BACKTRACE` is set.
///
/// This replaces the default panic hook, which writes to stderr from the thread that panicked and so could block it.
fn log_panic(panic: impl Display) {
    tracing::error!(backtrace = %Backtrace::force_capture(), "{}", output::escape(panic));
}

/// Gives the log's lines to a caller that shows them itself.
pub fn to_caller(format: Format, level: LevelFilter) -> Outcome<mpsc::Receiver<Vec<u8>>> {
    Ok(start(format, level)?.1)
}

/// Installs the global subscriber. `RUST_LOG` replaces `level`, but never enables a library's log, because Docker's
/// client would log every task's environment.
fn start(format: Format, level: LevelFilter) -> Outcome<(Arc<Queue>, mpsc::Receiver<Vec<u8>>)> {
    let (sender, receiver) = mpsc::channel(QUEUED_LINES_MAX);
    let queue = Arc::new(Queue { lines: sender, dropped: AtomicU64::new(0), format });
    let targets: Targets = match std::env::var("RUST_LOG") {
        Ok(text) if !text.is_empty() => text
            .parse()
            .map_err(|error| Exit::BadInput.because(format!("RUST_LOG: {error}; write a level, as in debug")))?,
        _ => Targets::new().with_default(level),
    };
    let filter = filter_fn(move |metadata| {
        metadata.target().starts_with("longshore")
            && (metadata.is_span() || targets.would_enable(metadata.target(), metadata.level()))
    });
    let lines =
        tracing_subscriber::fmt::layer().with_writer(queue.clone()).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok((queue, receiver))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An optimised build may inline any other frame of the test, and then no backtrace names it.
    #[inline(never)]
    fn function_with_a_bug() {
        log_panic("panicked:\na bug");
        // A call in the last place would become a jump.
        std::hint::black_box(());
    }

    #[test]
    fn a_panic_is_logged_as_one_event_with_its_backtrace() {
        let (lines, mut written) = mpsc::channel(QUEUED_LINES_MAX);
        let queue = Arc::new(Queue { lines, dropped: AtomicU64::new(0), format: Format::Json });
        let subscriber = tracing_subscriber::fmt().json().flatten_event(true).with_writer(queue).finish();
        tracing::subscriber::with_default(subscriber, function_with_a_bug);
        let event: serde_json::Value = serde_json::from_slice(&written.try_recv().unwrap()).unwrap();
        assert_eq!(event["message"], r"panicked:\na bug");
        assert!(event["backtrace"].as_str().unwrap().contains("function_with_a_bug"), "{event}");
    }
}
