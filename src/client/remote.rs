//! The calls that serve work from another machine: tokens, images, a reload, and the requests of a dashboard's page.

use axum::body::Body;
use hyper::body::Incoming;
use hyper::{Method, Response};

use super::Client;
use super::error::Result;
use crate::model::ImageSummary;
use crate::model::api_v1::{
    ApplyResult, CreateTokenRequest, CreatedToken, ImageQuery, ImageResponse, ReloadRequest, SpreadImageRequest,
    TokenSummary,
};
use crate::ports::runtime::ImageArchive;
use crate::spec::{Image, Name};

impl Client {
    /// A client of the host that this one talks to, even if this one is for its fleet.
    pub fn for_host(&self) -> Client {
        Client::at(self.transport.endpoint.clone())
    }

    pub async fn tokens(&self) -> Result<Vec<TokenSummary>> {
        self.transport.get("tokens", ()).await
    }

    pub async fn create_token(&self, request: &CreateTokenRequest) -> Result<CreatedToken> {
        self.transport.post("tokens", request).await
    }

    pub async fn revoke_token(&self, name: &Name) -> Result<TokenSummary> {
        self.transport.call(Method::DELETE, &format!("tokens/{name}")).await
    }

    /// The agent may build images before it answers.
    pub async fn reload(&self, request: &ReloadRequest) -> Result<ApplyResult> {
        self.transport.pulling_if(true).post("reload", request).await
    }

    pub async fn image(&self, name: &Image) -> Result<ImageResponse> {
        self.transport.get("images", ImageQuery { name: name.clone() }).await
    }

    pub async fn load_image(&self, name: &Image, archive: ImageArchive) -> Result<ImageSummary> {
        self.transport
            .pulling_if(true)
            .upload("images", ImageQuery { name: name.clone() }, Body::from_stream(archive))
            .await
    }

    /// Has a manager copy its image to the hosts that lack it, and gives their names.
    pub async fn spread_image(&self, name: &Image) -> Result<Vec<Name>> {
        self.transport.pulling_if(true).post("images", &SpreadImageRequest { name: name.clone() }).await
    }

    /// Sends a request as this client's own. `route` is what follows `/api/v1/`.
    pub async fn forward(&self, method: Method, route: &str, body: Body) -> Result<Response<Incoming>> {
        self.transport.exchange(self.transport.request(method, route), body).await
    }
}
