//! Gives calls to Docker a timeout, and translates their errors into the port's.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use bollard::errors::Error;

use crate::base::clock::Roughly;
use crate::ports::runtime::RuntimeError;

/// A failed call to Docker, before it is classified as a [`RuntimeError`].
///
/// It has no `Debug` or `Display`, because bollard's error can hold a whole response, with a container's secrets.
pub enum CallError {
    Client(Error),
    Timeout(Duration),
}

/// Runs a call to Docker, and gives up after `timeout`.
pub async fn with_timeout<T>(timeout: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, CallError> {
    match tokio::time::timeout(timeout, call).await {
        Ok(result) => result.map_err(CallError::Client),
        Err(_) => Err(CallError::Timeout(timeout)),
    }
}

/// Translates an error in the middle of a stream of bytes. The result holds a [`RuntimeError`].
pub fn as_io(error: Error) -> io::Error {
    io::Error::other(RuntimeError::from(CallError::Client(error)))
}

impl CallError {
    /// Returns the HTTP status, if there was a response.
    pub fn status(&self) -> Option<u16> {
        match self {
            CallError::Client(Error::DockerResponseServerError { status_code, .. }) => Some(*status_code),
            _ => None,
        }
    }

    /// Whether Docker's message contains `words`, which must be in lower case. Many of Docker's errors can be told
    /// apart only by their message.
    pub fn message_contains(&self, words: &str) -> bool {
        self.message().to_lowercase().contains(words)
    }

    fn io_error(&self) -> Option<&io::Error> {
        let CallError::Client(error) = self else { return None };
        std::iter::successors(error.source(), |error| (*error).source()).find_map(|error| error.downcast_ref())
    }

    fn message(&self) -> String {
        match self {
            CallError::Timeout(timeout) => format!("no answer within {}", Roughly(*timeout)),
            CallError::Client(Error::DockerResponseServerError { message, .. }) => message.trim().to_owned(),
            CallError::Client(Error::DockerStreamError { error }) => error.trim().to_owned(),
            CallError::Client(Error::SocketNotFoundError(_)) => "there is no such socket".to_owned(),
            // The JSON parser's message is not shown, because it can quote a secret value.
            CallError::Client(Error::JsonDataError { .. }) => "its answer cannot be understood".to_owned(),
            CallError::Client(error) => self.io_error().map_or_else(|| error.to_string(), io::Error::to_string),
        }
    }
}

impl From<CallError> for RuntimeError {
    fn from(error: CallError) -> RuntimeError {
        // Statuses 502 to 504 come from a proxy in front of Docker, so they do not say whether the call took effect.
        let is_from_docker = error.status().is_some_and(|status| !(502..=504).contains(&status))
            || matches!(error, CallError::Client(Error::DockerStreamError { .. }));
        if is_from_docker { classify_message(error.message()) } else { RuntimeError::Unavailable(error.message()) }
    }
}

/// Classifies an error message that Docker itself wrote.
pub fn classify_message(message: String) -> RuntimeError {
    if message.contains("failed to initialize logging driver") {
        RuntimeError::LogDriver(message)
    } else if message.contains("failed to start io pipe copy") && message.contains("context deadline exceeded") {
        // containerd has given up on a pipe to Docker before the program began. That is no fault of the container's.
        RuntimeError::Unavailable(message)
    } else {
        RuntimeError::Refused(message)
    }
}

/// Makes a call idempotent.
pub trait IgnoreStatus {
    /// Treats an error with this HTTP status as success, where the status means that the work is already done.
    fn ignore_status(self, status: u16) -> Result<(), CallError>;
}

impl<T> IgnoreStatus for Result<T, CallError> {
    fn ignore_status(self, status: u16) -> Result<(), CallError> {
        match self {
            Err(error) if error.status() != Some(status) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Why Docker cannot be used at all. The message tells the user what to do.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("this user may not use Docker at {address}; join the docker group and log in again, or run as root")]
    Forbidden { address: String },
    #[error("cannot reach Docker at {address} ({cause}); start Docker, or set DOCKER_HOST to where it listens")]
    Unreachable { address: String, cause: String },
}

impl ConnectError {
    pub(super) fn new(address: &str, error: &CallError) -> ConnectError {
        let address = address.to_owned();
        match error.io_error().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => ConnectError::Forbidden { address },
            _ => ConnectError::Unreachable { address, cause: error.message() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::runtime::RuntimeError::{LogDriver, Refused, Unavailable};

    fn response(status_code: u16, message: &str) -> CallError {
        CallError::Client(Error::DockerResponseServerError { status_code, message: message.to_owned() })
    }

    #[test]
    fn an_error_is_final_only_if_docker_itself_gave_it() {
        let no_collector = "failed to initialize logging driver: dial tcp";
        let no_pipe = "failed to start io pipe copy: opening w/o fifo failed: context deadline exceeded";
        let unparsed = Error::JsonDataError { message: "bad hunter2".into(), contents: "hunter2".into(), column: 1 };
        let cases = [
            (response(400, "bad limit\n"), Refused("bad limit".into())),
            (response(500, "no such user"), Refused("no such user".into())),
            (response(500, no_collector), LogDriver(no_collector.into())),
            (CallError::Client(Error::DockerStreamError { error: "denied".into() }), Refused("denied".into())),
            (response(500, no_pipe), Unavailable(no_pipe.into())),
            (response(502, "bad gateway"), Unavailable("bad gateway".into())),
            (response(504, no_collector), Unavailable(no_collector.into())),
            (CallError::Timeout(Duration::from_secs(15)), Unavailable("no answer within 15s".into())),
            (CallError::Client(Error::SocketNotFoundError("/a".into())), Unavailable("there is no such socket".into())),
            (CallError::Client(unparsed), Unavailable("its answer cannot be understood".into())),
        ];
        for (error, expected) in cases {
            assert_eq!(RuntimeError::from(error), expected);
        }
    }

    #[test]
    fn only_the_named_status_is_ignored() {
        let cases = [
            (Ok(()), true),
            (Err(response(404, "gone")), true),
            (Err(response(409, "running")), false),
            (Err(CallError::Timeout(Duration::ZERO)), false),
        ];
        for (index, (result, is_ok)) in cases.into_iter().enumerate() {
            assert_eq!(result.ignore_status(404).is_ok(), is_ok, "case {index}");
        }
    }
}
