//! Customers outside the fleet, who order from each host's public port and never try an order again.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use crate::kit::lan::{Lan, address, name};
use crate::kit::shop::{self, Receipt};
use crate::kit::until;

const PAUSE: Duration = Duration::from_millis(200);

/// Its times count from the first order.
#[derive(Clone)]
pub struct Order {
    pub reference: String,
    pub host: usize,
    pub began: Duration,
    pub ended: Duration,
    pub outcome: Result<Receipt, String>,
}

/// Because of a fault from outside, the orders that are open at this host at some time in the span may fail.
struct Excuse {
    host: usize,
    span: Range<Duration>,
}

pub struct Customers {
    began: Instant,
    orders: Arc<Mutex<Vec<Order>>>,
    excuses: Vec<Excuse>,
    is_done: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Customers {
    pub fn start(lan: &Lan) -> Customers {
        let (began, orders, is_done) = (Instant::now(), Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let spawn = |host| {
            let (orders, is_done) = (orders.clone(), is_done.clone());
            let site = SocketAddr::new(address(host).parse().unwrap(), 80);
            std::thread::spawn(move || {
                for number in (0..).take_while(|_: &u32| !is_done.load(Ordering::Relaxed)) {
                    let (reference, sent) = (format!("{}-{number}", name(host)), began.elapsed());
                    let outcome = shop::order_at(site, &reference);
                    let order = Order { reference, host, began: sent, ended: began.elapsed(), outcome };
                    orders.lock().unwrap().push(order);
                    sleep(PAUSE);
                }
            })
        };
        let threads = lan.in_network("lan", || (0..lan.hosts.len()).map(spawn).collect());
        Customers { began, orders, excuses: Vec::new(), is_done, threads }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn excuse(&mut self, host: usize, span: Range<Duration>) {
        self.excuses.push(Excuse { host, span });
    }

    /// Waits until each host has taken some orders in a row from now on, and gives the versions that took them.
    pub fn await_orders(&self) -> Vec<String> {
        const IN_A_ROW: usize = 6;
        let (since, mut versions) = (self.elapsed(), Vec::new());
        for host in 0..self.threads.len() {
            until(&format!("host {} takes orders", name(host)), || {
                let orders = self.orders.lock().unwrap();
                let recent = orders.iter().rev().take_while(|it| it.ended > since);
                let last = recent.filter(|it| it.host == host && it.began > since).take(IN_A_ROW);
                let taken: Vec<_> = last.filter_map(|it| Some(it.outcome.as_ref().ok()?.version.clone())).collect();
                (taken.len() == IN_A_ROW).then(|| versions.extend(taken)).is_some()
            });
        }
        versions
    }

    pub fn so_far(&self) -> Vec<Order> {
        self.orders.lock().unwrap().clone()
    }

    pub fn finish(&mut self) -> Vec<Order> {
        self.is_done.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        self.so_far()
    }

    pub fn unexcused_failures(&self, orders: &[Order]) -> Vec<String> {
        let mut found = Vec::new();
        for order @ Order { reference, began, ended, .. } in orders {
            let excuses = |it: &Excuse| it.host == order.host && it.span.start <= *ended && *began <= it.span.end;
            if let Err(error) = &order.outcome
                && !self.excuses.iter().any(excuses)
            {
                found.push(format!("order {reference} failed, from {began:.1?} to {ended:.1?}: {error}"));
            }
        }
        found
    }
}

impl Drop for Customers {
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::Relaxed);
    }
}
