//! Keeps a host's certificate in step with the two secrets that hold it.

use std::sync::Arc;
use std::time::Duration;

use super::host::Host;
use super::time::now;
use crate::base::backoff::Backoff;
use crate::base::clock::Timestamp;
use crate::ports::secrets::{Pair, Secrets};
use crate::spec::SecretRef;

/// How often secrets in the secrets folder are read.
const LOCAL_INTERVAL: Duration = Duration::from_secs(15);
/// How often the secrets command or AWS is asked, since each call may cost money or leave a line in an audit log.
const REMOTE_INTERVAL: Duration = Duration::from_secs(15 * 60);
const REMOTE_RETRY: Backoff = Backoff::doubling(LOCAL_INTERVAL, REMOTE_INTERVAL);

pub async fn run(mut host: Host, secrets: Arc<dyn Secrets>, certificate: SecretRef, key: SecretRef) {
    let are_local = async || secrets.is_in_folder(&certificate).await && secrets.is_in_folder(&key).await;
    let mut failures = 0;
    host.publish(None, None).await;
    loop {
        let error = refresh(&host, &*secrets, &certificate, &key).await.err();
        let delay = match (are_local().await, &error) {
            (true, _) => LOCAL_INTERVAL,
            (false, None) => REMOTE_INTERVAL,
            (false, Some(_)) => REMOTE_RETRY.delay(failures),
        };
        failures = if error.is_some() { failures.saturating_add(1) } else { 0 };
        host.publish(error, Some(Timestamp(now().0 + delay))).await;
        // The wait for a remote source ends early if the secrets appear in the folder.
        for _ in 0..delay.as_secs() / LOCAL_INTERVAL.as_secs() {
            if host.wait(LOCAL_INTERVAL).await || are_local().await {
                break;
            }
        }
    }
}

/// Reads the secrets and installs what they hold. If that fails, the proxy keeps the certificate that it has.
async fn refresh(host: &Host, secrets: &dyn Secrets, certificate: &SecretRef, key: &SecretRef) -> Result<(), String> {
    let pair = Pair::read(secrets, [certificate, key], &host.name, now()).await?;
    host.install(&pair).await
}
