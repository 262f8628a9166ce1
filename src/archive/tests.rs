//! Copies of logs that are odd, large, slow or broken, and the limits on what is kept.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::copy::copy;
use super::storage::WriteError;
use super::{Archive, CutCause, KeptLog};
use crate::base::clock::{Now, SystemClock};
use crate::model::{Kind, Output, RunId, Stream};
use crate::ports::log_files::DiskSpace;
use crate::ports::runtime::RuntimeError;
use crate::sim::log_files::SimLogFiles;
use crate::spec::{Config, Size};

const MIB: u64 = 1 << 20;

type Entries = BoxStream<'static, Result<Output, RuntimeError>>;

fn open(files: &SimLogFiles) -> Arc<Archive> {
    let config = Config { log_max_size: Some(Size(10 << 20)), ..Config::default() };
    Archive::new(Arc::new(files.clone()), Arc::new(SystemClock), &config)
}

async fn keep(
    archive: &Archive,
    task: usize,
    read: impl Fn(Option<u32>) -> Entries + Sync,
) -> Result<Option<RuntimeError>, WriteError> {
    let log = KeptLog {
        run: RunId { task: task.to_string().as_str().into(), attempt: 1 },
        index: 0,
        kind: Kind::Task,
        name: "job".parse().unwrap(),
        stack: None,
        replica: 0,
        container: "main".parse().unwrap(),
        runtime_id: "id".into(),
        exited_at: None,
        kept_at: archive.now(),
        entries: 0,
        cut: None,
        error: None,
        previous: None,
    };
    copy(archive, &read, log, Instant::now() + Duration::from_secs(60)).await
}

/// A log whose lines are the numbers below `count`, each 100 bytes wide.
fn numbers(count: u32, tail: Option<u32>) -> Entries {
    let line = |number| Output { stream: Stream::Stdout, text: format!("{number:99}\n").as_str().into(), at: None };
    stream::iter(count.saturating_sub(tail.unwrap_or(count))..count).map(line).map(Ok).boxed()
}

/// Checks that the archive's one log holds the end of [`numbers`], and returns its description.
async fn end_of_numbers(archive: &Archive, count: u32) -> Arc<KeptLog> {
    let log = archive.logs().await.pop().unwrap();
    let expected: Vec<_> = numbers(count, Some(log.entries)).try_collect().await.unwrap();
    assert!(archive.read(&log).try_collect::<Vec<_>>().await.unwrap() == expected);
    log
}

fn bytes(files: &SimLogFiles) -> u64 {
    files.folder().files.values().map(|content| content.len() as u64).sum()
}

#[tokio::test(start_paused = true)]
async fn bytes_streams_and_times_are_the_same_for_the_next_agent() {
    let texts: [&[u8]; 5] = [b"\xff\0\x80 F \r\n", b"\n", b"{\"run\": ", b" ", b"no newline"];
    let entry = |(number, text): (usize, &[u8])| Output {
        stream: [Stream::Stdout, Stream::Stderr][number % 2],
        text: text.to_vec().into(),
        at: Some(Now::at_ms(number as u64).wall),
    };
    let entries: Vec<_> = texts.into_iter().enumerate().map(entry).collect();
    let files = SimLogFiles::default();
    keep(&open(&files), 1, |_| stream::iter(entries.clone()).map(Ok).boxed()).await.unwrap();

    let next = open(&files);
    let log = next.logs().await.pop().unwrap();
    assert_eq!(next.read(&log).try_collect::<Vec<_>>().await.unwrap(), entries);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_too_large_keeps_its_end() {
    let files = SimLogFiles::default();
    let archive = open(&files);
    keep(&archive, 1, |tail| numbers(u32::MAX, tail)).await.unwrap();
    assert_eq!(end_of_numbers(&archive, u32::MAX).await.cut.unwrap().cause, CutCause::TooLarge);
    assert!((MIB * 3 / 4..=MIB).contains(&bytes(&files)));
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_too_slow_keeps_its_end() {
    let archive = open(&SimLogFiles::default());
    let slowly = |entry| async move {
        sleep(Duration::from_millis(10)).await;
        entry
    };
    let began = Instant::now();
    keep(&archive, 1, |tail| numbers(u32::MAX, tail).then(slowly).boxed()).await.unwrap();
    assert!(began.elapsed() < Duration::from_secs(60));
    assert_eq!(end_of_numbers(&archive, u32::MAX).await.cut.unwrap().cause, CutCause::TooSlow);
}

#[tokio::test(start_paused = true)]
async fn a_broken_copy_says_so_and_is_replaced_only_by_a_better_one() {
    let archive = open(&SimLogFiles::default());
    for count in [5, 1] {
        let error = keep(&archive, 1, |_| numbers(count, None).chain(stream::pending()).boxed()).await.unwrap();
        assert!(matches!(error, Some(RuntimeError::Unavailable(_))));
    }
    let mut read: Vec<_> = archive.read(&archive.logs().await[0]).collect().await;
    assert!(read.pop().unwrap().unwrap_err().to_string().starts_with("the rest could not be kept"));
    assert_eq!(read.len(), 5);

    keep(&archive, 1, |tail| numbers(9, tail)).await.unwrap();
    assert_eq!((archive.logs().await.len(), end_of_numbers(&archive, 9).await.entries), (1, 9));
}

#[tokio::test(start_paused = true)]
async fn the_logs_stay_within_their_size_and_give_way_on_a_low_disk() {
    let files = SimLogFiles::default();
    let archive = open(&files);
    tokio::spawn(archive.clone().sweep_forever());
    for task in 0..25 {
        keep(&archive, task, |tail| numbers(5_000, tail)).await.unwrap();
        assert!(bytes(&files) <= 10 * MIB);
    }
    assert!(bytes(&files) > 9 * MIB);

    // A tenth of this disk is left free.
    for (free, room) in [(103 * MIB, 2 * MIB..3 * MIB), (99 * MIB, 0..1)] {
        files.folder().disk = Some(DiskSpace { total: 1_000 * MIB, free });
        sleep(Duration::from_secs(6)).await;
        assert!(room.contains(&bytes(&files)), "{}", bytes(&files));
    }
    assert!(matches!(keep(&archive, 99, |tail| numbers(1, tail)).await, Err(WriteError::DiskIsLow)));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_log_is_deleted_and_a_foreign_file_is_not() {
    let files = SimLogFiles::default();
    keep(&open(&files), 1, |tail| numbers(3, tail)).await.unwrap();
    files.folder().files.get_mut("1_1_0.log").unwrap().truncate(150);
    files.folder().files.insert("notes.log".to_owned(), Vec::new());
    assert!(open(&files).logs().await.is_empty());
    assert_eq!(Vec::from_iter(files.folder().files.keys()), ["notes.log"]);
}
