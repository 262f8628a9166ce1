//! The errors of the ECS API.
//!
//! AWS's clients retry a request after a status of 500 or more, so only an error that may be temporary has such a
//! status.

use axum::http::StatusCode;

use crate::model::RequestError;
use crate::ports::store::StoreError;
use crate::spec::Problems;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// The type of an error. A response names it with the suffix `Exception`, as in `ClientException`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum ErrorKind {
    Client,
    InvalidParameter,
    ClusterNotFound,
    ServiceNotFound,
    ServiceNotActive,
    ServiceDeploymentNotFound,
    DaemonNotFound,
    DaemonNotActive,
    ResourceNotFound,
    ClusterContainsServices,
    AccessDenied,
    Conflict,
    UnsupportedFeature,
    UnknownOperation,
    Serialization,
    MissingAuthenticationToken,
    UnrecognizedClient,
    InvalidSignature,
    Server,
}

impl ErrorKind {
    /// Makes an error of this kind.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }

    pub fn status(self) -> StatusCode {
        match self {
            ErrorKind::MissingAuthenticationToken | ErrorKind::UnrecognizedClient | ErrorKind::InvalidSignature => {
                StatusCode::FORBIDDEN
            }
            ErrorKind::Server => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

/// Fails with an `UnsupportedFeatureException` about a field that the request should not have.
pub fn unsupported<T>(field: &str, why: &str) -> Result<T> {
    Err(ErrorKind::UnsupportedFeature.because(format!("Longshore does not support {field}, as {why}; leave it out")))
}

/// Fails with an `InvalidParameterException`.
pub fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(ErrorKind::InvalidParameter.because(message))
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Error {
        let kind = match error {
            RequestError::Drained => {
                return ErrorKind::Client.because("the container instance is DRAINING; set it ACTIVE first");
            }
            RequestError::Invalid(_) | RequestError::Unfit(..) | RequestError::NotFound(_) | RequestError::InUse(_) => {
                ErrorKind::InvalidParameter
            }
            RequestError::Store(_) | RequestError::Docker(_) | RequestError::Unreachable(_) | RequestError::Gone => {
                ErrorKind::Server
            }
        };
        kind.because(error.to_string())
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Error {
        ErrorKind::Client.because(problems.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Error {
        RequestError::Store(error.to_string()).into()
    }
}
