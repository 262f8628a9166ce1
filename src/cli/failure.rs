//! Turns each kind of error into a command's exit code and error messages.

use std::io;

use crate::agent::AgentError;
use crate::client::ClientError;
use crate::model::RequestError;
use crate::model::api_v1::ErrorCode;
use crate::spec::Problems;

/// The result of a command, or of a step in one.
pub type Outcome<T = ()> = Result<T, Failure>;

/// The ways in which a command can end early. Each has an exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed,
    BadInput,
    /// The agent cannot be reached.
    Unreachable,
    /// A wait timed out, or a drain had to kill tasks.
    TimedOut,
    /// The agent cannot start, and starting it again will not help.
    Unrecoverable,
    /// `run` or `exec` itself has failed. All their other exit codes are the container's.
    OwnFailure,
    /// The container or the command in it exited with this code.
    Task(u8),
    /// The reader of the output has closed the pipe, as `head` does.
    PipeClosed,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::PipeClosed => 0,
            Exit::Failed => 1,
            Exit::BadInput => 2,
            Exit::Unreachable => 3,
            Exit::TimedOut => 4,
            Exit::Unrecoverable => 78,
            Exit::OwnFailure => 125,
            Exit::Task(code) => code,
        }
    }

    /// A failure with one error message.
    pub fn because(self, message: impl ToString) -> Failure {
        Failure { exit: self, messages: vec![message.to_string()] }
    }

    /// A failure with no message, for a command that has reported the problem already.
    pub fn silently(self) -> Failure {
        Failure { exit: self, messages: Vec::new() }
    }
}

/// An exit code, and the messages to print on stderr.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub messages: Vec<String>,
}

impl Failure {
    /// The same failure in `run` or `exec`, whose other exit codes are the container's.
    pub fn of_own(self) -> Failure {
        Failure { exit: Exit::OwnFailure, ..self }
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Failure {
        Failure { exit: Exit::BadInput, messages: problems.0.iter().map(ToString::to_string).collect() }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Failure {
        let exit = match &error {
            ClientError::Refused(response) if !response.problems.is_empty() => {
                return Problems(response.problems.clone()).into();
            }
            ClientError::Refused(response) => match response.code {
                ErrorCode::Invalid | ErrorCode::NotFound | ErrorCode::TooLarge => Exit::BadInput,
                ErrorCode::Drained | ErrorCode::InUse | ErrorCode::Store | ErrorCode::Docker => Exit::Failed,
                ErrorCode::TooSlow | ErrorCode::Unavailable | ErrorCode::Unauthorized => Exit::Unreachable,
                ErrorCode::Forbidden => Exit::Failed,
            },
            ClientError::NoAgent(_)
            | ClientError::Forbidden(_)
            | ClientError::Unreachable(_)
            | ClientError::Unusable(_)
            | ClientError::Lost(_) => Exit::Unreachable,
            ClientError::Garbled(_) => Exit::Failed,
        };
        exit.because(error)
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Failure {
        ClientError::Refused(error.into()).into()
    }
}

impl From<AgentError> for Failure {
    fn from(error: AgentError) -> Failure {
        let exit = if error.is_retryable() { Exit::Failed } else { Exit::Unrecoverable };
        exit.because(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Exit::PipeClosed.silently()
        } else {
            Exit::Failed.because(error)
        }
    }
}
