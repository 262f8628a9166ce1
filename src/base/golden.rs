//! Test helpers for the golden files in `tests/golden`, which pin what other programs and later releases read.
//!
//! A file named `*.jsonl` has one JSON value on each line. Add a line for a new field, and change no existing line.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads the file `tests/golden/{name}`.
pub fn read(name: &str) -> String {
    let path = format!("{}/tests/golden/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Checks that each line of `tests/golden/{name}.jsonl` parses as a `T`, and is written back byte for byte.
#[track_caller]
pub fn assert_round_trips<T: Serialize + DeserializeOwned>(name: &str) {
    let lines = read(&format!("{name}.jsonl"));
    assert!(!lines.is_empty(), "{name} is empty");
    for (index, line) in lines.lines().enumerate() {
        let place = format!("{name}.jsonl, line {}", index + 1);
        let value: T = serde_json::from_str(line).unwrap_or_else(|error| panic!("{place}: {error}"));
        assert_eq!(serde_json::to_string(&value).unwrap(), line, "{place}");
    }
}
