//! What Longshore holds on a host, and whether that is level.

use std::fmt;

use itertools::Itertools;

use super::super::Fleet;

/// A measure, the script that prints its parts, and how far it may rise. The parts are added up.
const MEASURES: [(&str, &str, u64); 8] = [
    ("agent KiB", "memory 'longshore agent'", 2_048),
    ("daemons KiB", "memory 'builtin (ingress|network)'", 2_048),
    ("agent fds", "descriptors 'longshore agent'", 12),
    ("daemons fds", "descriptors 'builtin (ingress|network)'", 12),
    // Kept logs grow until their own limit, and etcd's log is cut in pieces of 64 MB.
    (
        "state KiB",
        "du -skx --exclude kept-logs --exclude wal --exclude mounts --exclude executable state | cut -f 1",
        2_048,
    ),
    ("containers", "docker ps --all --quiet | wc -l", 4),
    ("networks", "docker network ls --quiet | wc -l", 0),
    ("mounts", "wc -l </proc/mounts", 12),
];

const FUNCTIONS: &str = r#"set -e
processes() { pgrep --full "^[^ ]*/.*$1" | grep -vx $$; }
memory() { for id in $(processes "$1"); do awk '/^RssAnon/ {print $2}' /proc/$id/status; done; }
descriptors() { for id in $(processes "$1"); do ls /proc/$id/fd | wc -l; done; }"#;

pub struct Usage([u64; MEASURES.len()]);

impl Usage {
    pub fn of(fleet: &Fleet, host: usize) -> Usage {
        Usage(MEASURES.map(|(name, script, _)| {
            let parts = fleet.lan.spawn(host, &["sh", "-c", &format!("{FUNCTIONS}\n{script}")]).finish().exits(0);
            let sum = parts.stdout.lines().map(|part| part.parse::<u64>().unwrap()).sum();
            assert_ne!(sum, 0, "{name} cannot be measured");
            sum
        }))
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", MEASURES.iter().zip(self.0).map(|((name, ..), value)| format!("{name} {value}")).join(", "))
    }
}

/// Compares the medians of the last two thirds of the samples. In the first third, the caches and the history fill.
pub fn growth(samples: &[Usage]) -> Vec<String> {
    let third = samples.len().div_ceil(3);
    let (middle, last) = (&samples[samples.len() / 3..][..third], &samples[samples.len() - third..]);
    let mut grown = Vec::new();
    for (index, (name, _, allowance)) in MEASURES.iter().enumerate() {
        let median = |samples: &[Usage]| samples.iter().map(|usage| usage.0[index]).sorted().nth(third / 2).unwrap();
        let (before, after) = (median(middle), median(last));
        eprintln!("{name}: {before} in the second third, {after} in the last");
        grown.extend((after > before + allowance).then(|| format!("{name} has grown from {before} to {after}")));
    }
    grown
}
