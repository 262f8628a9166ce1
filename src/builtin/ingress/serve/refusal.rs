//! The reasons for which the proxy answers a request itself with an error.

use hyper::StatusCode;

use crate::spec::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The request is malformed in the way that the text says.
    BadRequest(&'static str),
    Connect,
    NoRoute,
    /// The client has stopped sending the body.
    StalledBody,
    /// The client has closed its side, and the target has been quiet since.
    ClientLeft,
    /// A target has taken the request, and given no valid answer.
    NoAnswer,
    NoTarget,
    /// The route has `tls`, and its host has no certificate yet.
    NoCertificate,
    Timeout,
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Refusal::BadRequest(_) => StatusCode::BAD_REQUEST,
            Refusal::Connect => StatusCode::METHOD_NOT_ALLOWED,
            Refusal::NoRoute => StatusCode::NOT_FOUND,
            Refusal::StalledBody => StatusCode::REQUEST_TIMEOUT,
            // This is nginx's status for the case, which tools that read access logs know.
            Refusal::ClientLeft => StatusCode::from_u16(499).unwrap_or(StatusCode::BAD_REQUEST),
            Refusal::NoAnswer => StatusCode::BAD_GATEWAY,
            Refusal::NoTarget | Refusal::NoCertificate => StatusCode::SERVICE_UNAVAILABLE,
            Refusal::Timeout => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    /// Returns whether what follows the request on its connection cannot be trusted.
    pub fn is_malformed(self) -> bool {
        matches!(self, Refusal::BadRequest(_) | Refusal::Connect)
    }

    /// Returns the body of the answer. The service is given only for a client on the host, who may learn its name.
    pub fn text(self, service: Option<&Name>) -> String {
        match (self, service) {
            (Refusal::BadRequest(why), _) => format!("Bad Request: {why}\n"),
            (Refusal::ClientLeft, _) => "The client has closed the connection\n".to_owned(),
            (Refusal::NoCertificate, _) => "This site has no certificate yet\n".to_owned(),
            (Refusal::NoTarget, Some(service)) => {
                format!("{service} has no task that takes requests; run `longshore why {service}`\n")
            }
            (Refusal::NoAnswer, Some(service)) => {
                format!("{service} gave no valid answer; run `longshore logs {service}`\n")
            }
            (Refusal::Timeout, Some(service)) => format!("{service} did not answer in time\n"),
            _ => format!("{}\n", self.status().canonical_reason().unwrap_or_default()),
        }
    }
}
