//! The CSI port over gRPC.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use super::wire;
use super::wire::{Capabilities, Empty, number};
use crate::base::clock::Roughly;
use crate::model::{RunId, Usage};
use crate::ports::csi::{
    CALL_TIMEOUT, Call, Code, Csi, CsiError, Layout, PROBE_TIMEOUT, PluginCapabilities, Reply, Rpc,
};
use crate::spec::{Access, Name, Role, Size, VolumeMode};

pub struct Grpc {
    layout: Layout,
    /// Attaches that run side by side race for device names, so each plugin does one at a time.
    attaching: Mutex<BTreeMap<Name, Arc<tokio::sync::Mutex<()>>>>,
}

impl Grpc {
    pub fn new(layout: Layout) -> Grpc {
        Grpc { layout, attaching: Mutex::default() }
    }

    /// A connection serves one call. One that was kept would hide the driver's death.
    async fn connect(&self, driver: &RunId) -> Result<Connection, CsiError> {
        let unavailable =
            |error: &dyn std::error::Error| CsiError::new(Code::Unavailable, format!("it does not listen ({error})"));
        // A socket's path may have only 108 bytes, so it is reached through a descriptor of its directory.
        let directory = File::open(self.layout.socket_dir(driver)).map_err(|error| unavailable(&error))?;
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/csi.sock", directory.as_raw_fd())).await;
        let mut socket = Some(socket.map_err(|error| unavailable(&error))?);
        let once =
            tower::service_fn(move |_| std::future::ready(socket.take().map(TokioIo::new).ok_or("it has hung up")));
        // Strict servers refuse an authority that is empty or a path.
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(once).await;
        Ok(Connection(tonic::client::Grpc::new(channel.map_err(|error| unavailable(&error))?)))
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, CsiError>>) -> Result<T, CsiError> {
    let late = || CsiError::new(Code::DeadlineExceeded, format!("no answer within {}", Roughly(deadline)));
    tokio::time::timeout(deadline, call).await.map_err(|_| late())?
}

#[async_trait]
impl Csi for Grpc {
    async fn probe(&self, driver: &RunId, identify: bool) -> Result<Option<bool>, CsiError> {
        within(PROBE_TIMEOUT, async {
            let mut connection = self.connect(driver).await?;
            let wire::Probed { ready } = connection.ask("Identity/Probe", Empty {}).await?;
            Ok(match ready {
                Some(wire::Flag { value: false }) => None,
                _ if identify => Some(
                    connection.capabilities("Identity/GetPluginCapabilities").await?.has(number::CONTROLLER_SERVICE),
                ),
                _ => Some(false),
            })
        })
        .await
    }

    async fn call(&self, driver: &RunId, call: Call) -> Result<Reply, CsiError> {
        let turn = self
            .attaching
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(call.volume.driver.clone())
            .or_default()
            .clone();
        let _turn =
            if matches!(call.rpc, Rpc::Attach { .. } | Rpc::Detach { .. }) { Some(turn.lock().await) } else { None };
        within(CALL_TIMEOUT, async { self.connect(driver).await?.call(call).await }).await
    }
}

struct Connection(tonic::client::Grpc<Channel>);

impl Connection {
    async fn ask<A: Message + Default + 'static>(
        &mut self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, CsiError> {
        self.0.ready().await.map_err(|error| CsiError::new(Code::Unavailable, error))?;
        let path = format!("/csi.v1.{method}").parse().map_err(|error| CsiError::new(Code::Internal, error))?;
        let answer = self.0.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await;
        answer.map(tonic::Response::into_inner).map_err(|status| {
            // tonic calls a broken connection unknown, as a driver does its own failures. Only the former has a source.
            let code = if std::error::Error::source(&status).is_some() { Code::Unavailable } else { status.code() };
            CsiError::new(code, if status.message().is_empty() { code.description() } else { status.message() })
        })
    }

    async fn tell(&mut self, method: &str, request: impl Message + 'static) -> Result<Reply, CsiError> {
        self.ask(method, request).await.map(|Empty {}| Reply::Done)
    }

    async fn capabilities(&mut self, method: &str) -> Result<Capabilities, CsiError> {
        self.ask(method, Empty {}).await
    }

    async fn describe(&mut self, side: Role, known: PluginCapabilities) -> Result<PluginCapabilities, CsiError> {
        if side == Role::Controller {
            let can = self.capabilities("Controller/ControllerGetCapabilities").await?;
            return Ok(PluginCapabilities {
                creates: can.has(number::CREATE_DELETE_VOLUME),
                attaches: can.has(number::PUBLISH_UNPUBLISH_VOLUME),
                attaches_read_only: can.has(number::PUBLISH_READONLY),
                expands: can.has(number::EXPAND_VOLUME),
                snapshots: can.has(number::CREATE_DELETE_SNAPSHOT),
                ..known
            });
        }
        let plugin = self.capabilities("Identity/GetPluginCapabilities").await?;
        let can = self.capabilities("Node/NodeGetCapabilities").await?;
        let info = match self.ask::<wire::NodeInfo>("Node/NodeGetInfo", Empty {}).await {
            Err(error) if error.code == Code::Unimplemented => wire::NodeInfo::default(),
            info => info?,
        };
        Ok(PluginCapabilities {
            has_controller: plugin.has(number::CONTROLLER_SERVICE),
            expands_offline_only: plugin.expands(number::EXPANDS_OFFLINE) && !plugin.expands(number::EXPANDS_ONLINE),
            node_id: Some(info.node_id).filter(|id| !id.is_empty()),
            topology: info.topology.filter(|_| plugin.has(number::TOPOLOGY)).map(|topology| topology.segments),
            stages: can.has(number::STAGE_UNSTAGE_VOLUME),
            measures: can.has(number::GET_VOLUME_STATS),
            expands_on_node: can.has(number::NODE_EXPAND_VOLUME),
            counts_writers: can.has(number::SINGLE_NODE_MULTI_WRITER),
            ..known
        })
    }

    async fn call(mut self, call: Call) -> Result<Reply, CsiError> {
        let capability = Some(capability(&call));
        let Call { rpc, name, id: volume_id, volume, capabilities, volume_context, publish_context, staging, secrets } =
            call;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let staging_path = staging.as_deref().map(text).unwrap_or_default();
        let capacity = volume.size.map(|size| wire::CapacityRange { required_bytes: size.0, limit_bytes: 0 });
        let hollow = || CsiError::new(Code::Internal, "its answer has no id");
        match rpc {
            Rpc::Describe(side) => self.describe(side, capabilities).await.map(Reply::Described),
            Rpc::Create { snapshot } => {
                let here = capabilities.topology.map(|segments| vec![wire::Topology { segments }]);
                let request = wire::CreateVolume {
                    name,
                    capacity,
                    capabilities: capability.into_iter().collect(),
                    parameters: volume.parameters.clone(),
                    secrets,
                    source: snapshot
                        .map(|value| wire::ContentSource { snapshot: Some(wire::Text { value }), volume: None }),
                    topology: here.map(|here| wire::TopologyRequirement { requisite: here.clone(), preferred: here }),
                };
                let wire::CreatedVolume { volume } = self.ask("Controller/CreateVolume", request).await?;
                let made = volume.filter(|made| !made.volume_id.is_empty()).ok_or_else(hollow)?;
                let size = Some(Size(made.capacity_bytes)).filter(|size| size.0 > 0);
                Ok(Reply::Created { id: made.volume_id, context: made.context, size })
            }
            Rpc::Delete => self.tell("Controller/DeleteVolume", wire::Delete { id: volume_id, secrets }).await,
            Rpc::Attach { node: node_id } => {
                let readonly = volume.access.is_read_only() && capabilities.attaches_read_only;
                let request =
                    wire::ControllerPublish { volume_id, node_id, capability, readonly, secrets, volume_context };
                let wire::ControllerPublished { publish_context } =
                    self.ask("Controller/ControllerPublishVolume", request).await?;
                Ok(Reply::Attached(publish_context))
            }
            Rpc::Detach { node: node_id } => {
                self.tell(
                    "Controller/ControllerUnpublishVolume",
                    wire::ControllerUnpublish { volume_id, node_id, secrets },
                )
                .await
            }
            Rpc::Stage => {
                let request =
                    wire::NodeStage { volume_id, publish_context, staging_path, capability, secrets, volume_context };
                self.tell("Node/NodeStageVolume", request).await
            }
            Rpc::Unstage => self.tell("Node/NodeUnstageVolume", wire::NodeUndo { volume_id, path: staging_path }).await,
            Rpc::Publish { target, read_only: readonly } => {
                let target_path = text(&target);
                let request = wire::NodePublish {
                    volume_id,
                    publish_context,
                    staging_path,
                    target_path,
                    capability,
                    readonly,
                    secrets,
                    volume_context,
                };
                self.tell("Node/NodePublishVolume", request).await
            }
            Rpc::Unpublish { target } => {
                self.tell("Node/NodeUnpublishVolume", wire::NodeUndo { volume_id, path: text(&target) }).await
            }
            Rpc::Expand => {
                let request = wire::ControllerExpand { volume_id, capacity, secrets, capability };
                let done: wire::Expanded = self.ask("Controller/ControllerExpandVolume", request).await?;
                Ok(Reply::Expanded { size: Size(done.capacity_bytes), also_on_node: done.node_expansion_required })
            }
            Rpc::ExpandOnNode { path } => {
                let request =
                    wire::NodeExpand { volume_id, path: text(&path), capacity, staging_path, capability, secrets };
                self.tell("Node/NodeExpandVolume", request).await
            }
            Rpc::Snapshot { name } => {
                let request = wire::CreateSnapshot { source_volume_id: volume_id, name, secrets };
                let wire::CreatedSnapshot { snapshot } = self.ask("Controller/CreateSnapshot", request).await?;
                let cut = snapshot.filter(|cut| !cut.snapshot_id.is_empty()).ok_or_else(hollow)?;
                Ok(Reply::Cut { id: cut.snapshot_id, is_ready: cut.ready_to_use })
            }
            Rpc::DeleteSnapshot { id } => self.tell("Controller/DeleteSnapshot", wire::Delete { id, secrets }).await,
            Rpc::Measure { path } => {
                let wire::Usages { all } = self
                    .ask("Node/NodeGetVolumeStats", wire::NodeStats { volume_id, path: text(&path), staging_path })
                    .await?;
                let bytes = all.into_iter().find(|usage| usage.unit == number::BYTES);
                Ok(Reply::Measured(bytes.map(|bytes| Usage { used: Size(bytes.used), total: Size(bytes.total) })))
            }
        }
    }
}

fn capability(Call { volume, capabilities, .. }: &Call) -> wire::VolumeCapability {
    let value = match volume.access {
        Access::SingleNodeSingleWriter if capabilities.counts_writers => 6,
        Access::SingleNodeMultiWriter if capabilities.counts_writers => 7,
        Access::SingleNodeWriter | Access::SingleNodeSingleWriter | Access::SingleNodeMultiWriter => 1,
        Access::SingleNodeReaderOnly => 2,
        Access::MultiNodeReaderOnly => 3,
        Access::MultiNodeSingleWriter => 4,
        Access::MultiNodeMultiWriter => 5,
    };
    let mount = wire::MountVolume {
        fs_type: volume.fs_type.clone().unwrap_or_default(),
        mount_flags: volume.mount_flags.clone(),
    };
    wire::VolumeCapability {
        block: (volume.form == VolumeMode::Block).then_some(Empty {}),
        mount: (volume.form == VolumeMode::Filesystem).then_some(mount),
        access_mode: Some(wire::Number { value }),
    }
}
