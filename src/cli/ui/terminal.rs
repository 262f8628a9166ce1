//! The user's side of `exec` and `run`: standard input, and the terminal.

use std::io::{self, IsTerminal, Read};

use bytes::Bytes;
use crossterm::terminal;
use tokio::sync::mpsc;

use crate::cli::failure::{Exit, Outcome};

/// Refuses `-it` on a pipe, whose bytes a terminal would change.
pub fn require() -> Outcome {
    let problem = || Exit::BadInput.because("standard input is not a terminal; leave out -t");
    if io::stdin().is_terminal() { Ok(()) } else { Err(problem()) }
}

/// Standard input, read on a thread of its own and no faster than it is taken. The channel closes at its end.
pub fn input() -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        loop {
            let piece = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Ok(length) => Ok(Bytes::copy_from_slice(&buffer[..length])),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => Err(io::Error::other(format!("cannot read standard input: {error}"))),
            };
            let has_failed = piece.is_err();
            if sender.blocking_send(piece).is_err() || has_failed {
                return;
            }
        }
    });
    receiver
}

/// Rows and columns.
pub fn size() -> [u16; 2] {
    terminal::window_size().ok().filter(|size| size.rows > 0).map_or([24, 80], |size| [size.rows, size.columns])
}

pub struct RawMode;

impl RawMode {
    pub fn enter() -> io::Result<RawMode> {
        terminal::enable_raw_mode().map(|()| RawMode)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
    }
}
