//! Pulls from a registry, with retries, and watches for a stall.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::CreateImageInfo;
use bollard::query_parameters::CreateImageOptions;
use futures::{Stream, TryStreamExt};
use tokio::sync::watch;

use super::{Images, Pulled, login};
use crate::clock::Roughly;
use crate::protocol::Transfer;
use crate::runtime::docker::error::{Failure, within};
use crate::runtime::{Result, RuntimeError};
use crate::secrets::Login;
use crate::spec::Image;

const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_millis(1_500), Duration::from_secs(4)];
/// Only Docker's words tell a refusal that would come again from a registry that is away.
const LOGIN_REFUSALS: [&str; 5] = ["denied", "unauthorized", "no basic auth", "authentication required", "forbidden"];
const OTHER_REFUSALS: [&str; 6] =
    ["not found", "manifest unknown", "no matching manifest", "invalid reference", "no space", "x509"];

impl Images {
    /// With an image on the host to fall back on, it is tried once.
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
            let (veil, mut layers) = (login.as_ref().map(login::veil).unwrap_or_default(), Layers::default());
            let options = CreateImageOptions { from_image: Some(reference.clone()), ..Default::default() };
            let pulling = self.client.get()?.create_image(Some(options), None, login.clone().ok());
            let streamed =
                finish(pulling, self.config.stall_timeout, |info| progress.send_modify(|sum| *sum = layers.add(info)))
                    .await;
            let why = match self.proof(&reference, streamed).await {
                Ok(id) => {
                    let _ = self.pulled.send(Pulled { image: image.clone(), id, replaced: replaced.clone() });
                    return Ok(());
                }
                Err(RuntimeError::Refused(why)) => why,
                Err(error) => return Err(error),
            };
            drop(turn);
            let says = |any: &[&str]| any.iter().any(|words| why.to_lowercase().contains(words));
            let hint =
                login.err().filter(|_| says(&LOGIN_REFUSALS)).map(|lack| format!("; {lack}")).unwrap_or_default();
            match pauses.next().filter(|_| !says(&LOGIN_REFUSALS) && !says(&OTHER_REFUSALS)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(RuntimeError::Refused(veil.over(&why) + &hint)),
            }
        }
    }
}

/// The download of each layer that has begun.
#[derive(Default)]
struct Layers(BTreeMap<String, Transfer>);

impl Layers {
    /// Gives the sum over all.
    fn add(&mut self, info: CreateImageInfo) -> Transfer {
        let (layer, detail) =
            (self.0.entry(info.id.unwrap_or_default()).or_default(), info.progress_detail.unwrap_or_default());
        let bytes = |count: Option<i64>| count.and_then(|count| u64::try_from(count).ok()).unwrap_or_default();
        match info.status.as_deref() {
            Some("Downloading") => {
                *layer = Transfer { done: bytes(detail.current), total: bytes(detail.total.max(detail.current)) }
            }
            Some("Download complete" | "Extracting" | "Pull complete") => layer.done = layer.total,
            _ => {}
        }
        Transfer { done: self.0.values().map(|it| it.done).sum(), total: self.0.values().map(|it| it.total).sum() }
    }
}

/// A transfer may take any time at all, so long as Docker has something to report within each `stall`.
pub async fn finish<T>(
    reports: impl Stream<Item = std::result::Result<T, Error>>,
    stall: Duration,
    mut each: impl FnMut(T),
) -> Result<()> {
    let mut reports = pin!(reports);
    loop {
        match within(stall, reports.try_next()).await {
            Ok(Some(report)) => each(report),
            Ok(None) => return Ok(()),
            Err(Failure::Timeout(_)) => {
                return Err(RuntimeError::Refused(format!("it made no progress for {}", Roughly(stall))));
            }
            Err(failure) => return Err(failure.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pull_may_trickle_for_hours_but_not_stall() {
        let stall = Duration::from_secs(300);
        let trickle = || stream::iter(0..100).then(move |_| tokio::time::sleep(stall / 2).map(Ok));
        assert_eq!(finish(trickle(), stall, drop).await, Ok(()));
        let stalled = finish(trickle().chain(stream::pending()), stall, drop).await;
        assert_eq!(stalled, Err(RuntimeError::Refused("it made no progress for 5m".to_owned())));
    }
}
