//! A request's body, which tells when it has been sent.

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

/// The connection asks for a frame only as it drains, so the last is asked for when nearly all has left.
const FRAME_BYTES: usize = 256 << 10;

pub(super) struct Upload {
    slices: VecDeque<Bytes>,
    is_sent: Arc<AtomicBool>,
}

impl Upload {
    /// A call that never connects, or is cut off halfway through a long prompt, leaves `is_sent` alone.
    pub fn new(slices: Vec<Bytes>, is_sent: Arc<AtomicBool>) -> Self {
        Self { slices: slices.into(), is_sent }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(mut slice) = self.slices.pop_front() else { return Poll::Ready(None) };
        if slice.len() > FRAME_BYTES {
            self.slices.push_front(slice.split_off(FRAME_BYTES));
        }
        if self.slices.is_empty() {
            self.is_sent.store(true, Relaxed);
        }
        Poll::Ready(Some(Ok(Frame::data(slice))))
    }

    fn is_end_stream(&self) -> bool {
        self.slices.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.slices.iter().map(|slice| slice.len() as u64).sum())
    }
}
