//! Reads standard input and controls the user's terminal, for `exec` and `run`.

use std::io::{self, IsTerminal, Read};

use bytes::Bytes;
use crossterm::terminal;
use tokio::sync::mpsc;

use crate::cli::failure::{Exit, Outcome};

/// Fails unless standard input is a terminal. `-it` is refused on a pipe, because a terminal would change its bytes.
pub fn require() -> Outcome {
    if io::stdin().is_terminal() {
        Ok(())
    } else {
        Err(Exit::BadInput.because("standard input is not a terminal; leave out -t"))
    }
}

/// Reads standard input on a thread of its own, no faster than the receiver takes it. The channel closes at its end.
pub fn input() -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Ok(length) => Ok(Bytes::copy_from_slice(&buffer[..length])),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => Err(io::Error::other(format!("cannot read standard input: {error}"))),
            };
            let has_failed = chunk.is_err();
            if sender.blocking_send(chunk).is_err() || has_failed {
                return;
            }
        }
    });
    receiver
}

/// Gives the terminal's rows and columns, or 24 by 80 if they are not known.
pub fn size() -> [u16; 2] {
    match terminal::window_size() {
        Ok(size) if size.rows > 0 => [size.rows, size.columns],
        _ => [24, 80],
    }
}

/// Keeps the terminal in raw mode until it is dropped.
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
