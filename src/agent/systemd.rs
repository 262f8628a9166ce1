//! Reports the agent's state to systemd, and feeds its watchdog. Without systemd, nothing here has any effect.

use sd_notify::NotifyState;

use crate::engine::EngineHandle;
use crate::model::RequestError;

/// Tells systemd that the agent has started. `systemctl status` shows `status`.
pub fn notify_ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

/// Tells systemd that the agent is about to exit.
pub fn notify_stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Feeds the watchdog each time that the engine answers a ping, so that systemd restarts an agent whose engine hangs.
///
/// Returns only if the engine has ended.
pub async fn feed_watchdog(engine: &EngineHandle) -> RequestError {
    let Some(watchdog_timeout) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        if let Err(error) = engine.ping().await {
            return error;
        }
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(watchdog_timeout / 3).await;
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
