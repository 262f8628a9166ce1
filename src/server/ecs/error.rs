//! ECS's errors. A client sends a request again after a status of 500 or more, so only what may pass has one.

use axum::http::StatusCode;

use crate::model::RequestError;
use crate::ports::store::StoreError;
use crate::spec::Problems;

pub type Result<T = serde_json::Value> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub fault: Fault,
    pub message: String,
}

/// Its name on the wire ends with `Exception`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Fault {
    Client,
    InvalidParameter,
    ClusterNotFound,
    ServiceNotFound,
    ServiceNotActive,
    Conflict,
    UnsupportedFeature,
    UnknownOperation,
    Serialization,
    MissingAuthenticationToken,
    UnrecognizedClient,
    InvalidSignature,
    Server,
}

impl Fault {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { fault: self, message: message.into() }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Fault::MissingAuthenticationToken | Fault::UnrecognizedClient | Fault::InvalidSignature => {
                StatusCode::FORBIDDEN
            }
            Fault::Server => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

pub fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Fault::InvalidParameter.because(message))
}

impl From<RequestError> for Error {
    fn from(refusal: RequestError) -> Error {
        let fault = match refusal {
            RequestError::Drained => {
                return Fault::Client.because("the container instance is DRAINING; set it ACTIVE first");
            }
            RequestError::Invalid(_) | RequestError::Unfit(..) | RequestError::NotFound(_) | RequestError::InUse(_) => {
                Fault::InvalidParameter
            }
            RequestError::Store(_) | RequestError::Gone => Fault::Server,
        };
        fault.because(refusal.to_string())
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Error {
        Fault::Client.because(problems.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Error {
        RequestError::Store(error.to_string()).into()
    }
}
