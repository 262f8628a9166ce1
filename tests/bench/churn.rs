//! One-off tasks without a pause, and what the agent holds as time goes by.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::contenders::{Contender, Longshore, Settings};
use crate::figures::{digits, table};
use crate::process::{self, MEBIBYTE, exit_code};
use crate::stage::{EXIT_CODE, Stage, pause};

const AT_ONCE: usize = 2;
const ROWS: u32 = 10;

pub fn run(stage: &Stage, duration: Duration) {
    let (longshore, done, began) = (Longshore::new(stage, Settings::Default), AtomicU32::new(0), Instant::now());
    let (agent, store) = (longshore.processes()[0], longshore.state_dir().join("store.redb"));
    let churn = || {
        while began.elapsed() < duration {
            assert_eq!(exit_code(&mut longshore.command(&["run", "once.json"])), Some(EXIT_CODE));
            done.fetch_add(1, Ordering::Relaxed);
        }
    };
    let row = |_| {
        pause(duration / ROWS);
        let row = vec![
            format!("{:.0}", began.elapsed().as_secs_f64() / 60.0),
            done.load(Ordering::Relaxed).to_string(),
            digits(process::heap(agent) / MEBIBYTE),
            process::entries(agent, "fd").len().to_string(),
            process::entries(agent, "task").len().to_string(),
            digits(store.metadata().unwrap().len() as f64 / MEBIBYTE),
        ];
        eprintln!("{}", row.join(" "));
        row
    };
    let rows: Vec<_> = std::thread::scope(|scope| {
        (0..AT_ONCE).for_each(|_| drop(scope.spawn(churn)));
        (0..ROWS).map(row).collect()
    });
    println!("{}", table(&["Minute", "Tasks run", "Heap, MiB", "Descriptors", "Threads", "Store, MiB"], rows));
}
