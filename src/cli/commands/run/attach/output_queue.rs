//! Queues the output that has been read from Docker, and writes it on a thread of its own, because a write blocks for
//! as long as its reader likes.

use std::io::{self, ErrorKind};
use std::sync::mpsc;

use tokio::sync::oneshot;

use crate::cli::ui::printer::{Printer, Style};
use crate::model::api_v1::LogLine;
use crate::ports::runtime::Backlog;

/// The sending end of the queue. The queue has no bound, so a sender checks its backlog.
#[derive(Clone)]
pub struct OutputQueue {
    batches: mpsc::Sender<Vec<LogLine>>,
    /// How much memory the queued output takes.
    pub backlog: Backlog,
}

impl OutputQueue {
    /// Starts the writing thread. The future ends when every clone of the queue is dropped and all output is written.
    pub fn start(style: Style) -> (OutputQueue, impl Future<Output = io::Result<()>>) {
        let (batches, receiver) = mpsc::channel();
        let (done, written) = oneshot::channel();
        let queue = OutputQueue { batches, backlog: Backlog::default() };
        let backlog = queue.backlog.clone();
        std::thread::spawn(move || done.send(write_all(style, receiver, &backlog)));
        (queue, async { written.await.map_err(io::Error::other)? })
    }

    pub fn push(&self, batch: Vec<LogLine>) {
        self.backlog.add(memory_size(&batch));
        let _ = self.batches.send(batch);
    }
}

/// Writes each batch, and gives the first error. A pipe that its reader has closed, as `head` does, is not an error.
///
/// After a failed write, the rest of that stream is discarded, so that the task can still run to its end.
fn write_all(style: Style, batches: mpsc::Receiver<Vec<LogLine>>, backlog: &Backlog) -> io::Result<()> {
    let mut printer = Printer::new(style);
    let mut results = [Ok(()), Ok(())];
    for batch in batches {
        for line in &batch {
            // JSON puts the lines of both streams on stdout.
            let result = &mut results[if style.json { 0 } else { line.stream as usize }];
            if result.is_ok() {
                *result = printer.print(line);
            }
        }
        backlog.remove(memory_size(&batch));
    }
    for result in results.into_iter().chain([printer.finish()]) {
        if result.as_ref().is_err_and(|error| error.kind() != ErrorKind::BrokenPipe) {
            return result;
        }
    }
    Ok(())
}

fn memory_size(batch: &[LogLine]) -> usize {
    batch.iter().map(|line| size_of::<LogLine>() + line.text.exact().len()).sum()
}
