//! Orders and renews a host's certificate when [`plan`](super::plan) says so.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::authority::Authority;
use super::challenge::Probe;
use super::host::Host;
use super::plan::{self, Attempts, Facts, Step, Validity};
use super::time::now;
use crate::base::backoff::Backoff;
use crate::ports::secrets::Pair;

/// The proxy is usually up within a second of an `apply`, and may be down for as long as the host is drained.
const PROBE_RETRY: Backoff = Backoff { first: Duration::from_millis(200), factor: 1.25, max: Duration::from_secs(15) };
/// How soon a certificate is given to the proxy again, if its file could not be written.
const INSTALL_RETRY: Duration = Duration::from_secs(15);
/// How often a fleet's host looks for a first certificate from its leader, and for a later one.
const SHARED_POLL: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
const INTERRUPTED: &str = "the last order was interrupted";

struct Renewer {
    host: Host,
    authority: Arc<Authority>,
    http: SocketAddr,
    issued: Option<Pair>,
    facts: Facts,
}

pub async fn run(host: Host, authority: Arc<Authority>, http: SocketAddr) {
    let issued = host.files.read_pair(host.files.issued(&host.name), &host.name).await;
    let attempts = host.files.read_json(host.files.attempts(&host.name)).await.unwrap_or_default();
    let facts = Facts { issued: issued.as_ref().map(validity), attempts, ..Facts::default() };
    let mut renewer = Renewer { host, authority, http, issued, facts };
    loop {
        renewer.step().await;
    }
}

fn validity(pair: &Pair) -> Validity {
    Validity { not_before: pair.not_before, not_after: pair.not_after }
}

impl Renewer {
    async fn step(&mut self) {
        let fleet = self.authority.fleet.clone().filter(|fleet| fleet.is_shared(&self.host.name));
        let name = self.host.name.clone();
        let shared = fleet.as_ref().and_then(|fleet| fleet.shared(&name));
        let shared = shared.and_then(|pem| Pair::parse(&pem, &pem, &name).ok());
        let shared_until = shared.as_ref().map(|pair| pair.not_after);
        if let Some(newer) = shared.filter(|_| shared_until > self.issued.as_ref().map(|pair| pair.not_after)) {
            self.adopt(newer).await;
        }
        if let Some(issued) = &self.issued
            && issued.not_after > now()
            && let Err(error) = self.host.install(issued).await
        {
            self.host.publish(Some(error), None).await;
            return self.wait(INSTALL_RETRY).await;
        }
        if let Some(fleet) = fleet {
            if !fleet.is_leader().await {
                let lack = "the fleet's leader orders it, and has not passed one on".to_owned();
                self.host.publish_quietly(self.issued.is_none().then_some(lack), None).await;
                return self.wait(SHARED_POLL[usize::from(self.issued.is_some())]).await;
            }
            if let Some(issued) = self.issued.as_ref().filter(|issued| Some(issued.not_after) > shared_until)
                && let Err(error) = fleet.share(&name, &issued.pem).await
            {
                self.host.publish(Some(error), None).await;
                return self.wait(INSTALL_RETRY).await;
            }
        }
        if !self.authority.config().accepts_terms {
            self.host.publish(Some(self.authority.config().terms_error()), None).await;
            return self.wait(Duration::MAX).await;
        }
        self.host.publish(self.facts.attempts.error.clone(), Some(plan::next_order(&self.facts, now()))).await;
        match (plan::next_step(&self.facts, now()), &self.issued) {
            (Step::WaitUntil(time), _) => self.wait(time.since(now())).await,
            (Step::AskForAdvice, Some(issued)) => self.facts.advice = Some(self.authority.advice(issued).await),
            (Step::Order | Step::AskForAdvice, _) => self.order().await,
        }
    }

    async fn wait(&mut self, period: Duration) {
        self.facts.was_applied |= self.host.wait(period).await;
    }

    /// Waits until the proxy answers challenges for the host. An order before that would fail its validation, and the
    /// authority allows only a few of those.
    async fn wait_for_proxy(&mut self) -> Result<(), String> {
        let probe = Probe::new(&self.host.files, self.http, &self.host.name).await?;
        let mut retries = 0;
        while let Err(error) = probe.check().await {
            let delay = PROBE_RETRY.delay(retries);
            // A proxy that is only starting is not worth a line in the log.
            if delay < PROBE_RETRY.max {
                self.host.publish_quietly(Some(error), None).await;
            } else {
                self.host.publish(Some(error), None).await;
            }
            retries = if self.host.wait(delay).await { 0 } else { retries.saturating_add(1) };
        }
        Ok(())
    }

    async fn order(&mut self) {
        let is_reachable = self.wait_for_proxy().await;
        let earlier_failures = self.facts.attempts.failures;
        let mut attempts = Attempts {
            last: Some(now()),
            failures: earlier_failures.saturating_add(1),
            error: Some(INTERRUPTED.to_owned()),
            retry_after: None,
        };
        let path = self.host.files.attempts(&self.host.name);
        // No order is placed unless its back-off is on the disk.
        if let Err(error) = is_reachable.and(self.host.files.write_json(path.clone(), &attempts).await) {
            attempts.error = Some(error);
        } else {
            self.host.publish(None, None).await;
            // An order that failed may have replaced the certificate all the same, and a second one would be refused.
            let has_window = self.facts.advice.is_some_and(|advice| advice.renew_at.is_some());
            let replaced = self.issued.as_ref().filter(|_| has_window && earlier_failures == 0);
            match self.authority.order(&self.host.name, replaced).await {
                Ok(pair) => {
                    attempts = Attempts { last: attempts.last, ..Attempts::default() };
                    self.adopt(pair).await;
                }
                Err(failure) => (attempts.error, attempts.retry_after) = (Some(failure.message), failure.retry_after),
            }
            if let Err(error) = self.host.files.write_json(path, &attempts).await {
                tracing::warn!("{error}");
            }
        }
        self.facts.attempts = attempts;
        self.facts.was_applied = false;
    }

    /// Takes a new certificate into use, even if it cannot be kept for the next agent.
    async fn adopt(&mut self, pair: Pair) {
        if let Err(error) = self.host.files.write(self.host.files.issued(&self.host.name), pair.pem.clone()).await {
            tracing::warn!("{error}");
        }
        self.facts.issued = Some(validity(&pair));
        self.facts.advice = None;
        self.issued = Some(pair);
    }
}
