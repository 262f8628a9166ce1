//! The real shop on three managers, under steady orders and a seeded series of deploys and faults.
//!
//! `LONGSHORE_SOAK` says for how long, as in `30m`, and `LONGSHORE_SOAK_SEED` repeats the series of an earlier run.

mod acts;
mod customers;
mod stack;
mod usage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use strum::VariantArray;

use self::acts::{Act, Soak};
use self::customers::Order;
use self::usage::Usage;
use super::*;

tests![no_order_is_lost_and_nothing_grows];

pub const DURATION: &str = "LONGSHORE_SOAK";

fn no_order_is_lost_and_nothing_grows() {
    let duration = humantime::parse_duration(&std::env::var(DURATION).unwrap()).unwrap();
    let seed = std::env::var("LONGSHORE_SOAK_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    eprintln!("LONGSHORE_SOAK_SEED={seed}");
    let began = Instant::now();
    let mut soak = Soak::start(seed);
    let (mut deck, mut played, mut samples) = (Vec::new(), BTreeMap::<Act, usize>::new(), Vec::new());
    while soak.customers.elapsed() < duration {
        if deck.is_empty() {
            deck = Act::VARIANTS.to_vec();
            soak.random.shuffle(&mut deck);
        }
        let act = deck.pop().unwrap();
        soak.play(act);
        *played.entry(act).or_default() += 1;
        samples.push(Usage::of(&soak.fleet, acts::SPARED));
        eprintln!("        {}", samples.last().unwrap());
    }
    eprintln!("{played:?}");

    let (reports, log_lines) = (soak.shop.reports(), soak.shop.log_lines());
    until("the schedule still runs, and the log daemon still collects", || {
        soak.shop.reports() > reports && soak.shop.log_lines() > log_lines
    });
    let orders = soak.customers.finish();
    let due_times = began.elapsed().div_duration_f64(stack::REPORT_INTERVAL) as usize;
    let (reports, writers) = (soak.shop.reports(), soak.shop.writers());
    eprintln!("{reports} runs of the schedule, {} starts of the database, {log_lines} log lines", writers.len());

    let mut faults = check_orders(&orders, &stack::stored_orders(&soak.fleet));
    faults.extend(soak.customers.unexcused_failures(&orders));
    faults.extend(usage::growth(&samples));
    faults.extend(writers.iter().any(|line| line != "alone").then(|| format!("a second writer: {writers:?}")));
    faults.extend((reports > due_times).then(|| format!("{reports} runs for {due_times} due times")));
    assert!(faults.is_empty(), "seed {seed}:\n{}", faults.join("\n"));
}

/// Each acknowledged order must be stored under the id that its customer was given, and no order may be stored twice.
fn check_orders(orders: &[Order], stored: &[(String, u64)]) -> Vec<String> {
    let ids = stored.iter().cloned().into_group_map();
    let doubled = ids.iter().filter(|(_, ids)| ids.len() > 1);
    let mut faults: Vec<_> = doubled.map(|(order, ids)| format!("order {order} is doubled: {ids:?}")).collect();
    let mut acknowledged = 0;
    for order in orders {
        let Ok(receipt) = &order.outcome else { continue };
        acknowledged += 1;
        if !ids.get(&order.reference).is_some_and(|ids| ids.contains(&receipt.id)) {
            faults.push(format!("order {} is lost", order.reference));
        }
    }
    let slowest = orders.iter().filter(|it| it.outcome.is_ok()).map(|it| it.ended - it.began).max();
    let slowest = slowest.unwrap_or(Duration::ZERO);
    eprintln!("{} orders, {acknowledged} acknowledged, {} stored; slowest {slowest:.1?}", orders.len(), stored.len());
    faults
}
