//! Pulls an image from a registry, and retries after failures that may be temporary.

use std::time::Duration;

use backon::Retryable;
use bollard::query_parameters::CreateImageOptions;
use tokio::sync::{oneshot, watch};

use super::progress::follow_pull;
use super::{Images, PullRequest, login};
use crate::model::Transfer;
use crate::ports::runtime::{Pull, Result, RuntimeError};
use crate::spec::Image;

/// The wait before each retry.
const PULL_BACKOFF: [Duration; 3] = [Duration::from_millis(500), Duration::from_millis(1_500), Duration::from_secs(4)];

// Only Docker's message tells a permanent failure from a registry that is briefly unreachable. A failure whose message
// has any of these words is not retried.
const LOGIN_ERRORS: [&str; 5] = ["denied", "unauthorized", "no basic auth", "authentication required", "forbidden"];
const OTHER_PERMANENT_ERRORS: [&str; 6] =
    ["not found", "manifest unknown", "no matching manifest", "invalid reference", "no space", "x509"];

/// Why one attempt at a pull failed.
struct AttemptError {
    error: RuntimeError,
    is_retryable: bool,
}

impl AttemptError {
    /// For an error that is not about the registry, such as Docker being down. The task's actor retries those itself.
    fn not_retried(error: impl Into<RuntimeError>) -> AttemptError {
        AttemptError { error: error.into(), is_retryable: false }
    }
}

impl Images {
    /// Pulls the image. `local_id` is the id of the copy that the host already has, if any. The caller can fall back on
    /// that copy, so the pull is then tried only once.
    ///
    /// Dropping the future releases its permit and closes the connection, which makes Docker cancel the pull.
    pub(super) async fn pull(
        &self,
        image: &Image,
        request: PullRequest,
        local_id: Option<String>,
        progress: &watch::Sender<Transfer>,
    ) -> Result<()> {
        let retries = if local_id.is_some() { 0 } else { PULL_BACKOFF.len() };
        let attempt = || self.pull_once(image, request.clone(), local_id.clone(), progress);
        let result = attempt.retry(PULL_BACKOFF.into_iter().take(retries)).when(|failed| failed.is_retryable).await;
        result.map_err(|failed| failed.error)
    }

    /// Each attempt takes its own permit, so that other pulls can run during the back-off.
    async fn pull_once(
        &self,
        image: &Image,
        request: PullRequest,
        local_id: Option<String>,
        progress: &watch::Sender<Transfer>,
    ) -> Result<(), AttemptError> {
        let _permit = self.transfer_permits.acquire().await;
        let login = login::find(image, request.login).await;
        let reference = image.tagged();
        let platform = request.platform.unwrap_or_default();
        let options = CreateImageOptions { from_image: Some(reference.clone()), platform, ..Default::default() };

        let ended = self.announce(image, local_id).await;
        let client = self.client.get().map_err(AttemptError::not_retried)?;
        let reports = client.create_image(Some(options), None, login.as_ref().ok().cloned());
        let report_progress = |transfer| progress.send_modify(|latest| *latest = transfer);
        let streamed = follow_pull(reports, self.config.stall_timeout, report_progress).await;
        let _ = ended.send(());

        let message = match self.verify_transfer(&reference, streamed).await {
            Ok(_) => return Ok(()),
            Err(RuntimeError::Refused(message)) => message,
            Err(error) => return Err(AttemptError::not_retried(error)),
        };
        let shown = match &login {
            Ok(login) => login::redactor(login).redact(&message),
            Err(no_login) if contains_any(&message, &LOGIN_ERRORS) => format!("{message}; {no_login}"),
            Err(_) => message.clone(),
        };
        Err(AttemptError { error: RuntimeError::Refused(shown), is_retryable: is_retryable(&message) })
    }

    /// Tells the image garbage collector of a pull, and waits until it has recorded that. Returns the channel on which
    /// to tell it that the pull has ended.
    async fn announce(&self, image: &Image, replaced: Option<String>) -> oneshot::Sender<()> {
        let (hold, recorded) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        if let Some(listener) = self.pull_listener.get()
            && listener.send(Pull { image: image.clone(), replaced, hold, ended }).is_ok()
        {
            let _ = recorded.await;
        }
        end
    }
}

fn is_retryable(message: &str) -> bool {
    !contains_any(message, &LOGIN_ERRORS) && !contains_any(message, &OTHER_PERMANENT_ERRORS)
}

fn contains_any(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_is_retried_unless_the_message_shows_that_it_would_fail_again() {
        let cases = [
            ("dial tcp 192.0.2.1:443: connect: connection refused", true),
            ("received unexpected HTTP status: 503 Service Unavailable", true),
            ("the pull was cut off: unexpected EOF", true),
            ("pull access denied for shop", false),
            ("unexpected status: 401 Unauthorized", false),
            ("manifest for shop:9 not found", false),
            ("write /var/lib/docker/tmp: no space left on device", false),
        ];
        for (message, expected) in cases {
            assert_eq!(is_retryable(message), expected, "{message}");
        }
    }
}
