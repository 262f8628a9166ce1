//! A CSI driver whose volumes are folders. Staging binds a volume's folder, and publishing binds the staging folder.
//!
//! A size is noted and not enforced. A block volume is a device that something else has attached.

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
use crate::adapters::csi::wire::{Capabilities, Empty, number};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen: unix:///PATH
    #[arg(long, env = "CSI_ENDPOINT", value_name = "ADDRESS")]
    endpoint: Endpoint,
    /// The folder that holds the volumes; mount it from the host
    #[arg(long, default_value = "/data")]
    dir: PathBuf,
}

type Answer<T> = Result<T, Status>;

pub async fn run(Args { endpoint, dir }: Args) -> io::Result<()> {
    let stop = super::stop_signal()?;
    let Endpoint::Unix(socket) = &endpoint else { return Err(io::Error::other("a CSI endpoint is a unix:// address")) };
    // What a driver keeps in its own container is gone when it is restarted.
    if !dir.is_dir() {
        return Err(io::Error::other(format!("there is no folder {dir:?}; mount a volume of the host there")));
    }
    let routes = routes(&Arc::new(Mutex::new(DataDir::new(dir))));
    let listener = endpoint::listen_at(socket).await?;
    println!("listening on {endpoint}");
    axum::serve(listener, routes).with_graceful_shutdown(stop).await
}

fn routes(shelf: &Arc<Mutex<DataDir>>) -> Router {
    let info = wire::PluginInfo {
        name: "local.csi.longshore".to_owned(),
        vendor_version: env!("CARGO_PKG_VERSION").to_owned(),
    };
    let mut plugin = Capabilities::of(&[number::CONTROLLER_SERVICE]);
    plugin.all.push(wire::Capability { kind: None, expansion: Some(wire::Number { value: number::EXPANDS_ONLINE }) });
    let controller =
        Capabilities::of(&[number::CREATE_DELETE_VOLUME, number::CREATE_DELETE_SNAPSHOT, number::EXPAND_VOLUME]);
    let node = Capabilities::of(&[number::STAGE_UNSTAGE_VOLUME, number::GET_VOLUME_STATS]);
    let methods = [
        ("Identity/Probe", always(wire::Probed { ready: Some(wire::Flag { value: true }) })),
        ("Identity/GetPluginInfo", always(info)),
        ("Identity/GetPluginCapabilities", always(plugin)),
        ("Controller/ControllerGetCapabilities", always(controller)),
        ("Controller/CreateVolume", on(shelf, controller::create)),
        ("Controller/DeleteVolume", on(shelf, controller::delete)),
        ("Controller/ValidateVolumeCapabilities", on(shelf, controller::validate)),
        ("Controller/ControllerExpandVolume", on(shelf, controller::expand)),
        ("Controller/CreateSnapshot", on(shelf, controller::snapshot)),
        ("Controller/DeleteSnapshot", on(shelf, controller::delete_snapshot)),
        ("Node/NodeGetCapabilities", always(node)),
        ("Node/NodeGetInfo", always(wire::NodeInfo { node_id: "local".to_owned(), topology: None })),
        ("Node/NodeStageVolume", on(shelf, node::stage)),
        ("Node/NodeUnstageVolume", on(shelf, node::unstage)),
        ("Node/NodePublishVolume", on(shelf, node::publish)),
        ("Node/NodeUnpublishVolume", on(shelf, node::unpublish)),
        ("Node/NodeGetVolumeStats", on(shelf, node::measure)),
    ];
    let unknown = Router::new().fallback(async || Status::unimplemented("").into_http::<axum::body::Body>());
    methods.into_iter().fold(unknown, |routes, (method, handler)| routes.route(&format!("/csi.v1.{method}"), handler))
}

fn always<A: Message + Clone + 'static>(answer: A) -> MethodRouter {
    unary(move |Empty {}| std::future::ready(Ok(answer.clone())))
}

/// One call at a time, beside the thread that answers probes.
fn on<Q: Message + Default + 'static, A: Message + 'static>(
    shelf: &Arc<Mutex<DataDir>>,
    handle: fn(&DataDir, Q) -> Answer<A>,
) -> MethodRouter {
    let shelf = shelf.clone();
    unary(move |request| {
        let shelf = shelf.clone();
        let work =
            tokio::task::spawn_blocking(move || handle(&shelf.lock().unwrap_or_else(PoisonError::into_inner), request));
        async {
            let answer = work.await.unwrap_or_else(|panic| Err(Status::internal(panic.to_string())));
            answer.inspect_err(|status| eprintln!("{:?}: {}", status.code(), status.message()))
        }
    })
}

fn unary<Q: Message + Default + 'static, A: Message + 'static, F: Future<Output = Answer<A>> + Send + 'static>(
    handle: impl Fn(Q) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter {
    post(move |call: axum::extract::Request| async move {
        let service = tower::service_fn(move |request: tonic::Request<Q>| {
            let answer = handle(request.into_inner());
            async { answer.await.map(tonic::Response::new) }
        });
        tonic::server::Grpc::new(tonic_prost::ProstCodec::<A, Q>::default()).unary(service, call).await
    })
}

fn required<'a>(field: &str, text: &'a str) -> Answer<&'a str> {
    if text.is_empty() { Err(Status::invalid_argument(format!("{field} is required"))) } else { Ok(text) }
}
