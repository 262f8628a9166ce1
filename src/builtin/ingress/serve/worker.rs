//! The state of one worker thread, and its chores. An idle worker sets no timer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::access_log::AccessLog;
use super::balancer::View;
use super::client::Clients;
use crate::builtin::ingress::shared::{Phase, Routing, Shared, Tally, lock};

/// How long lines and counts gather before they leave the thread.
const PUBLISH_DELAY: Duration = Duration::from_millis(100);

/// The least time between two rounds of closing connections for want of descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);

pub struct Worker {
    pub shared: Arc<Shared>,
    pub phase: Cell<Phase>,
    /// Wakes its waiters when the table, a verdict or the phase has changed.
    pub changed: Notify,
    /// Is notified when a connection to a target has been opened.
    pub has_upstreams: Notify,
    pub clients: Clients,
    routings: RefCell<watch::Receiver<Arc<Routing>>>,
    view: RefCell<Rc<View>>,
    records: RefCell<Records>,
    is_publishing: Cell<bool>,
    has_records: Notify,
}

#[derive(Default)]
pub struct Records {
    pub tally: Tally,
    pub log: AccessLog,
}

impl Worker {
    pub fn new(shared: Arc<Shared>) -> Worker {
        let mut routings = shared.routing.subscribe();
        routings.mark_changed();
        Worker {
            shared,
            phase: Cell::new(Phase::Serving),
            changed: Notify::new(),
            has_upstreams: Notify::new(),
            clients: Clients::default(),
            routings: RefCell::new(routings),
            view: RefCell::default(),
            records: RefCell::default(),
            is_publishing: Cell::new(false),
            has_records: Notify::new(),
        }
    }

    /// Returns the table in force. It is never older than the one that was last reported to the agent.
    pub fn view(&self) -> Rc<View> {
        let mut routings = self.routings.borrow_mut();
        let mut view = self.view.borrow_mut();
        if routings.has_changed().unwrap_or(false) {
            let routing = routings.borrow_and_update().clone();
            if !Arc::ptr_eq(&routing, &view.routing) {
                *view = Rc::new(view.next(routing));
            }
        }
        view.clone()
    }

    /// Adds to the counts or the access log.
    pub fn record(&self, add: impl FnOnce(&mut Records)) {
        let mut records = self.records.borrow_mut();
        add(&mut records);
        if records.log.is_full() {
            records.log.send_to(&self.shared.log);
        }
        if !self.is_publishing.replace(true) {
            self.has_records.notify_one();
        }
    }

    pub fn publish(&self) {
        self.is_publishing.set(false);
        let mut records = self.records.borrow_mut();
        records.log.send_to(&self.shared.log);
        if !records.tally.is_empty() {
            lock(&self.shared.tally).add(std::mem::take(&mut records.tally));
            self.shared.has_traffic.notify_one();
        }
    }

    pub async fn publish_records(self: Rc<Self>) {
        loop {
            self.has_records.notified().await;
            sleep(PUBLISH_DELAY).await;
            self.publish();
        }
    }

    pub async fn close_idle_upstreams(self: Rc<Self>) {
        loop {
            self.has_upstreams.notified().await;
            loop {
                sleep(Duration::from_secs(1)).await;
                if self.view().pools().filter(|pool| pool.close_expired()).count() == 0 {
                    break;
                }
            }
        }
    }

    pub async fn relieve_shortages(self: Rc<Self>) {
        let mut shortages = self.shared.descriptors.shortage.subscribe();
        while shortages.changed().await.is_ok() {
            self.view().pools().for_each(|pool| pool.close_idle());
            self.clients.close_quietest();
            sleep(SHORTAGE_PAUSE).await;
        }
    }
}
