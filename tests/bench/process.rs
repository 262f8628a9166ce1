//! The benchmark's own processes: running them, ending them, and what they use.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};

pub const MEBIBYTE: f64 = 1024.0 * 1024.0;

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn exit_code(command: &mut Command) -> Option<i32> {
    command.output().unwrap().status.code()
}

/// A process that is killed when this is dropped. Its children are not.
pub struct Background(Child);

impl Background {
    pub fn start(command: &mut Command) -> Background {
        Background(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

pub fn kill(id: u32) {
    let _ = rustix::process::kill_process(pid(id), Signal::KILL);
}

/// The helpers of a killed agent then stay ours to find and to end.
pub fn adopt_orphans() {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
}

/// Waits for an orphan as an init system would.
pub fn reap_when_done(id: u32) {
    thread::spawn(move || rustix::process::waitpid(Some(pid(id)), WaitOptions::empty()));
}

/// What is in one of the process's folders under `/proc`, by number.
pub fn entries(id: u32, folder: &str) -> Vec<u32> {
    numbered(&format!("/proc/{id}/{folder}"))
}

fn numbered(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// A number from one of the process's `Name: number` files, and 0 once it has gone.
fn field(id: u32, file: &str, name: &str) -> u32 {
    let text = fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    value.map_or(0, |value| value.parse::<u64>().unwrap() as u32)
}

pub fn descendants(root: u32) -> Vec<u32> {
    let parents: Vec<_> = numbered("/proc").into_iter().map(|id| (id, field(id, "status", "PPid"))).collect();
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(parents.iter().filter(|(_, of)| *of == parent).map(|(id, _)| id));
        next += 1;
    }
    found.split_off(1)
}

/// The proportional set size, which counts a shared page once among those who share it.
pub fn memory(id: u32) -> f64 {
    f64::from(field(id, "smaps_rollup", "Pss")) * 1024.0
}

/// The same for several processes together, in MiB.
pub fn mebibytes(ids: &[u32]) -> f64 {
    ids.iter().fold(0.0, |sum, id| sum + memory(*id)) / MEBIBYTE
}

/// Heap and stacks, without the code.
pub fn heap(id: u32) -> f64 {
    f64::from(field(id, "status", "RssAnon")) * 1024.0
}

/// Bytes that it has sent to a disk. The count wraps.
pub fn written(id: u32) -> u32 {
    field(id, "io", "write_bytes")
}

/// CPU time by the scheduler's own count. The totals of a process come in steps of 10 ms, which is too coarse here.
pub struct CpuMeter(Arc<Threads>);

struct Threads {
    processes: Vec<u32>,
    nanoseconds: Mutex<BTreeMap<u32, u64>>,
}

impl CpuMeter {
    pub fn of(processes: Vec<u32>) -> CpuMeter {
        let threads = Arc::new(Threads { processes, nanoseconds: Mutex::default() });
        let watched = Arc::downgrade(&threads);
        // A thread's count goes with it. One of a pool has been idle for longer than this by then.
        thread::spawn(move || {
            while watched.upgrade().map(|threads| threads.read()).is_some() {
                thread::sleep(Duration::from_secs(3));
            }
        });
        CpuMeter(threads)
    }

    pub fn seconds(&self) -> f64 {
        self.0.read()
    }
}

impl Threads {
    fn read(&self) -> f64 {
        let mut nanoseconds = self.nanoseconds.lock().unwrap();
        for &process in &self.processes {
            nanoseconds.extend(entries(process, "task").into_iter().filter_map(|thread| {
                let counts = fs::read_to_string(format!("/proc/{process}/task/{thread}/schedstat")).ok()?;
                Some((thread, counts.split(' ').next()?.parse().ok()?))
            }));
        }
        Duration::from_nanos(nanoseconds.values().sum()).as_secs_f64()
    }
}
