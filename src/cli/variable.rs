//! The value of `--env`, which `run` and `exec` share.

use super::failure::{Exit, Outcome};

/// Splits `NAME=VALUE`. `NAME` alone gets the value that the variable has in the user's shell.
pub fn name_and_value(text: &str) -> Outcome<(String, String)> {
    if let Some((name, value)) = text.split_once('=') {
        return Ok((name.to_owned(), value.to_owned()));
    }
    match std::env::var(text) {
        Ok(value) => Ok((text.to_owned(), value)),
        Err(_) => Err(Exit::BadInput.because(format!("--env {text}: it is not set here; write {text}=VALUE"))),
    }
}
