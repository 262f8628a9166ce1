//! Deadlines for calls to Docker, and what its errors mean.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use bollard::errors::Error;

use crate::base::clock::Roughly;
use crate::ports::runtime::RuntimeError;
pub use crate::ports::runtime::{QUICK, SLOW};

pub enum Failure {
    Client(Error),
    Timeout(Duration),
}

pub async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Failure> {
    tokio::time::timeout(deadline, call).await.map_err(|_| Failure::Timeout(deadline))?.map_err(Failure::Client)
}

impl Failure {
    pub fn status(&self) -> Option<u16> {
        match self {
            Failure::Client(Error::DockerResponseServerError { status_code, .. }) => Some(*status_code),
            _ => None,
        }
    }

    /// Whether Docker's message holds `words`. Many errors differ in nothing else.
    pub fn says(&self, words: &str) -> bool {
        self.message().to_lowercase().contains(words)
    }

    fn io_error(&self) -> Option<&io::Error> {
        let Failure::Client(error) = self else { return None };
        std::iter::successors(error.source(), |error| (*error).source()).find_map(|error| error.downcast_ref())
    }

    fn message(&self) -> String {
        match self {
            Failure::Timeout(deadline) => format!("no answer within {}", Roughly(*deadline)),
            Failure::Client(Error::DockerResponseServerError { message, .. }) => message.trim().to_owned(),
            Failure::Client(Error::DockerStreamError { error }) => error.trim().to_owned(),
            Failure::Client(Error::SocketNotFoundError(_)) => "there is no such socket".to_owned(),
            // The parser's own message can quote a value.
            Failure::Client(Error::JsonDataError { .. }) => "its answer cannot be understood".to_owned(),
            Failure::Client(error) => self.io_error().map_or_else(|| error.to_string(), io::Error::to_string),
        }
    }
}

impl From<Failure> for RuntimeError {
    fn from(failure: Failure) -> RuntimeError {
        // 502 to 504 come from something between us and Docker, and say nothing of what Docker did.
        let answered = failure.status().is_some_and(|status| !(502..=504).contains(&status))
            || matches!(failure, Failure::Client(Error::DockerStreamError { .. }));
        if answered { refusal(failure.message()) } else { RuntimeError::Unavailable(failure.message()) }
    }
}

/// Sorts one of Docker's own messages.
pub fn refusal(message: String) -> RuntimeError {
    if message.contains("failed to initialize logging driver") {
        RuntimeError::LogDriver(message)
    } else {
        RuntimeError::Refused(message)
    }
}

pub trait Tolerate {
    /// Takes `status` for success: what was to be done is done already.
    fn tolerate(self, status: u16) -> Self;
}

impl Tolerate for Result<(), Failure> {
    fn tolerate(self, status: u16) -> Self {
        self.or_else(|failure| if failure.status() == Some(status) { Ok(()) } else { Err(failure) })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NoDocker {
    #[error("this user may not use Docker at {address}; join the docker group and log in again, or run as root")]
    Forbidden { address: String },
    #[error("cannot reach Docker at {address} ({cause}); start Docker, or set DOCKER_HOST to where it listens")]
    Unreachable { address: String, cause: String },
}

impl NoDocker {
    pub(super) fn new(address: String, failure: &Failure) -> NoDocker {
        match failure.io_error().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => NoDocker::Forbidden { address },
            _ => NoDocker::Unreachable { address, cause: failure.message() },
        }
    }
}
