//! Reading a request's body, for both ports: within its share of memory, and at a reasonable pace.

use crate::{
    refusal::{Cause, Refusal, Result},
    service::{MAX_REQUEST_BYTES, Memory},
};
use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// The longest pause in an upload. A working connection is never silent for so long.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// After `PATIENCE`, an upload must have kept this pace on average. Slow mobile links are faster.
const SLOWEST_BYTES_PER_SECOND: f64 = 65_536.0;

pub struct Upload {
    body: Body,
    received: Vec<u8>,
    started: Instant,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { body, received: Vec::new(), started: Instant::now() }
    }

    /// The first bytes, unless the body is shorter. What arrives with them is no more than one frame.
    pub async fn peek<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        while self.received.len() < N && self.receive(self.started + PATIENCE).await? {}
        Ok(self.received.first_chunk().copied())
    }

    /// All of the body, which is said to have `declared` bytes, and may have `most`.
    pub async fn read(&mut self, declared: usize, most: usize, memory: &mut Memory) -> Result<Bytes> {
        let mut make_room = |bytes: usize| {
            if bytes > most {
                return Err(too_large());
            }
            memory.hold(bytes).map(|()| memory.deadline)
        };
        let deadline = make_room(declared.max(self.received.len()))?;
        self.received.reserve_exact(declared.saturating_sub(self.received.len()));
        while self.receive(deadline).await? {
            make_room(self.received.len())?;
        }
        Ok(std::mem::take(&mut self.received).into())
    }

    /// Adds a frame, and says whether there was one.
    async fn receive(&mut self, deadline: Instant) -> Result<bool> {
        let earned = Duration::from_secs_f64(self.received.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        let deadline = deadline.min(Instant::now().min(self.started + earned) + PATIENCE);
        let frame = timeout_at(deadline, self.body.frame()).await;
        let Some(frame) = frame.map_err(|_| Cause::Expired.because("the request's body came too slowly"))? else {
            return Ok(false);
        };
        let frame = frame.map_err(|_| Cause::Invalid.because("the request broke off"))?;
        if let Some(data) = frame.data_ref() {
            self.received.extend_from_slice(data);
        }
        Ok(true)
    }

    /// Lets the rest of a refused body run out. An HTTP/1 client that is cut off while it sends never sees the refusal.
    pub fn discard(self) {
        let mut body = http_body_util::Limited::new(self.body, 2 * MAX_REQUEST_BYTES);
        tokio::spawn(timeout(PATIENCE, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

pub fn too_large() -> Refusal {
    Cause::TooLarge.because(format!("the request is over the limit of 32 MiB ({MAX_REQUEST_BYTES} bytes)"))
}
