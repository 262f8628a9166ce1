//! A socket between the agent and Docker, on which any call can be cut, held or answered falsely.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::{env, thread};

use serde_json::Value;

/// The suffix in the name of the sample container, from which the agent reads Docker's defaults.
pub const SAMPLE: &str = "-sample";

type Server = dyn Fn(&UnixStream) -> io::Result<()> + Send + Sync;

#[derive(Clone)]
pub enum Reply {
    /// Closes the connection at once.
    Cut,
    /// Neither forwards the call nor answers it, until the rules change.
    Hold,
    /// Forwards the call, and never delivers the answer.
    Withhold,
    /// Answers with these bytes, and closes.
    Raw(String),
    /// Answers with these bytes, and then nothing more.
    Begin(String),
    /// Changes the body of Docker's answer.
    Rewrite(Arc<dyn Fn(String) -> String + Send + Sync>),
    /// Answers in Docker's place.
    Serve(Arc<Server>),
}

/// Says whether a call contains `words`. A call that names the sample container or the network daemon's matches only
/// words that name it too, or `""`.
fn fits(call: &str, words: &str) -> bool {
    let is_about_the_sample = [" ", "/", "?", "&"].iter().any(|end| call.contains(&format!("{SAMPLE}{end}")));
    let is_hidden = (is_about_the_sample && !words.contains(SAMPLE))
        || (call.contains("-longshore-network-") && !words.contains("longshore-network"));
    call.contains(words) && (!is_hidden || words.is_empty())
}

#[derive(Default)]
struct State {
    /// The latest rule whose words are in a request's first line decides.
    rules: Vec<(String, Reply)>,
    calls: Vec<String>,
    open: Vec<(String, std::sync::Weak<UnixStream>)>,
}

#[derive(Clone)]
pub struct Proxy(Arc<(Mutex<State>, Condvar)>);

impl Proxy {
    pub fn start(socket: &Path) -> Proxy {
        let (proxy, listener) = (Proxy(Arc::default()), UnixListener::bind(socket).unwrap());
        let server = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.handle(&Arc::new(client)));
            }
        });
        proxy
    }

    /// `""` stands for every call. A rule that cuts or holds also ends such calls that are under way.
    pub fn on(&self, words: &str, reply: Reply) {
        let mut state = self.0.0.lock().unwrap();
        for (_, client) in
            state.open.iter().filter(|(call, _)| fits(call, words) && matches!(reply, Reply::Cut | Reply::Hold))
        {
            let _ = client.upgrade().map(|client| client.shutdown(Shutdown::Both));
        }
        state.rules.push((words.to_owned(), reply));
        self.0.1.notify_all();
    }

    pub fn rewrite(&self, words: &str, change: impl Fn(String) -> String + Send + Sync + 'static) {
        self.on(words, Reply::Rewrite(Arc::new(change)));
    }

    /// Changes an answer that is JSON.
    pub fn edit(&self, words: &str, change: impl Fn(&mut Value) + Send + Sync + 'static) {
        self.rewrite(words, move |answer| {
            let mut answer = serde_json::from_str(&answer).unwrap();
            change(&mut answer);
            answer.to_string()
        });
    }

    pub fn serve(&self, words: &str, server: impl Fn(&UnixStream) -> io::Result<()> + Send + Sync + 'static) {
        self.on(words, Reply::Serve(Arc::new(server)));
    }

    pub fn pass_all_but_the_latest(&self) {
        let rules = &mut self.0.0.lock().unwrap().rules;
        rules.drain(..rules.len() - 1);
    }

    pub fn heal(&self) {
        self.0.0.lock().unwrap().rules.clear();
        self.0.1.notify_all();
    }

    /// Counts the calls so far that contain `words`.
    pub fn count(&self, words: &str) -> usize {
        self.0.0.lock().unwrap().calls.iter().filter(|call| fits(call, words)).count()
    }

    #[track_caller]
    pub fn await_call(&self, words: &str) {
        super::until(&format!("the agent calls {words}"), || self.count(words) > 0);
    }

    /// The agent makes one call on each connection.
    fn handle(&self, client: &Arc<UnixStream>) -> io::Result<()> {
        let (mut request, mut call) = (BufReader::new(&**client), String::new());
        request.read_line(&mut call)?;
        let reply = {
            let mut state = self.0.0.lock().unwrap();
            state.calls.push(call.clone());
            state.open.push((call.clone(), Arc::downgrade(client)));
            let rule = |state: &State| {
                state.rules.iter().rfind(|(words, _)| fits(&call, words)).map(|(_, reply)| reply.clone())
            };
            rule(&self.0.1.wait_while(state, |state| matches!(rule(state), Some(Reply::Hold))).unwrap())
        };
        match reply {
            Some(Reply::Cut) => Ok(()),
            Some(Reply::Raw(answer)) => (&**client).write_all(answer.as_bytes()),
            Some(Reply::Begin(answer)) => {
                (&**client).write_all(answer.as_bytes()).and(io::copy(&mut request, &mut io::sink()).map(drop))
            }
            Some(Reply::Serve(server)) => body(&mut request).and_then(|_| server(client)),
            Some(Reply::Rewrite(change)) => {
                let (mut docker, mut answer) = (upstream()?, String::new());
                let (call, sent) = (call.replace("HTTP/1.1", "HTTP/1.0"), body(&mut request)?);
                write!(docker, "{call}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{sent}", sent.len())?;
                docker.read_to_string(&mut answer)?;
                let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
                let (status, body) = (head.lines().next().unwrap_or_default(), change(body.to_owned()));
                write!(&**client, "{status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            }
            reply => {
                let docker = upstream()?;
                thread::scope(|scope| {
                    scope.spawn(|| {
                        if reply.is_none() {
                            let _ = io::copy(&mut &docker, &mut &**client);
                            let _ = client.shutdown(Shutdown::Both);
                        }
                    });
                    let _ = io::copy(&mut call.as_bytes().chain(request), &mut &docker);
                    docker.shutdown(Shutdown::Both)
                })
            }
        }
    }
}

/// Reads the rest of a request whose first line has been read.
fn body(request: &mut impl BufRead) -> io::Result<String> {
    let headers: Vec<_> = request.lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
    let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    io::read_to_string(request.take(length.unwrap_or(0)))
}

fn upstream() -> io::Result<UnixStream> {
    let address = env::var("DOCKER_HOST").unwrap_or_default();
    UnixStream::connect(address.strip_prefix("unix://").unwrap_or("/var/run/docker.sock"))
}
