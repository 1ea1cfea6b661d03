//! The calls of one run of a pair, each to the first of the model's endpoints that answers.

use super::{
    group::{Group, no_back_end},
    health::{Admission, Verdict},
    place::Endpoint,
    read::{Sink, read_reply},
};
use crate::{Caller, Meter, limits::Permit, model::Backend};
use atlas_router_core::{Failure, FailureKind, ModelMark, Prompt, PromptSize, Reply};
use std::{borrow::Cow, sync::Arc, time::Duration};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

/// How long a probe may keep other calls away before a test call takes its place.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// A caller who leaves sooner has given the model no chance.
const FAIR_WAIT: Duration = Duration::from_millis(400);

/// Writes a model's turns in its place, at no cost.
#[async_trait::async_trait]
pub trait StandIn: Sync {
    async fn reply(&self, prompt: &Prompt) -> Result<Reply, Failure>;
}

pub(crate) struct Slot<'a> {
    pub group: &'a Group,
    /// In the order in which to try them.
    endpoints: Vec<&'a Arc<Endpoint>>,
    pub caller: &'a Arc<dyn Caller>,
    _permit: Option<Permit>,
    stand_in: Option<&'a dyn StandIn>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(
        group: &'a Group,
        endpoints: Vec<&'a Arc<Endpoint>>,
        caller: &'a Arc<dyn Caller>,
        permit: Permit,
    ) -> Self {
        Self { group, endpoints, caller, _permit: Some(permit), stand_in: None }
    }

    /// It takes no room from the model's own calls.
    pub fn standing_in(group: &'a Group, caller: &'a Arc<dyn Caller>, stand_in: &'a dyn StandIn) -> Self {
        Self { group, endpoints: Vec::new(), caller, _permit: None, stand_in: Some(stand_in) }
    }

    /// For a call beside this one's, if the model has room for it.
    pub fn another(&self, prompt: &Prompt) -> Option<Self> {
        if self.stand_in.is_some() { None } else { self.group.reserve(self.caller, prompt).ok() }
    }

    /// One turn of the model. `preamble` is how many leading messages are the same in many calls.
    pub async fn complete(
        &self,
        prompt: &Prompt,
        preamble: usize,
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        if let Some(stand_in) = self.stand_in {
            return stand_in.reply(prompt).await;
        }
        let own_mark = ModelMark::of(&self.group.name);
        let prompt = prompt.keeping_reasoning(|turn| turn.author().is_none_or(|author| author == own_mark));
        let prompt = fitted(&prompt, self.group.spec.abilities.context_window)?;
        let mut telling: Option<Failure> = None;
        for endpoint in &self.endpoints {
            let mut result = self.complete_at(endpoint, &prompt, preamble, meter, sink).await;
            // A loop that has moved from another endpoint has reasoning that this one cannot verify.
            let is_unverified =
                result.as_ref().is_err_and(|failure| failure.parameter == Some(Failure::EARLIER_REASONING));
            if is_unverified
                && !meter.streamed
                && let Cow::Owned(bare) = prompt.keeping_reasoning(|_| false)
            {
                result = self.complete_at(endpoint, &bare, preamble, meter, sink).await;
            }
            let failure = match result {
                Err(failure) if !meter.streamed && may_lie_with_endpoint(failure.kind) => failure,
                settled => return settled,
            };
            if self.endpoints.len() > 1 && !failure.codes.is_empty() {
                let place = endpoint.backend.to_string();
                tracing::info!(
                    model = endpoint.name,
                    endpoint = place,
                    cause = failure.summary(),
                    "an endpoint failed"
                );
            }
            // That one endpoint was not called says less than how another failed.
            if telling.is_none() || failure.kind.reached_upstream() {
                telling = Some(failure);
            }
        }
        Err(telling.unwrap_or_else(no_back_end))
    }

    async fn complete_at(
        &self,
        endpoint: &Arc<Endpoint>,
        prompt: &Prompt,
        preamble: usize,
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        let model = endpoint.load().await?;
        let admission = endpoint.health.admit().map_err(|kind| kind.because("not called, since it is cooling down"))?;
        let _probe = (admission == Admission::Probe).then(|| self.watch_probe(endpoint));
        let mut call = endpoint.call(prompt, self.caller.as_ref());
        call.preamble = preamble;
        call.stream |= sink.is_some();
        let mut wait = Wait { slot: self, endpoint, since: Some(Instant::now()) };
        let reply = read_reply(model, &endpoint.name, &endpoint.spec, &call, meter, sink).await;
        wait.since = None;
        self.record(endpoint, reply.as_ref().err().map(|failure| failure.kind));
        reply
    }

    fn record(&self, endpoint: &Arc<Endpoint>, failure: Option<FailureKind>) {
        // A local model fails only by this machine's load or by the prompt.
        if matches!(endpoint.backend, Backend::Local(_)) {
            return;
        }
        let verdict = endpoint.health.record(failure);
        if verdict == Verdict::NeedsTest {
            endpoint.resources.tests.spawn(endpoint.clone().test(self.caller.clone()));
        }
        endpoint.report(verdict, failure);
    }

    /// Unless the probe succeeds in good time, a test call decides. The probe has ended when the result is dropped.
    fn watch_probe(&self, endpoint: &Arc<Endpoint>) -> oneshot::Sender<()> {
        let (running, ended) = oneshot::channel();
        let probed = endpoint.clone();
        let caller = self.caller.clone();
        endpoint.resources.tests.spawn(async move {
            timeout(PROBE_PATIENCE, ended).await.ok();
            if probed.health.is_in_doubt() {
                probed.test(caller).await;
            }
        });
        running
    }
}

/// Otherwise every endpoint would say the same. A prompt may be too long for one account's quota alone.
fn may_lie_with_endpoint(kind: FailureKind) -> bool {
    use FailureKind::{Exhausted, NoAnswer, Rejected, Unfit};
    !matches!(kind, Rejected | Unfit | NoAnswer | Exhausted)
}

/// The prompt, with its limit on output lowered to what the window has room for.
fn fitted(prompt: &Prompt, window: Option<u64>) -> Result<Cow<'_, Prompt>, Failure> {
    let Some(window) = window else { return Ok(Cow::Borrowed(prompt)) };
    let wanted = prompt.parameters.max_output_tokens.map_or(1, u64::from);
    let room = PromptSize::of(prompt).room(window, wanted);
    if room == wanted {
        return Ok(Cow::Borrowed(prompt));
    }
    if room == 0 {
        return Err(FailureKind::TooLong.because(format!("not called, since its window holds {window} tokens")));
    }
    let mut lowered = prompt.clone();
    lowered.parameters.max_output_tokens = u32::try_from(room).ok();
    Ok(Cow::Owned(lowered))
}

/// A call that its caller gives up on counts as timed out. Otherwise a model that hangs would outlast every deadline.
struct Wait<'a> {
    slot: &'a Slot<'a>,
    endpoint: &'a Arc<Endpoint>,
    /// Until the call has ended.
    since: Option<Instant>,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= FAIR_WAIT) {
            self.slot.record(self.endpoint, Some(FailureKind::Timeout));
        }
    }
}
