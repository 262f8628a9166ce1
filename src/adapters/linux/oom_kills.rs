//! Finds the kernel's record of an OOM kill.
//!
//! Docker detects an OOM kill by watching the container's cgroup. It misses a kill that happens before the watch starts
//! or just before the cgroup is removed, and then reports only exit code 137. The kernel's log names the victim's
//! cgroup, outlives that cgroup, and has the same format for cgroup v1 and v2.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::base::clock::Moment;
use crate::model::RuntimeId;

/// Whether the kernel has killed a process of this container since `since`. If the log cannot be read, the answer is
/// no.
pub async fn is_logged(container: RuntimeId, since: Moment) -> bool {
    let search = move || {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(log) = rustix::fs::open("/dev/kmsg", flags, Mode::empty()) else { return false };
        // Each read returns one record, and the read after the last record fails.
        let records = BufReader::new(File::from(log)).lines().map_while(Result::ok);
        has_kill(records, container.as_str(), since)
    };
    tokio::task::spawn_blocking(search).await.unwrap_or(false)
}

fn has_kill(mut records: impl Iterator<Item = String>, container: &str, since: Moment) -> bool {
    records.any(|record| parse_kill(&record).is_some_and(|(at, cgroup)| at >= since && cgroup.contains(container)))
}

/// Returns the time and the victim's cgroup, if `record` reports an OOM kill. A record has the form
/// `PRIORITY,NUMBER,MICROSECONDS,…;TEXT`.
fn parse_kill(record: &str) -> Option<(Moment, &str)> {
    let (head, text) = record.split_once(';')?;
    let micros = head.split(',').nth(2)?.parse().ok()?;
    // Only the first match counts, because the process's name comes later and can contain any text.
    let cgroup = text.strip_prefix("oom-kill:")?.split(',').find_map(|field| field.strip_prefix("task_memcg="))?;
    Some((Moment::default() + Duration::from_micros(micros), cgroup))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_counts_for_the_victims_container_alone_and_only_since_the_given_time() {
        let log = [
            "6,1,1000000,-;docker0: port 1 entered blocking state for aa11",
            "6,2,5000000,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=docker-aa11.scope,mems_allowed=0,\
             oom_memcg=/system.slice/task.slice,task_memcg=/system.slice/task.slice/docker-bb22.scope,\
             task=,task_memcg=cc33,pid=7,uid=0",
        ];
        let finds = |container, seconds| {
            has_kill(log.map(String::from).into_iter(), container, Moment::default() + Duration::from_secs(seconds))
        };
        assert_eq!(
            [finds("bb22", 4), finds("bb22", 6), finds("aa11", 0), finds("cc33", 0)],
            [true, false, false, false]
        );
    }
}
