//! The ports through which images are found and removed, and through which they pass from one machine to another.

use std::collections::BTreeSet;
use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, oneshot};

use super::Result;
use crate::model::ImageSummary;
use crate::spec::{Image, Size};

/// The images on this host.
#[async_trait]
pub trait ImageStore: Send + Sync {
    /// Announces each pull before it begins. Only the first caller gets the announcements.
    ///
    /// The channel needs no bound, because a pull sends one message and then waits.
    fn pulls(&self) -> mpsc::UnboundedReceiver<Pull>;

    /// Gives the id of the image with this name or id, or `None` if it is not on the host.
    async fn id_of(&self, reference: &str) -> Result<Option<String>>;

    /// Gives the id of the image with this name, if that image came from a registry.
    async fn pulled_id(&self, image: &Image) -> Result<Option<String>>;

    /// Gives the ids of the images that have a container, whoever made it and whether or not it runs.
    async fn in_use(&self) -> Result<BTreeSet<String>>;

    /// Gives the free space on the disk that holds the images, or `None` if that disk is not on this host.
    async fn free_space(&self) -> Result<Option<Size>>;

    /// Removes what a pull added. An image that someone has given another name stays under that name.
    async fn remove(&self, image: &Image, id: &str) -> Result<()>;
}

/// A pull that is about to begin.
pub struct Pull {
    pub image: Image,
    /// The id that the image's name has before the pull.
    pub replaced: Option<String>,
    /// The pull waits until this is dropped, so that the receiver can first record its intent in the store.
    pub hold: oneshot::Sender<()>,
    /// Receives a value when the runtime has ended the pull, and an error if the pull was cancelled.
    pub ended: oneshot::Receiver<()>,
}

/// An image in the format of `docker save`, plain or gzipped.
pub type ImageArchive = BoxStream<'static, io::Result<Bytes>>;

/// Moves images between machines without a registry.
#[async_trait]
pub trait ImageTransfer: Send + Sync {
    /// The processor of the runtime's machine, such as `amd64`.
    async fn architecture(&self) -> Result<String>;

    async fn summary(&self, image: &Image) -> Result<Option<ImageSummary>>;

    fn save(&self, image: &Image) -> Result<ImageArchive>;

    async fn load(&self, archive: ImageArchive) -> Result<()>;
}
