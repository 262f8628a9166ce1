//! The index of the kept logs, and the rules for which of them are deleted. It reads no clock and does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::format::{EndedRun, KeptLog};
use crate::base::clock::Timestamp;
use crate::model::RunId;
use crate::spec::Name;

/// A file takes whole blocks of this size, however little it holds.
pub const BLOCK_BYTES: u64 = 4 << 10;
/// A name whose logs take more than one part in this many of the room loses its own, before any other name does.
const FAIR_SHARE_DIVISOR: u64 = 4;

/// A run, and a container's position in it.
type Key = (RunId, usize);

#[derive(Default)]
pub struct Catalog {
    files: BTreeMap<Key, File>,
    all: Group,
    by_name: BTreeMap<Name, Group>,
    names_by_size: BTreeSet<(u64, Name)>,
}

pub struct File {
    pub log: Arc<KeptLog>,
    pub bytes: u64,
}

/// Some files by their age, and the space that they take.
#[derive(Default)]
struct Group {
    by_age: BTreeSet<(Timestamp, Key)>,
    bytes: u64,
}

impl Group {
    fn add(&mut self, File { log, bytes }: &File) {
        self.by_age.insert((log.kept_at, key_of(log)));
        self.bytes += bytes.next_multiple_of(BLOCK_BYTES);
    }

    fn remove(&mut self, File { log, bytes }: &File) {
        self.by_age.remove(&(log.kept_at, key_of(log)));
        self.bytes -= bytes.next_multiple_of(BLOCK_BYTES);
    }
}

fn key_of(log: &KeptLog) -> Key {
    (log.run.clone(), log.index)
}

impl Catalog {
    /// The space that all the files take on the disk.
    pub fn bytes(&self) -> u64 {
        self.all.bytes
    }

    /// Every log, with those of one run together and in the order of its containers.
    pub fn logs(&self) -> impl Iterator<Item = &Arc<KeptLog>> {
        self.files.values().map(|file| &file.log)
    }

    pub fn get(&self, run: &RunId, index: usize) -> Option<&File> {
        self.files.get(&(run.clone(), index))
    }

    /// The logs of the runs from `first` to `last`.
    pub fn of_runs(&self, first: &RunId, last: &RunId) -> impl Iterator<Item = &Arc<KeptLog>> {
        self.files.range((first.clone(), 0)..=(last.clone(), usize::MAX)).map(|(_, file)| &file.log)
    }

    /// The run of this name that was kept last, other than `except`.
    pub fn last_run(&self, name: &Name, except: &RunId) -> Option<EndedRun> {
        let (_, key) = self.by_name.get(name)?.by_age.iter().rfind(|(_, (run, _))| run != except)?;
        Some(EndedRun { run: key.0.clone(), at: self.files[key].log.ended_at() })
    }

    /// Adds a file, in place of any earlier one of the same container.
    pub fn insert(&mut self, log: KeptLog, bytes: u64) {
        let key = key_of(&log);
        self.remove(&key);
        let file = File { log: Arc::new(log), bytes };
        self.update_groups(&file, Group::add);
        self.files.insert(key, file);
    }

    /// Takes out the logs that are too old, and then others until the rest fit in `room`. Returns their files' names.
    pub fn evict(&mut self, now: Timestamp, max_age: Duration, room: u64) -> Vec<String> {
        let mut names = Vec::new();
        while let Some(run) = self.next_to_evict(now, max_age, room).cloned() {
            // The containers of a run go together, so that a run is either kept or not.
            for log in self.of_runs(&run, &run).cloned().collect::<Vec<_>>() {
                self.remove(&key_of(&log));
                names.push(log.file_name());
            }
        }
        names
    }

    fn next_to_evict(&self, now: Timestamp, max_age: Duration, room: u64) -> Option<&RunId> {
        let (kept_at, (oldest, _)) = self.all.by_age.first()?;
        if now.since(*kept_at) >= max_age {
            return Some(oldest);
        }
        if self.all.bytes <= room {
            return None;
        }
        let (bytes, largest) = self.names_by_size.last()?;
        if *bytes > room / FAIR_SHARE_DIVISOR {
            return self.by_name[largest].by_age.first().map(|(_, (run, _))| run);
        }
        Some(oldest)
    }

    fn remove(&mut self, key: &Key) {
        if let Some(file) = self.files.remove(key) {
            self.update_groups(&file, Group::remove);
        }
    }

    fn update_groups(&mut self, file: &File, change: fn(&mut Group, &File)) {
        change(&mut self.all, file);
        let name = &file.log.name;
        let group = self.by_name.entry(name.clone()).or_default();
        self.names_by_size.remove(&(group.bytes, name.clone()));
        change(group, file);
        if group.by_age.is_empty() {
            self.by_name.remove(name);
        } else {
            self.names_by_size.insert((group.bytes, name.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Now;
    use crate::model::Kind;

    const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

    /// Adds a log of the task whose id is `ms`, and which was kept at that time.
    fn add(catalog: &mut Catalog, name: &str, ms: u64, index: usize, blocks: u64) {
        let log = KeptLog {
            run: RunId { task: ms.to_string().as_str().into(), attempt: 1 },
            index,
            kind: Kind::Task,
            name: name.parse().unwrap(),
            stack: None,
            replica: 0,
            container: "main".parse().unwrap(),
            runtime_id: "id".into(),
            exited_at: None,
            kept_at: Now::at_ms(ms).wall,
            entries: 0,
            cut: None,
            error: None,
            previous: None,
        };
        catalog.insert(log, blocks * BLOCK_BYTES - 1);
    }

    fn evict(catalog: &mut Catalog, blocks: u64) -> Vec<String> {
        catalog.evict(Now::at_ms(0).wall, WEEK, blocks * BLOCK_BYTES)
    }

    #[test]
    fn a_run_expires_whole_and_not_before_its_time() {
        let mut catalog = Catalog::default();
        for (ms, index) in [(1, 0), (1, 1), (2, 0), (2, 0)] {
            add(&mut catalog, "web", ms, index, 1);
        }
        let mut expire = |ms| catalog.evict(Now::at_ms(ms).wall, Duration::from_secs(1), u64::MAX);
        assert!(expire(1_000).is_empty());
        assert_eq!(expire(1_001), ["1_1_0.log", "1_1_1.log"]);
        assert_eq!(expire(1_002), ["2_1_0.log"]);
        assert!(catalog.bytes() == 0 && catalog.by_name.is_empty() && catalog.names_by_size.is_empty());
    }

    #[test]
    fn the_oldest_goes_first_while_no_name_has_more_than_its_share() {
        let mut catalog = Catalog::default();
        for ms in 0..99 {
            add(&mut catalog, &format!("small-{ms}"), ms, 0, 1);
        }
        add(&mut catalog, "large", 99, 0, 3);
        assert_eq!(evict(&mut catalog, 100), ["0_1_0.log", "1_1_0.log"]);
    }

    #[test]
    fn a_chatty_name_pushes_out_no_more_than_its_share() {
        let mut catalog = Catalog::default();
        for ms in 0..100 {
            add(&mut catalog, &format!("quiet-{}", ms % 10), ms, 0, 1);
        }
        for ms in 100..50_000 {
            add(&mut catalog, "chatty", ms, 0, 5);
            evict(&mut catalog, 100);
        }
        let chatty = catalog.logs().filter(|log| log.name.as_str() == "chatty").count();
        assert_eq!((catalog.logs().count() - chatty, chatty), (75, 5));
        let last = catalog.last_run(&"chatty".parse().unwrap(), &RunId { task: "49999".into(), attempt: 1 });
        assert_eq!(last.unwrap().run.task.as_str(), "49998");
    }
}
