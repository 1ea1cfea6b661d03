//! How long a model is waited for.

use crate::model::ModelSpec;
use atlas_router_core::{Failure, FailureKind};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Long enough for a busy server to read a long prompt.
const SILENCE_BEFORE_FIRST_TOKEN: Duration = Duration::from_secs(60);
/// It ends a stream that sends pings for ever. The longest replies take less than half of it.
pub const LONGEST_STREAM: Duration = Duration::from_hours(2);

pub(super) struct Clock {
    started: Instant,
    last_sign_of_life: Instant,
    whole: Duration,
    silence: Duration,
    /// These two hold until the first token has come.
    first_token: Option<Duration>,
    early_silence: Option<Duration>,
}

impl Clock {
    /// For a reply that nobody reads until it is whole.
    pub fn for_whole(spec: &ModelSpec) -> Self {
        let started = Instant::now();
        Self {
            started,
            last_sign_of_life: started,
            whole: spec.timeout,
            silence: spec.timeout,
            first_token: spec.first_token_timeout,
            early_silence: None,
        }
    }

    /// A model that is asked to think may say nothing until it has.
    pub fn for_stream(spec: &ModelSpec, asks_for_thought: bool) -> Self {
        let should_begin_soon = spec.first_token_timeout.is_none() && !asks_for_thought;
        let early_silence = should_begin_soon.then_some(SILENCE_BEFORE_FIRST_TOKEN);
        Self { whole: LONGEST_STREAM.max(spec.timeout), early_silence, ..Self::for_whole(spec) }
    }

    pub fn note_sign_of_life(&mut self) {
        self.last_sign_of_life = Instant::now();
    }

    pub fn note_token(&mut self) {
        self.first_token = None;
        self.early_silence = None;
    }

    /// When the time is up, whether or not a token has come.
    pub fn deadline(&self) -> Instant {
        (self.started + self.whole).min(self.last_sign_of_life + self.silence)
    }

    pub async fn wait<T>(&self, next: impl Future<Output = T>) -> Result<T, Failure> {
        let limits = [
            (self.started, self.first_token, "first token"),
            (self.last_sign_of_life, self.early_silence, "first token"),
            (self.last_sign_of_life, Some(self.silence), "sign of life"),
        ];
        let mut nearest = (self.started, self.whole, "whole reply");
        for (since, limit, awaited) in limits {
            if let Some(limit) = limit.filter(|limit| since + *limit < nearest.0 + nearest.1) {
                nearest = (since, limit, awaited);
            }
        }
        let (since, limit, awaited) = nearest;
        let late = |_| FailureKind::Timeout.because(format!("no {awaited} within {limit:?}"));
        timeout_at(since + limit, next).await.map_err(late)
    }
}
