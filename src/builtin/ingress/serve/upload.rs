//! The body of a request, on its way to a target.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::progress::{Progress, UploadState};

/// The default is an empty body.
#[derive(Default)]
pub struct Upload(Option<(Incoming, Rc<Progress>)>);

impl Upload {
    pub fn new(body: Incoming, progress: &Rc<Progress>) -> Upload {
        if body.is_end_stream() {
            progress.upload.set(UploadState::Complete);
            return Upload(None);
        }
        progress.upload.set(UploadState::Flowing);
        Upload(Some((body, progress.clone())))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let polled = Pin::new(&mut *body).poll_frame(cx);
        let state = match &polled {
            Poll::Pending => UploadState::WaitingForClient,
            Poll::Ready(Some(Err(_))) => UploadState::Failed,
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !body.is_end_stream() => UploadState::Flowing,
            Poll::Ready(_) => UploadState::Complete,
        };
        progress.upload.set(state);
        if polled.is_ready() {
            progress.touch();
        }
        if state == UploadState::Complete {
            self.0 = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
