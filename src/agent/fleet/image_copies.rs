//! Copies an image from a manager to the other hosts, for a fleet that has no registry.

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Body, Method};

use super::gather::Gather;
use super::running::invalid;
use crate::adapters::fleet::Peers;
use crate::model::api_v1::{ApiError, ErrorCode, ImageQuery, ImageResponse, PREFIX};
use crate::model::fleet::HostRow;
use crate::ports::runtime::ImageTransfer;
use crate::server::v1::docker_error;
use crate::spec::{Image, Name};

/// The copies share the manager's disk and its link.
const COPIES_AT_ONCE: usize = 4;

/// Sends the image to each host that answers, has its processor and lacks it. Returns the names of those hosts.
pub async fn spread(fleet: &Gather, docker: &dyn ImageTransfer, name: &Image) -> Result<Vec<Name>, ApiError> {
    let own = docker.summary(name).await.map_err(docker_error)?;
    let own = own.ok_or_else(|| invalid(format!("this manager has no image {name}; send it here first")))?;
    let mut copies = Vec::new();
    for (host, theirs) in fleet.json::<ImageResponse>("images", ImageQuery { name: name.clone() }).await {
        if theirs.architecture == own.architecture && !theirs.image.is_some_and(|image| image.is_same_as(&own)) {
            copies.push(send(fleet, docker, name, host));
        }
    }
    stream::iter(copies).buffered(COPIES_AT_ONCE).try_collect().await
}

async fn send(fleet: &Gather, docker: &dyn ImageTransfer, name: &Image, host: HostRow) -> Result<Name, ApiError> {
    let query = serde_urlencoded::to_string(ImageQuery { name: name.clone() }).unwrap_or_default();
    let request = fleet.running.peers.to_host(host.address, Method::POST, &format!("{PREFIX}/images?{query}"))?;
    match Peers::send(request.body(Body::wrap_stream(docker.save(name).map_err(docker_error)?))).await {
        Ok(_) => Ok(host.name),
        Err(why) => Err(ErrorCode::Docker.because(format!("cannot copy image {name} to host {}: {why}", host.name))),
    }
}
