//! Steady POSTs to a port on loopback, from keep-alive clients and on new connections. No client retries.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::{Host, WAIT_TIMEOUT, until};

/// Every other client keeps its connection.
const CLIENTS: usize = 4;
/// This is far more than a test needs. It makes sure that each client ends even if its test hangs.
const REQUESTS_MAX: usize = 20_000;

/// The body of each answer with the status 200, or what went wrong.
type Outcomes = Vec<Result<String, String>>;

pub struct Load {
    outcomes: Arc<Mutex<Outcomes>>,
    is_done: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(port: u16) -> Load {
        let mut load = Load { outcomes: Arc::default(), is_done: Arc::default(), clients: Vec::new() };
        for client in 0..CLIENTS {
            let (outcomes, is_done) = (load.outcomes.clone(), load.is_done.clone());
            load.clients.push(std::thread::spawn(move || {
                let mut connection = None;
                for number in (0..REQUESTS_MAX).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    let outcome = post(&mut connection, port, &format!("/{client}/{number}"));
                    outcomes.lock().unwrap().push(outcome.map_err(|error| format!("{client}/{number}: {error}")));
                    connection = connection.filter(|_| client % 2 == 0);
                }
            }));
        }
        load.go_on();
        load
    }

    /// Waits until some more requests have ended.
    pub fn go_on(&self) {
        let count = || self.outcomes.lock().unwrap().len();
        let wanted = count() + 5 * CLIENTS;
        until("requests are answered", || count() >= wanted);
    }

    pub fn finish(self) -> Outcomes {
        self.go_on();
        let outcomes = self.outcomes.clone();
        drop(self);
        std::mem::take(&mut outcomes.lock().unwrap())
    }

    /// Checks that a host's sudden loss has failed at most the one request that each client had open.
    #[track_caller]
    pub fn finish_after_a_loss(self) {
        let outcomes = self.finish();
        let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
        assert!(failures.len() <= CLIENTS, "{failures:?}");
        eprintln!("{} of {} requests failed", failures.len(), outcomes.len());
    }

    /// Checks that each request was answered, and has reached the application once. Gives the versions that answered.
    #[track_caller]
    pub fn finish_without_loss(self, host: &Host) -> BTreeSet<String> {
        let outcomes = self.finish();
        let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
        assert!(
            failures.is_empty(),
            "{} of {} requests failed: {:?}",
            failures.len(),
            outcomes.len(),
            &failures[..failures.len().min(9)]
        );
        let posts = host.read("shared/posts");
        let distinct: BTreeSet<_> = posts.lines().collect();
        assert_eq!((posts.lines().count(), distinct.len()), (outcomes.len(), outcomes.len()));
        eprintln!("none of {} requests failed", outcomes.len());
        outcomes.into_iter().flatten().collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| drop(client.join()));
    }
}

/// Sends one POST, and leaves the connection in `kept` unless the server has said that it closes it.
pub fn post(kept: &mut Option<BufReader<TcpStream>>, port: u16, path: &str) -> io::Result<String> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => BufReader::new(TcpStream::connect(("127.0.0.1", port))?),
    };
    connection.get_ref().set_read_timeout(Some(WAIT_TIMEOUT))?;
    let request = format!("POST {path} HTTP/1.1\r\nhost: shop.test\r\ncontent-length: 2\r\n\r\n{{}}");
    connection.get_mut().write_all(request.as_bytes())?;

    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if connection.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or_default();
    let mut body = String::new();
    connection.by_ref().take(length).read_to_string(&mut body)?;
    *kept = (!head.contains("connection: close")).then_some(connection);
    match head.lines().next().unwrap_or_default() {
        "http/1.1 200 ok" => Ok(body),
        status => Err(io::Error::other(format!("{status}: {body}"))),
    }
}
