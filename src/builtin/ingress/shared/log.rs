//! Writes the proxy's output on a thread of its own, so that a reader that stalls costs lines and never requests.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};

use tokio::sync::oneshot;

/// A batch has about 32 KiB at most, so the queue holds about 4 MiB.
const QUEUED_BATCHES_MAX: usize = 128;

enum Entry {
    Requests(Vec<u8>),
    Note(String),
    Flush(oneshot::Sender<()>),
}

pub struct Log {
    queue: SyncSender<Entry>,
    lost_lines: Arc<AtomicUsize>,
}

impl Log {
    pub fn start(mut output: impl Write + Send + 'static) -> io::Result<Log> {
        let (queue, entries) = sync_channel(QUEUED_BATCHES_MAX);
        let lost_lines = Arc::new(AtomicUsize::new(0));
        let log = Log { queue, lost_lines: lost_lines.clone() };
        std::thread::Builder::new().name("log".to_owned()).spawn(move || {
            for entry in entries {
                match entry {
                    Entry::Requests(lines) => drop(output.write_all(&lines)),
                    Entry::Note(text) => drop(writeln!(io::stderr(), "{text}")),
                    Entry::Flush(done) => drop(done),
                }
                let lost = lost_lines.swap(0, Ordering::Relaxed);
                if lost > 0 {
                    let _ = writeln!(io::stderr(), "{lost} lines of the access log were lost; it is read too slowly");
                }
            }
        })?;
        Ok(log)
    }

    /// Queues whole lines of the access log.
    pub fn requests(&self, lines: Vec<u8>, count: usize) {
        if self.queue.try_send(Entry::Requests(lines)).is_err() {
            self.lost_lines.fetch_add(count, Ordering::Relaxed);
        }
    }

    /// Queues a line for the standard error.
    pub fn note(&self, text: String) {
        let _ = self.queue.try_send(Entry::Note(text));
    }

    /// Waits until what is queued has been written, unless the queue is full.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let _ = self.queue.try_send(Entry::Flush(done));
        let _ = written.await;
    }
}
