//! The output that has been read from Docker and is yet to be written. A thread writes it, because a write can block
//! for as long as its reader likes.

use std::io::{self, ErrorKind};
use std::sync::mpsc;

use tokio::sync::{oneshot, watch};

use crate::cli::ui::printer::{Printer, Style};
use crate::model::api_v1::LogLine;

#[derive(Clone)]
pub struct Backlog {
    batches: mpsc::Sender<Vec<LogLine>>,
    bytes: watch::Sender<usize>,
}

impl Backlog {
    /// The future ends when every copy of the backlog is dropped and all is written. After a failed write the rest is
    /// dropped, so that the task can still come to its end. A reader that has had enough, as `head` does, is no failure.
    pub fn start(style: Style) -> (Backlog, impl Future<Output = io::Result<()>>) {
        let ((batches, queue), (done, written)) = (mpsc::channel::<Vec<LogLine>>(), oneshot::channel());
        let backlog = Backlog { batches, bytes: watch::Sender::new(0) };
        let bytes = backlog.bytes.clone();
        std::thread::spawn(move || {
            let (mut printer, mut outcomes) = (Printer::new(style), [Ok(()), Ok(())]);
            for batch in queue {
                for line in &batch {
                    let outcome = &mut outcomes[if style.json { 0 } else { line.stream as usize }];
                    if outcome.is_ok() {
                        *outcome = printer.print(line);
                    }
                }
                bytes.send_modify(|bytes| *bytes -= weight(&batch));
            }
            let errors = outcomes.into_iter().chain([printer.finish()]).filter_map(Result::err);
            done.send(errors.into_iter().find(|error| error.kind() != ErrorKind::BrokenPipe).map_or(Ok(()), Err))
        });
        (backlog, async { written.await.map_err(io::Error::other)? })
    }

    pub fn push(&self, batch: Vec<LogLine>) {
        self.bytes.send_modify(|bytes| *bytes += weight(&batch));
        let _ = self.batches.send(batch);
    }

    pub fn bytes(&self) -> usize {
        *self.bytes.borrow()
    }

    pub async fn below(&self, limit: usize) {
        let _ = self.bytes.subscribe().wait_for(|bytes| *bytes < limit).await;
    }
}

/// The memory that it takes.
fn weight(batch: &[LogLine]) -> usize {
    batch.iter().map(|line| size_of::<LogLine>() + line.text.exact().len()).sum()
}
