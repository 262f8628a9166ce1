//! Pulls from a registry, with retries.

use std::time::Duration;

use bollard::query_parameters::CreateImageOptions;
use tokio::sync::{oneshot, watch};

use super::progress::finish_pull;
use super::{Images, login};
use crate::model::Transfer;
use crate::ports::runtime::{Pull, Result, RuntimeError};
use crate::ports::secrets::Login;
use crate::spec::Image;

const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_millis(1_500), Duration::from_secs(4)];
/// Only Docker's words tell a refusal that would come again from a registry that is away.
const LOGIN_REFUSALS: [&str; 5] = ["denied", "unauthorized", "no basic auth", "authentication required", "forbidden"];
const OTHER_REFUSALS: [&str; 6] =
    ["not found", "manifest unknown", "no matching manifest", "invalid reference", "no space", "x509"];

impl Images {
    /// With an image on the host to fall back on, it is tried once. Dropping the call gives its turn back and closes the
    /// connection, at which Docker ends the pull.
    pub(super) async fn pull(
        &self,
        image: &Image,
        given: Option<Login>,
        replaced: Option<String>,
        progress: &watch::Sender<Transfer>,
    ) -> Result<()> {
        let (reference, mut pauses) = (image.tagged(), PAUSES.into_iter().filter(|_| replaced.is_none()));
        loop {
            let turn = self.turns.acquire().await;
            let login = login::find(image, given.clone()).await;
            let redactor = login.as_ref().map(login::redactor).unwrap_or_default();
            let options = CreateImageOptions { from_image: Some(reference.clone()), ..Default::default() };
            let under_way = self.announce(image, replaced.clone()).await;
            let pulling = self.client.get()?.create_image(Some(options), None, login.clone().ok());
            let streamed =
                finish_pull(pulling, self.config.stall_timeout, |sum| progress.send_modify(|it| *it = sum)).await;
            let _ = under_way.send(());
            let why = match self.proof(&reference, streamed).await {
                Ok(_) => return Ok(()),
                Err(RuntimeError::Refused(why)) => why,
                Err(error) => return Err(error),
            };
            drop(turn);
            let says = |any: &[&str]| any.iter().any(|words| why.to_lowercase().contains(words));
            let hint =
                login.err().filter(|_| says(&LOGIN_REFUSALS)).map(|lack| format!("; {lack}")).unwrap_or_default();
            match pauses.next().filter(|_| !says(&LOGIN_REFUSALS) && !says(&OTHER_REFUSALS)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(RuntimeError::Refused(redactor.redact(&why) + &hint)),
            }
        }
    }

    /// Returns when the listener has taken note, with the way to tell it of the pull's end.
    async fn announce(&self, image: &Image, replaced: Option<String>) -> oneshot::Sender<()> {
        let ((hold, noted), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let pull = Pull { image: image.clone(), replaced, hold, ended };
        if self.pulls.get().is_some_and(|listener| listener.send(pull).is_ok()) {
            let _ = noted.await;
        }
        end
    }
}
