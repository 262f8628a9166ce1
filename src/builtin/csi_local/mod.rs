//! A CSI driver whose volumes are directories. Staging bind-mounts a volume's directory at the staging path, and
//! publishing bind-mounts the staging path at the target.
//!
//! A volume's size is recorded but not enforced. A block volume is a device that something else has attached.

mod controller;
mod data_dir;
mod node;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::routing::{MethodRouter, post};
use prost::Message;
use tonic::Status;

use self::data_dir::DataDir;
use super::endpoint;
use super::endpoint::Endpoint;
use crate::adapters::csi::wire;
use crate::adapters::csi::wire::{Empty, controller_rpc, node_rpc, service, volume_expansion};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen: unix:///PATH
    #[arg(long, env = "CSI_ENDPOINT", value_name = "ADDRESS")]
    endpoint: Endpoint,
    /// The folder that holds the volumes; mount it from the host
    #[arg(long, default_value = "/data")]
    dir: PathBuf,
}

type RpcResult<T> = Result<T, Status>;

pub async fn run(Args { endpoint, dir }: Args) -> io::Result<()> {
    let stop = super::stop_signal()?;
    let Endpoint::Unix(socket) = &endpoint else { return Err(io::Error::other("a CSI endpoint is a unix:// address")) };
    // The directory is not created here, because files in the driver's own container would be lost at a restart.
    if !dir.is_dir() {
        return Err(io::Error::other(format!("there is no folder {dir:?}; mount a volume of the host there")));
    }
    let routes = routes(&Arc::new(Mutex::new(DataDir::new(dir))));
    let listener = endpoint::listen_at(socket).await?;
    println!("listening on {endpoint}");
    axum::serve(listener, routes).with_graceful_shutdown(stop).await
}

fn routes(data_dir: &Arc<Mutex<DataDir>>) -> Router {
    let plugin_info = wire::GetPluginInfoResponse {
        name: "local.csi.longshore".to_owned(),
        vendor_version: env!("CARGO_PKG_VERSION").to_owned(),
    };
    let has_controller = wire::Service { r#type: service::CONTROLLER_SERVICE };
    let expands_online = wire::VolumeExpansion { r#type: volume_expansion::ONLINE };
    let plugin_capabilities = wire::GetPluginCapabilitiesResponse {
        capabilities: vec![
            wire::PluginCapability { service: Some(has_controller), volume_expansion: None },
            wire::PluginCapability { service: None, volume_expansion: Some(expands_online) },
        ],
    };
    let controller_capabilities = wire::ControllerGetCapabilitiesResponse::of(&[
        controller_rpc::CREATE_DELETE_VOLUME,
        controller_rpc::CREATE_DELETE_SNAPSHOT,
        controller_rpc::EXPAND_VOLUME,
    ]);
    let node_capabilities =
        wire::NodeGetCapabilitiesResponse::of(&[node_rpc::STAGE_UNSTAGE_VOLUME, node_rpc::GET_VOLUME_STATS]);
    let node_info = wire::NodeGetInfoResponse { node_id: "local".to_owned(), accessible_topology: None };
    let methods = [
        ("Identity/Probe", constant(wire::ProbeResponse { ready: Some(wire::BoolValue { value: true }) })),
        ("Identity/GetPluginInfo", constant(plugin_info)),
        ("Identity/GetPluginCapabilities", constant(plugin_capabilities)),
        ("Controller/ControllerGetCapabilities", constant(controller_capabilities)),
        ("Controller/CreateVolume", blocking(data_dir, controller::create_volume)),
        ("Controller/DeleteVolume", blocking(data_dir, controller::delete_volume)),
        ("Controller/ValidateVolumeCapabilities", blocking(data_dir, controller::validate_capabilities)),
        ("Controller/ControllerExpandVolume", blocking(data_dir, controller::expand_volume)),
        ("Controller/CreateSnapshot", blocking(data_dir, controller::create_snapshot)),
        ("Controller/DeleteSnapshot", blocking(data_dir, controller::delete_snapshot)),
        ("Node/NodeGetCapabilities", constant(node_capabilities)),
        ("Node/NodeGetInfo", constant(node_info)),
        ("Node/NodeStageVolume", blocking(data_dir, node::stage)),
        ("Node/NodeUnstageVolume", blocking(data_dir, node::unstage)),
        ("Node/NodePublishVolume", blocking(data_dir, node::publish)),
        ("Node/NodeUnpublishVolume", blocking(data_dir, node::unpublish)),
        ("Node/NodeGetVolumeStats", blocking(data_dir, node::volume_stats)),
    ];
    let mut router = Router::new().fallback(async || Status::unimplemented("").into_http::<axum::body::Body>());
    for (method, handler) in methods {
        router = router.route(&format!("/csi.v1.{method}"), handler);
    }
    router
}

/// Serves a method that always gives the same response.
fn constant<Response: Message + Clone + 'static>(response: Response) -> MethodRouter {
    unary(move |Empty {}| std::future::ready(Ok(response.clone())))
}

/// Serves a method that uses the disk. Such calls run one at a time on another thread, so probes are still answered.
fn blocking<Request: Message + Default + 'static, Response: Message + 'static>(
    data_dir: &Arc<Mutex<DataDir>>,
    handle: fn(&DataDir, Request) -> RpcResult<Response>,
) -> MethodRouter {
    let data_dir = data_dir.clone();
    unary(move |request| {
        let data_dir = data_dir.clone();
        let work = tokio::task::spawn_blocking(move || {
            handle(&data_dir.lock().unwrap_or_else(PoisonError::into_inner), request)
        });
        async {
            let result = work.await.unwrap_or_else(|panic| Err(Status::internal(panic.to_string())));
            if let Err(status) = &result {
                eprintln!("{:?}: {}", status.code(), status.message());
            }
            result
        }
    })
}

/// Serves a unary gRPC method with `handle`.
fn unary<Request, Response, F>(handle: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> MethodRouter
where
    Request: Message + Default + 'static,
    Response: Message + 'static,
    F: Future<Output = RpcResult<Response>> + Send + 'static,
{
    post(move |call: axum::extract::Request| async move {
        let service = tower::service_fn(move |request: tonic::Request<Request>| {
            let response = handle(request.into_inner());
            async { response.await.map(tonic::Response::new) }
        });
        tonic::server::Grpc::new(tonic_prost::ProstCodec::<Response, Request>::default()).unary(service, call).await
    })
}

/// Returns `text`, or an error if this required field is empty.
fn required<'a>(field: &str, text: &'a str) -> RpcResult<&'a str> {
    if text.is_empty() { Err(missing(field)) } else { Ok(text) }
}

fn missing(field: &str) -> Status {
    Status::invalid_argument(format!("{field} is required"))
}
