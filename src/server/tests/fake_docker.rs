//! A fake of the ports that only the servers use, which the simulator does not have.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::io::ReaderStream;

use crate::model::{ExecCommand, RunId, RuntimeId, Stream};
use crate::ports::runtime::{
    ContainerDetails, ContainerInfo, Exec, ExecSession, MetadataEndpoint, MountDetails, ResourceUsage, Result,
    RuntimeError,
};

#[derive(Default)]
pub struct FakeDocker {
    /// The container and the command of each `exec`.
    pub commands: Mutex<Vec<(RuntimeId, ExecCommand)>>,
    /// Each size that a terminal has been given.
    pub sizes: Mutex<Vec<[u16; 2]>>,
    /// How many samples of stats have been taken.
    pub samples: AtomicU64,
}

/// A command copies its input to its output, prints `bye` on stderr and exits with 3. The command `absent` cannot
/// start, and the command `lost` has no exit code.
#[async_trait]
impl Exec for FakeDocker {
    async fn exec(&self, container: &RuntimeId, command: ExecCommand) -> Result<ExecSession> {
        let id = command.argv.join(" ");
        if id == "absent" {
            return Err(RuntimeError::Refused("no such file".to_owned()));
        }
        self.commands.lock().unwrap().push((container.clone(), command));
        let (input, echoed) = tokio::io::duplex(1024);
        let stdout = ReaderStream::new(echoed).map(|bytes| Ok((Stream::Stdout, bytes.unwrap())));
        let output = stdout.chain(stream::iter([Ok((Stream::Stderr, "bye".into()))]));
        Ok(ExecSession { id, input: Box::pin(input), output: output.boxed() })
    }

    async fn resize(&self, _: &str, size: [u16; 2]) {
        self.sizes.lock().unwrap().push(size);
    }

    async fn exit_code(&self, session_id: &str) -> Result<i32> {
        if session_id == "lost" { Err(RuntimeError::Unavailable("Docker has gone".to_owned())) } else { Ok(3) }
    }
}

/// Every container has the same usage, and receives 1,000 bytes between two samples.
#[async_trait]
impl ContainerInfo for FakeDocker {
    async fn usage(&self, _: &RuntimeId) -> Result<Option<ResourceUsage>> {
        Ok(Some(ResourceUsage { cpu_nanos: 7, memory_bytes: 100 }))
    }

    async fn stats(&self, _: &RuntimeId) -> Result<Option<Value>> {
        let sample = self.samples.fetch_add(1, Ordering::Relaxed) + 1;
        let networks = json!({"eth0": {"rx_bytes": sample * 1_000, "tx_bytes": 0}});
        Ok(Some(json!({"read": sample, "cpu_stats": {"total": sample}, "networks": networks})))
    }

    async fn details(&self, _: &RuntimeId) -> Option<ContainerDetails> {
        let mount = MountDetails { name: None, source: Some("/srv".to_owned()), destination: Some("/data".to_owned()) };
        Some(ContainerDetails { name: "docker-name".to_owned(), mounts: vec![mount], ..ContainerDetails::default() })
    }
}

/// The id in a container's metadata URL is `TASK-INDEX`.
#[async_trait]
impl MetadataEndpoint for FakeDocker {
    async fn listener(&self, _: bool) -> Option<TcpListener> {
        None
    }

    fn owner(&self, id: &str) -> Option<(RunId, usize)> {
        let (task, index) = id.split_once('-')?;
        Some((RunId { task: task.into(), attempt: 1 }, index.parse().ok()?))
    }
}
