//! A system daemon's connection to the agent. It brings tables, takes reports, and outlasts the agent's restarts.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{mpsc, watch};

use crate::model::RunId;
use crate::model::ingress::{DaemonMessage, Folder, RUN_VARIABLE, Report, Table, Traffic};

const RECONNECT_DELAY: Duration = Duration::from_millis(100);

/// A table, with the connection that brought it. Numbers start again with each agent, so a report is passed on only if
/// its table came through the present connection.
#[derive(Clone, Debug, Default)]
pub struct Received {
    pub table: Arc<Table>,
    connection: u64,
}

#[derive(Clone)]
pub struct AgentLink {
    pub run: RunId,
    /// The latest table. Until the agent has sent one, it is the one in the ingress folder, or else an empty one.
    pub tables: watch::Receiver<Received>,
    reports: watch::Sender<Option<(u64, Report)>>,
    traffic: mpsc::Sender<Traffic>,
}

impl AgentLink {
    /// Returns the id that the agent has given this container's run.
    pub fn own_run() -> io::Result<RunId> {
        let run = std::env::var(RUN_VARIABLE).ok().and_then(|text| RunId::from_flat(&text));
        run.ok_or_else(|| io::Error::other(format!("{RUN_VARIABLE} is not set; only the agent starts this program")))
    }

    /// Starts a task that stays connected to the agent for as long as the process lives.
    pub fn start(folder: Folder, run: RunId) -> AgentLink {
        let stored = fs::read(folder.table()).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let table = Arc::new(Table { number: 0, ..stored.unwrap_or_default() });
        let (to_daemon, tables) = watch::channel(Received { table, connection: 0 });
        let (reports, pending_reports) = watch::channel(None);
        let (traffic, pending_traffic) = mpsc::channel(1);
        let connection = Connection { number: 0, to_daemon, reports: pending_reports, traffic: pending_traffic };
        tokio::spawn(connection.run(folder));
        AgentLink { run, tables, reports, traffic }
    }

    /// Reports on the table that is in force, unless the report is the same as the last one.
    pub fn report(&self, in_force: &Received, fill: impl FnOnce(&mut Report)) {
        let mut report = Report::new(self.run.clone(), in_force.table.number);
        fill(&mut report);
        let next = Some((in_force.connection, report));
        self.reports.send_if_modified(|last| std::mem::replace(last, next) != *last);
    }

    /// Waits until the agent can take more figures. While it is dead, the caller goes on counting.
    pub async fn reserve_traffic(&self) -> Option<mpsc::Permit<'_, Traffic>> {
        self.traffic.reserve().await.ok()
    }
}

struct Connection {
    number: u64,
    to_daemon: watch::Sender<Received>,
    reports: watch::Receiver<Option<(u64, Report)>>,
    traffic: mpsc::Receiver<Traffic>,
}

impl Connection {
    async fn run(mut self, folder: Folder) {
        loop {
            if let Ok(stream) = UnixStream::connect(folder.agent_socket()).await {
                self.number += 1;
                if let Err(error) = self.exchange(stream).await {
                    eprintln!("the connection to the agent has ended: {error}");
                }
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn exchange(&mut self, stream: UnixStream) -> io::Result<()> {
        let (reader, mut writer) = stream.into_split();
        let mut lines = BufReader::new(reader).lines();
        loop {
            tokio::select! {
                line = lines.next_line() => {
                    let Some(line) = line? else { return Ok(()) };
                    self.to_daemon.send_replace(Received { table: serde_json::from_str(&line)?, connection: self.number });
                }
                Ok(()) = self.reports.changed() => {
                    let latest = self.reports.borrow_and_update().clone();
                    if let Some((_, report)) = latest.filter(|(connection, _)| *connection == self.number) {
                        send(&mut writer, DaemonMessage::Report(report)).await?;
                    }
                }
                Some(traffic) = self.traffic.recv() => send(&mut writer, DaemonMessage::Traffic(traffic)).await?,
            }
        }
    }
}

async fn send(writer: &mut OwnedWriteHalf, message: DaemonMessage) -> io::Result<()> {
    let mut line = serde_json::to_vec(&message)?;
    line.push(b'\n');
    writer.write_all(&line).await
}
