//! One test's agent, network daemon and proxies.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use ipnet::Ipv4Net;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::{App, PATIENCE, eventually, patiently};
use crate::builtin::agent_link::AgentLink;
use crate::builtin::ingress::control;
use crate::builtin::ingress::shared::{Limits, Shared};
use crate::builtin::sockets::lend;
use crate::model::RunId;
use crate::model::ingress::{AddressIndex, Backend, DaemonMessage, Folder, Report, RouteEntry, Table, Traffic};
use crate::spec::AppProtocol;

/// This starts anywhere, so that two runs of the tests on one machine keep apart.
static NEXT_SUBNET: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(256..60_000)));

pub fn run_id(name: &str) -> RunId {
    RunId { task: name.into(), attempt: 1 }
}

#[derive(Default)]
pub struct Heard {
    pub reports: BTreeMap<RunId, Report>,
    pub traffic: Vec<Traffic>,
}

#[derive(Clone, Default)]
pub struct Output(pub Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Write::write(&mut *self.0.lock().unwrap(), bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Host {
    pub folder: Folder,
    /// The next table. It starts with the service `web`, which has no target.
    pub table: Table,
    /// The limits of the proxies that start from now on.
    pub limits: Limits,
    pub heard: Arc<Mutex<Heard>>,
    pub output: Output,
    subnet: Ipv4Net,
    tables: watch::Sender<Table>,
    lender: Option<JoinHandle<io::Result<()>>>,
    /// The proxies that have not been told to stop.
    proxies: BTreeMap<RunId, Proxy>,
    _dir: TempDir,
}

struct Proxy {
    stop: oneshot::Sender<()>,
    task: JoinHandle<io::Result<()>>,
}

impl Host {
    /// Starts the network daemon, but no proxy yet.
    pub fn new() -> Host {
        let dir = TempDir::new().unwrap();
        let folder = Folder(dir.path().to_owned());
        let network = Ipv4Addr::from_bits(127 << 24 | NEXT_SUBNET.fetch_add(1, Ordering::Relaxed) << 8);
        let limits = Limits {
            threads: 2,
            head_time: PATIENCE * 2,
            stop_grace: PATIENCE * 2,
            interval: Duration::from_millis(50),
            ..Limits::for_host(1024)
        };
        let mut host = Host {
            table: Table::default(),
            limits,
            heard: Arc::default(),
            output: Output::default(),
            subnet: Ipv4Net::new(network, 24).unwrap(),
            tables: watch::Sender::default(),
            lender: None,
            proxies: BTreeMap::new(),
            folder,
            _dir: dir,
        };
        let listener = UnixListener::bind(host.folder.agent_socket()).unwrap();
        let (tables, heard) = (host.tables.subscribe(), host.heard.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(talk(stream, tables.clone(), heard.clone()));
            }
        });
        host.add_service("web");
        host.start_lender();
        host
    }

    /// Returns a host whose service `web` has one task, `a`. Its proxy is `first`.
    pub async fn serving() -> (Host, App) {
        Host::serving_with(|_| {}).await
    }

    pub async fn serving_with(prepare: impl FnOnce(&mut Host)) -> (Host, App) {
        let mut host = Host::new();
        prepare(&mut host);
        let app = host.add_task("a").await;
        host.start_proxy("first").await;
        (host, app)
    }

    pub fn add_service(&mut self, name: &str) -> &mut Backend {
        self.table.backends.push(Backend {
            service: name.parse().unwrap(),
            port_name: "http".parse().unwrap(),
            address: AddressIndex(self.table.backends.len() as u16),
            port: 18_080,
            listen: None,
            protocol: AppProtocol::Http,
            hold: PATIENCE * 2,
            idle_timeout: None,
            request_timeout: None,
            targets: Vec::new(),
        });
        self.table.backends.last_mut().unwrap()
    }

    pub fn web(&mut self) -> &mut Backend {
        &mut self.table.backends[0]
    }

    /// Starts an application, and makes it a confirmed target of `web` in the next table.
    pub async fn add_task(&mut self, name: &'static str) -> App {
        let app = App::start(name, self.address(0), self.web().protocol).await;
        self.web().targets.push(app.target());
        app
    }

    pub fn add_route(&mut self, host: &str, path: &str, service: &str, has_tls: bool) {
        let (service, port_name) = (service.parse().unwrap(), "http".parse().unwrap());
        self.table.routes.push(RouteEntry { host: host.into(), path: path.into(), service, port_name, has_tls });
        self.table.http = Some(self.http());
        self.table.https = self.table.https.or(has_tls.then(|| self.https()));
    }

    /// The service address of `web`.
    pub fn service(&self) -> SocketAddr {
        (AddressIndex(0).in_subnet(self.subnet).unwrap(), 18_080).into()
    }

    /// An address that stands for one of the host's own.
    pub fn address(&self, port: u16) -> SocketAddr {
        (self.subnet.hosts().next().unwrap(), port).into()
    }

    pub fn http(&self) -> SocketAddr {
        self.address(18_081)
    }

    pub fn https(&self) -> SocketAddr {
        self.address(18_443)
    }

    pub fn start_lender(&mut self) {
        let link = AgentLink::start(self.folder.clone(), run_id("network"));
        self.lender = Some(tokio::spawn(lend(self.folder.clone(), self.subnet, link.tables)));
    }

    pub async fn kill_lender(&mut self) {
        let lender = self.lender.take().unwrap();
        lender.abort();
        lender.await.unwrap_err();
    }

    /// Starts a proxy, and waits until it listens on every address.
    pub async fn start_proxy(&mut self, name: &str) {
        self.launch_proxy(name).await;
        self.report_of(name, |report| report.listen_errors.is_empty()).await;
    }

    pub async fn launch_proxy(&mut self, name: &str) {
        let shared = Shared::new(self.folder.clone(), self.limits.clone(), self.output.clone()).unwrap();
        let (stop, stopped) = oneshot::channel();
        let link = AgentLink::start(self.folder.clone(), run_id(name));
        let task = tokio::spawn(control::run(shared, link, async { stopped.await.unwrap_or_default() }));
        self.proxies.insert(run_id(name), Proxy { stop, task });
        self.publish().await;
    }

    /// Takes a proxy out of the table and signals it. The future completes when the proxy has ended.
    pub async fn stop_proxy(&mut self, name: &str) -> impl Future<Output = ()> + use<> {
        let Proxy { stop, task } = self.proxies.remove(&run_id(name)).unwrap();
        self.publish().await;
        self.report_of(name, |_| true).await;
        stop.send(()).unwrap();
        async { patiently(task).await.unwrap().unwrap() }
    }

    /// Sends the next table, and waits until every proxy that has not been told to stop has reported on it.
    pub async fn publish(&mut self) {
        self.table.number += 1;
        self.table.proxies = self.proxies.keys().cloned().collect();
        self.tables.send_replace(self.table.clone());
        for run in self.proxies.keys() {
            self.report_of(run.task.as_str(), |_| true).await;
        }
    }

    /// Waits for a report on the latest table from the proxy `first`.
    pub async fn report(&self, is_awaited: impl Fn(&Report) -> bool) -> Report {
        self.report_of("first", is_awaited).await
    }

    pub async fn report_of(&self, proxy: &str, is_awaited: impl Fn(&Report) -> bool) -> Report {
        eventually("the proxy reports", async || {
            let report = self.heard.lock().unwrap().reports.get(&run_id(proxy)).cloned();
            report.filter(|report| report.table == self.table.number && is_awaited(report))
        })
        .await
    }
}

async fn talk(stream: UnixStream, mut tables: watch::Receiver<Table>, heard: Arc<Mutex<Heard>>) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    tables.mark_changed();
    loop {
        tokio::select! {
            Ok(()) = tables.changed() => {
                let json = serde_json::to_string(&*tables.borrow_and_update())?;
                writer.write_all(format!("{json}\n").as_bytes()).await?;
            }
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                let mut heard = heard.lock().unwrap();
                match serde_json::from_str(&line)? {
                    DaemonMessage::Report(report) => drop(heard.reports.insert(report.run.clone(), report)),
                    DaemonMessage::Traffic(traffic) => heard.traffic.push(traffic),
                }
            }
        }
    }
}
