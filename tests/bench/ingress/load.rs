//! The clients. They speak HTTP/1.1 on connections that they keep, and fail at any answer but the back end's.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use futures::FutureExt;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::Scheme;
use super::backend::BODY;
use super::cores::Cores;
use crate::stage::until;

pub const HOST: &str = "bench.test";

/// The connections that carry a load, and that open the idle ones at the same time.
const CONNECTIONS: usize = 64;

/// A load that has not ended after this long has hung.
const PATIENCE: Duration = Duration::from_secs(600);

const REQUEST: &str = "GET /products/42?view=full HTTP/1.1\r\nHost: bench.test\r\nUser-Agent: longshore-bench\r\n\
                       Accept: */*\r\nAccept-Encoding: gzip\r\nCookie: session=0123456789abcdef01234567\r\n\r\n";

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

struct Connection {
    stream: Box<dyn Stream>,
    answer: Vec<u8>,
}

impl Connection {
    async fn open(address: SocketAddr, tls: Option<TlsConnector>) -> io::Result<Connection> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        // A reset leaves no TIME_WAIT behind, in which the idle connections would use up the ports.
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        let stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(tls.connect(HOST.try_into().unwrap(), socket).await?),
            None => Box::new(socket),
        };
        let mut connection = Connection { stream, answer: Vec::with_capacity(2048) };
        connection.ask().await?;
        Ok(connection)
    }

    async fn ask(&mut self) -> io::Result<()> {
        self.stream.write_all(REQUEST.as_bytes()).await?;
        self.stream.flush().await?;
        self.answer.clear();
        while !self.answer.ends_with(BODY.as_bytes()) {
            let length = self.stream.read_buf(&mut self.answer).await?;
            if length == 0 || self.answer.len() >= 12 && !self.answer.starts_with(b"HTTP/1.1 200") {
                return Err(io::Error::other(format!("the answer is {:?}", String::from_utf8_lossy(&self.answer))));
            }
        }
        Ok(())
    }
}

pub struct Requests {
    pub count: f64,
    pub seconds: f64,
}

impl Requests {
    pub fn per_second(&self) -> f64 {
        self.count / self.seconds
    }
}

pub struct Load<'a> {
    cores: &'a Cores,
    runtime: Runtime,
    tls: TlsConnector,
}

impl Load<'_> {
    pub fn new<'a>(cores: &'a Cores, certificate: CertificateDer<'static>) -> Load<'a> {
        // With one cipher and one key exchange on offer, every proxy does the same work.
        #[allow(deprecated, reason = "this is the provider that Longshore is built with")]
        let provider = CryptoProvider {
            cipher_suites: vec![rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![rustls::crypto::ring::kx_group::X25519],
            ..rustls::crypto::ring::default_provider()
        };
        let mut roots = RootCertStore::empty();
        roots.add(certificate).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider));
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.resumption = Resumption::disabled();
        Load { cores, runtime: cores.runtime(), tls: Arc::new(config).into() }
    }

    fn tls(&self, scheme: Scheme) -> Option<TlsConnector> {
        (scheme == Scheme::Tls).then(|| self.tls.clone())
    }

    /// Runs a client for each connection.
    fn spawn<T: Send + 'static, F>(&self, clients: impl Iterator<Item = F>) -> JoinSet<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let _runtime = self.runtime.enter();
        clients.collect()
    }

    fn finish<T: 'static>(&self, clients: JoinSet<T>) -> Vec<T> {
        self.runtime.block_on(async { timeout(PATIENCE, clients.join_all()).await }).expect("the load has hung")
    }

    /// Opens connections, each of which has had one answer.
    fn open(&self, address: SocketAddr, scheme: Scheme, count: usize) -> Vec<Connection> {
        let openers = (0..CONNECTIONS).map(|first| {
            let tls = self.tls(scheme);
            async move {
                let mut connections = Vec::new();
                for _ in (first..count).step_by(CONNECTIONS) {
                    connections.push(Connection::open(address, tls.clone()).await.unwrap());
                }
                connections
            }
        });
        self.finish(self.spawn(openers)).into_iter().flatten().collect()
    }

    pub fn wait_for(&self, address: SocketAddr, scheme: Scheme) {
        until("the proxy to answer", || self.runtime.block_on(Connection::open(address, self.tls(scheme))).ok());
    }

    /// Sends each connection's next request as soon as the last is answered.
    pub fn flat_out(&self, address: SocketAddr, scheme: Scheme, duration: Duration) -> Requests {
        let connections = self.open(address, scheme, CONNECTIONS);
        let began = Instant::now();
        let clients = connections.into_iter().map(|mut connection| async move {
            let mut count = 0.0;
            while began.elapsed() < duration {
                connection.ask().await.unwrap();
                count += 1.0;
            }
            count
        });
        Requests { count: self.finish(self.spawn(clients)).into_iter().sum(), seconds: began.elapsed().as_secs_f64() }
    }

    /// Returns the 99th percentile of the latency at a fixed rate, in seconds. Each request is timed from when it was
    /// due, so a stall counts for every request that it delays.
    pub fn p99(&self, address: SocketAddr, scheme: Scheme, rate: u32, duration: Duration) -> f64 {
        let (schedule, due_times) = mpsc::unbounded_channel::<Instant>();
        let due_times = Arc::new(Mutex::new(due_times));
        let clients = self.spawn(self.open(address, scheme, CONNECTIONS).into_iter().map(|mut connection| {
            let due_times = due_times.clone();
            async move {
                let mut latencies = Vec::new();
                loop {
                    let Some(due) = due_times.lock().await.recv().await else { return latencies };
                    connection.ask().await.unwrap();
                    latencies.push(due.elapsed());
                }
            }
        }));
        // tokio's timers count whole milliseconds, which is too coarse here.
        self.cores.run(move || {
            let began = Instant::now();
            for offset in
                (0..).map(|number| Duration::from_secs(number) / rate).take_while(|offset| *offset <= duration)
            {
                thread::sleep(offset.saturating_sub(began.elapsed()));
                schedule.send(began + offset).unwrap();
            }
        });
        let mut latencies = self.finish(clients).concat();
        latencies.sort();
        latencies[latencies.len() * 99 / 100].as_secs_f64()
    }

    /// Takes a measurement while this many connections are idle, and checks that the proxy has kept them all.
    pub fn while_idle<T>(&self, address: SocketAddr, scheme: Scheme, count: usize, measure: impl FnOnce() -> T) -> T {
        let mut connections = self.open(address, scheme, count);
        let measured = measure();
        connections.retain_mut(|connection| connection.stream.read_u8().now_or_never().is_none());
        assert_eq!(connections.len(), count, "the proxy has closed idle connections");
        measured
    }
}
