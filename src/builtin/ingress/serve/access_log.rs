//! Formats the access log, which has one line for each request:
//!
//! ```text
//! 2030-01-31T12:00:00Z 203.0.113.7 "GET shop.example.com/cart HTTP/1.1" 200 512 0.004 web 3f2a9c1b7d4e
//! ```
//!
//! After the status come the bytes of the answer's body, the seconds until its end, the service and the task. The query
//! is left out, because it often carries a token.

use std::time::{Duration, SystemTime};

use hyper::{StatusCode, Version};

use crate::builtin::ingress::shared::Log;

const BATCH_BYTES: usize = 32 * 1024;

/// A longer field is cut.
const FIELD_BYTES_MAX: usize = 1024;

pub struct Line<'a> {
    pub client: &'a [u8],
    pub method: &'a str,
    pub host: &'a [u8],
    pub path: &'a str,
    pub version: Version,
    pub status: StatusCode,
    pub bytes: u64,
    pub duration: Duration,
    pub service: Option<&'a str>,
    pub task: Option<&'a str>,
}

#[derive(Default)]
pub struct AccessLog {
    batch: Vec<u8>,
    lines: usize,
    /// The second that was last formatted, and its text.
    time: (u64, String),
}

impl AccessLog {
    pub fn add(&mut self, line: &Line<'_>) {
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        if second != self.time.0 {
            self.time = (second, format!("{} ", humantime::format_rfc3339_seconds(now)));
        }
        let out = &mut self.batch;
        out.extend_from_slice(self.time.1.as_bytes());
        out.extend_from_slice(line.client);
        out.extend_from_slice(b" \"");
        push_escaped(out, line.method.as_bytes());
        out.push(b' ');
        push_escaped(out, line.host);
        push_escaped(out, line.path.as_bytes());
        out.extend_from_slice(match line.version {
            Version::HTTP_10 => b" HTTP/1.0\" ",
            Version::HTTP_2 => b" HTTP/2.0\" ",
            _ => b" HTTP/1.1\" ",
        });
        out.extend_from_slice(line.status.as_str().as_bytes());
        out.push(b' ');
        push_number(out, line.bytes, 1);
        out.push(b' ');
        push_number(out, line.duration.as_secs(), 1);
        out.push(b'.');
        push_number(out, line.duration.subsec_millis().into(), 3);
        for name in [line.service, line.task] {
            out.push(b' ');
            out.extend_from_slice(name.unwrap_or("-").as_bytes());
        }
        out.push(b'\n');
        self.lines += 1;
    }

    pub fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_BYTES
    }

    pub fn send_to(&mut self, log: &Log) {
        if self.lines > 0 {
            log.requests(std::mem::take(&mut self.batch), std::mem::take(&mut self.lines));
        }
    }
}

/// Appends a client's text so that it can neither end its field nor command a terminal.
fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
    let text = &text[..text.len().min(FIELD_BYTES_MAX)];
    if text.iter().all(is_plain) {
        return out.extend_from_slice(text);
    }
    for byte in text {
        if is_plain(byte) {
            out.push(*byte);
        } else {
            out.extend_from_slice(format!("\\x{byte:02x}").as_bytes());
        }
    }
}

/// Appends a number with at least `width` digits, at a fraction of the cost of `write!`.
fn push_number(out: &mut Vec<u8>, mut number: u64, width: usize) {
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    while number > 0 {
        start -= 1;
        digits[start] += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&digits[start.min(digits.len() - width)..]);
}
