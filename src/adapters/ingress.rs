//! Implements the ingress port: a Unix socket that the system daemons connect to, and the table's file.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::join;
use futures::stream::BoxStream;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::linux::{build_id, listen_at};
use crate::model::RunId;
use crate::model::ingress::{DaemonMessage, Folder, Table};
use crate::ports::ingress::{Ingress, IngressUpdate};

/// How long the socket waits after a failed accept, as when the process has run out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The latest table as a line of JSON. There is none until the engine has derived its first.
type Line = Option<Arc<[u8]>>;

pub struct IngressSocket {
    folder: Folder,
    folder_id: String,
    build: String,
    table: watch::Sender<Line>,
    updates: Mutex<Option<UnboundedReceiver<IngressUpdate>>>,
}

impl IngressSocket {
    /// Listens in the ingress folder. The future serves the daemons, and never ends. The caller must hold the state
    /// directory's lock, because this replaces an earlier agent's socket.
    pub fn listen(state_dir: &Path) -> io::Result<(IngressSocket, impl Future<Output = ()> + use<>)> {
        let folder = Folder::in_state_dir(&state_dir.canonicalize()?);
        fs::create_dir_all(&folder.0)?;
        let listener = listen_at(&folder.agent_socket())?;

        let build = build_id()?;
        let (table, tables) = watch::channel(None);
        let (to_engine, updates) = unbounded();
        let serving = join(keep_file(folder.clone(), tables.clone()), accept(listener, tables, to_engine));
        let folder_id = folder.0.metadata().map(|it| format!("{:x}-{:x}", it.dev(), it.ino()))?;
        let ingress = IngressSocket { folder, folder_id, build, table, updates: Mutex::new(Some(updates)) };
        Ok((ingress, async {
            serving.await;
        }))
    }
}

impl Ingress for IngressSocket {
    fn folder(&self) -> String {
        self.folder.0.to_string_lossy().into_owned()
    }

    fn folder_id(&self) -> String {
        self.folder_id.clone()
    }

    fn build(&self) -> String {
        self.build.clone()
    }

    fn publish(&self, table: Arc<Table>) {
        let mut line = serde_json::to_vec(&table).expect("a table has only text keys");
        line.push(b'\n');
        self.table.send_replace(Some(line.into()));
    }

    fn updates(&self) -> BoxStream<'static, IngressUpdate> {
        futures::stream::iter(self.updates.lock().unwrap_or_else(PoisonError::into_inner).take()).flatten().boxed()
    }
}

/// Keeps the latest table in its file. The file is not synced, because no table outlasts a reboot.
async fn keep_file(folder: Folder, mut tables: watch::Receiver<Line>) {
    let draft = folder.table().with_extension("draft");
    while tables.changed().await.is_ok() {
        let Some(line) = tables.borrow_and_update().clone() else { continue };
        if let Err(error) = fs::write(&draft, line).and_then(|()| fs::rename(&draft, folder.table())) {
            tracing::warn!("cannot write {}: {error}", folder.table().display());
            // An outdated table could lead to a container that has since been given a dead task's address.
            let _ = fs::remove_file(folder.table());
        }
    }
}

async fn accept(listener: UnixListener, tables: watch::Receiver<Line>, updates: UnboundedSender<IngressUpdate>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(serve(stream, tables.clone(), updates.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

async fn serve(stream: UnixStream, tables: watch::Receiver<Line>, updates: UnboundedSender<IngressUpdate>) {
    let (reader, writer) = stream.into_split();
    let mut run = None;
    tokio::select! {
        _ = send_tables(writer, tables) => {}
        _ = receive(reader, &updates, &mut run) => {}
    }
    if let Some(run) = run {
        let _ = updates.unbounded_send(IngressUpdate::Disconnected(run));
    }
}

async fn send_tables(mut writer: OwnedWriteHalf, mut tables: watch::Receiver<Line>) -> io::Result<()> {
    tables.mark_changed();
    while tables.changed().await.is_ok() {
        let line = tables.borrow_and_update().clone();
        writer.write_all(line.as_deref().unwrap_or_default()).await?;
    }
    Ok(())
}

/// Passes on what a daemon says, and notes in `run` which daemon it is.
async fn receive(
    reader: OwnedReadHalf,
    updates: &UnboundedSender<IngressUpdate>,
    run: &mut Option<RunId>,
) -> io::Result<()> {
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let update = match serde_json::from_str(&line) {
            Ok(DaemonMessage::Report(report)) => {
                *run = Some(report.run.clone());
                IngressUpdate::Reported(report)
            }
            Ok(DaemonMessage::Traffic(traffic)) => IngressUpdate::Traffic(traffic),
            Err(error) => {
                tracing::warn!("a system daemon has sent a message that this agent cannot read: {error}");
                continue;
            }
        };
        let _ = updates.unbounded_send(update);
    }
    Ok(())
}
