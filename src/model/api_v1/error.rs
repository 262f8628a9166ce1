//! The body of an error response.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::RequestError;
use crate::spec::{Problem, Problems};

/// The body of every response that is not a success.
#[derive(Debug, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: String,
    /// With the code `invalid`, the problems that `message` describes, one by one.
    pub problems: Vec<Problem>,
}

/// The kind of an error, which decides its HTTP status and a command's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    Invalid,
    /// The request has no token, or one that the agent does not know.
    Unauthorized,
    /// The token is read-only, or the request comes from another site's page.
    Forbidden,
    NotFound,
    Drained,
    InUse,
    Store,
    TooLarge,
    TooSlow,
    Docker,
    /// The agent is shutting down. A client also reads a code that it does not know as this one.
    #[serde(other)]
    Unavailable,
}

impl ErrorCode {
    /// Makes an error with this code.
    pub fn because(self, message: impl Into<String>) -> ApiError {
        ApiError { code: self, message: message.into(), problems: Vec::new() }
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> ApiError {
        let message = error.to_string();
        match error {
            RequestError::Invalid(problems) => ApiError { code: ErrorCode::Invalid, message, problems: problems.0 },
            RequestError::Unfit(_, why) => {
                ApiError { code: ErrorCode::Invalid, message, problems: vec![Problem::new("", why)] }
            }
            RequestError::NotFound(_) => ErrorCode::NotFound.because(message),
            RequestError::Drained => ErrorCode::Drained.because(message),
            RequestError::InUse(_) => ErrorCode::InUse.because(message),
            RequestError::Store(_) => ErrorCode::Store.because(message),
            RequestError::Docker(_) => ErrorCode::Docker.because(message),
            RequestError::Unreachable(_) | RequestError::Gone => ErrorCode::Unavailable.because(message),
        }
    }
}

impl From<ApiError> for RequestError {
    fn from(ApiError { code, message, problems }: ApiError) -> RequestError {
        match code {
            ErrorCode::Invalid if !problems.is_empty() => Problems(problems).into(),
            ErrorCode::Invalid | ErrorCode::TooLarge | ErrorCode::Unauthorized | ErrorCode::Forbidden => {
                RequestError::invalid(message)
            }
            ErrorCode::NotFound => RequestError::NotFound(message),
            ErrorCode::Drained => RequestError::Drained,
            ErrorCode::InUse => RequestError::InUse(message),
            ErrorCode::Docker => RequestError::Docker(message),
            ErrorCode::Store | ErrorCode::TooSlow | ErrorCode::Unavailable => RequestError::Unreachable(message),
        }
    }
}
