//! Keeps the proxy and its load on different cores.

use std::{fmt, thread};

use itertools::Itertools;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, Runtime};

pub struct Cores(pub Vec<usize>);

impl Cores {
    /// Returns a third of the cores, but at least one, for the proxy, and the rest for the load and the back end.
    pub fn split() -> (Cores, Cores) {
        let allowed = sched_getaffinity(None).unwrap();
        let mut others: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
        assert!(others.len() >= 2, "this benchmark needs two cores");
        let proxy = others.split_off(others.len() - (others.len() / 3).max(1));
        (Cores(proxy), Cores(others))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Runs a function on these cores. The threads and processes that it starts stay on them.
    pub fn run<T: Send>(&self, function: impl FnOnce() -> T + Send) -> T {
        let mut set = CpuSet::new();
        self.0.iter().for_each(|core| set.set(*core));
        let pinned = || {
            sched_setaffinity(None, &set).unwrap();
            function()
        };
        thread::scope(|scope| scope.spawn(pinned).join().unwrap())
    }

    pub fn runtime(&self) -> Runtime {
        self.run(|| Builder::new_multi_thread().worker_threads(self.count()).enable_all().build().unwrap())
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().join(","))
    }
}
