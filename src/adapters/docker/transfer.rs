//! Implements [`ImageTransfer`] with the calls behind `docker save` and `docker load`.

use std::io::{self, Write};

use async_trait::async_trait;
use bollard::query_parameters::ImportImageOptions;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, TryStreamExt, stream};

use super::Connection;
use super::error::{CallError, as_io, with_timeout};
use crate::model::ImageSummary;
use crate::ports::runtime::{ImageArchive, ImageTransfer, READ_TIMEOUT, Result};
use crate::spec::{Image, digest_of};

#[async_trait]
impl ImageTransfer for Connection {
    async fn architecture(&self) -> Result<String> {
        Ok(with_timeout(READ_TIMEOUT, self.get()?.version()).await?.arch.unwrap_or_default())
    }

    async fn summary(&self, image: &Image) -> Result<Option<ImageSummary>> {
        let Some(found) = self.image(&image.tagged()).await? else { return Ok(None) };
        Ok(Some(ImageSummary {
            content: digest_of(&(&found.root_fs, &found.created, &found.config)),
            id: found.id.unwrap_or_default(),
            architecture: found.architecture.unwrap_or_default(),
            bytes: found.size.and_then(|size| size.try_into().ok()).unwrap_or_default(),
        }))
    }

    fn save(&self, image: &Image) -> Result<ImageArchive> {
        let chunks = self.get()?.export_image(&image.tagged());
        Ok(gzip(chunks.map_err(as_io).boxed()))
    }

    async fn load(&self, archive: ImageArchive) -> Result<()> {
        let reports = self.get()?.import_image_stream(ImportImageOptions::default(), archive, None);
        Ok(reports.try_for_each(async |_| Ok(())).await.map_err(CallError::Client)?)
    }
}

/// Docker's classic image store saves its layers uncompressed, and the link to a host can be slow.
fn gzip(chunks: ImageArchive) -> ImageArchive {
    let encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = stream::try_unfold(Some((chunks, encoder)), async |state| {
        let Some((mut chunks, mut encoder)) = state else { return Ok(None) };
        while encoder.get_ref().is_empty() {
            let Some(chunk) = chunks.try_next().await? else { return Ok(Some((encoder.finish()?, None))) };
            encoder.write_all(&chunk)?;
        }
        io::Result::Ok(Some((std::mem::take(encoder.get_mut()), Some((chunks, encoder)))))
    });
    compressed.map_ok(Bytes::from).boxed()
}
