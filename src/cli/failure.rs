//! How a command ends when it does not succeed: an exit code, and what to say.

use std::io;

use crate::agent::AgentError;
use crate::client::ClientError;
use crate::model::RequestError;
use crate::model::api_v1::ErrorCode;
use crate::spec::Problems;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed,
    BadInput,
    Unreachable,
    /// Also for a drain that had to kill.
    TimedOut,
    /// The agent cannot start, and starting it again will not help.
    Hopeless,
    /// A failure of `run` or `exec` itself, whose other codes are the container's.
    NotTheTask,
    Task(u8),
    /// Whoever read the output has had enough, as `head` does.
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
            Exit::Hopeless => 78,
            Exit::NotTheTask => 125,
            Exit::Task(code) => code,
        }
    }

    pub fn because(self, message: impl ToString) -> Failure {
        Failure { exit: self, messages: vec![message.to_string()] }
    }

    pub fn silently(self) -> Failure {
        Failure { exit: self, messages: Vec::new() }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub messages: Vec<String>,
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Failure {
        Failure { exit: Exit::BadInput, messages: problems.0.iter().map(ToString::to_string).collect() }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Failure {
        let exit = match &error {
            ClientError::Refused(refusal) if !refusal.problems.is_empty() => {
                return Problems(refusal.problems.clone()).into();
            }
            ClientError::Refused(refusal) => match refusal.code {
                ErrorCode::Invalid | ErrorCode::NotFound | ErrorCode::TooLarge => Exit::BadInput,
                ErrorCode::Drained | ErrorCode::InUse | ErrorCode::Store | ErrorCode::Docker => Exit::Failed,
                ErrorCode::TooSlow | ErrorCode::Unavailable => Exit::Unreachable,
            },
            ClientError::NoAgent(_) | ClientError::Forbidden(_) | ClientError::Lost(_) => Exit::Unreachable,
            ClientError::Garbled(_) => Exit::Failed,
        };
        exit.because(error)
    }
}

impl From<RequestError> for Failure {
    fn from(refusal: RequestError) -> Failure {
        ClientError::Refused(refusal.into()).into()
    }
}

impl From<AgentError> for Failure {
    fn from(error: AgentError) -> Failure {
        if error.is_retryable() { Exit::Failed } else { Exit::Hopeless }.because(error)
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
