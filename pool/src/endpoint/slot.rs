//! The calls of one run of a pair, each to the first of the model's endpoints that answers.

use super::{
    bill::Payment,
    ceiling::{Ceiling, LOWER_LIMITS},
    group::{Group, no_back_end},
    health::{Admission, Verdict},
    place::Endpoint,
    read::{Muted, Sink, read_reply},
};
use crate::{
    Caller, Meter, Purpose,
    budget::{Claim, Reservation, Room, reserve},
    limits::Permit,
    model::{Backend, Call, SharedBody},
};
use atlas_router_core::{Failure, FailureKind, FinishReason, Prompt, PromptSize, Reply};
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
    /// A call that is abandoned keeps it until the call has ended.
    permit: Option<Arc<Permit>>,
    stand_in: Option<&'a dyn StandIn>,
}

/// A prompt as one model may be sent it.
pub(crate) struct Fitted<'p> {
    prompt: Cow<'p, Prompt>,
    /// A limit on output in place of the prompt's own, if the window has no room for that.
    lowered_limit: Option<u32>,
    preamble: usize,
    /// For a prompt that several calls are made with.
    shared_body: Option<SharedBody>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(
        group: &'a Group,
        endpoints: Vec<&'a Arc<Endpoint>>,
        caller: &'a Arc<dyn Caller>,
        permit: Permit,
    ) -> Self {
        Self { group, endpoints, caller, permit: Some(Arc::new(permit)), stand_in: None }
    }

    /// It takes no room from the model's own calls.
    pub fn standing_in(group: &'a Group, caller: &'a Arc<dyn Caller>, stand_in: &'a dyn StandIn) -> Self {
        Self { group, endpoints: Vec::new(), caller, permit: None, stand_in: Some(stand_in) }
    }

    /// For a call beside this one's, at the same endpoints, if the model has room for it.
    pub fn another(&self) -> Option<Self> {
        let permit = self.group.permit(self.caller.as_ref()).filter(|_| self.stand_in.is_none())?;
        Some(Self::new(self.group, self.endpoints.clone(), self.caller, permit))
    }

    /// One turn of the model. `preamble` is how many leading messages are the same in many calls.
    pub async fn complete(
        &self,
        prompt: &Prompt,
        preamble: usize,
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        self.complete_fitted(&Fitted { preamble, ..self.fit(prompt)? }, meter, sink).await
    }

    /// For calls of this model that are to share one copy of the prompt.
    pub fn fit_for_samples<'p>(&self, prompt: &'p Prompt) -> Result<Fitted<'p>, Failure> {
        Ok(Fitted { shared_body: Some(SharedBody::default()), ..self.fit(prompt)? })
    }

    fn fit<'p>(&self, prompt: &'p Prompt) -> Result<Fitted<'p>, Failure> {
        let own_mark = self.group.spec.rules.mark;
        let prompt = prompt.keeping_reasoning(|turn| turn.author().is_none_or(|author| author == own_mark));
        let window = self.group.spec.abilities.context_window.filter(|_| self.stand_in.is_none());
        Ok(Fitted { lowered_limit: limit_for_window(&prompt, window)?, prompt, preamble: 0, shared_body: None })
    }

    pub async fn complete_fitted(
        &self,
        fitted: &Fitted<'_>,
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        if let Some(stand_in) = self.stand_in {
            return stand_in.reply(&fitted.prompt).await;
        }
        let rules = &self.group.spec.rules;
        let muted = sink.filter(|_| rules.compacts_in_words(&fitted.prompt)).map(Muted);
        let sink = muted.as_ref().map(|muted| muted as &dyn Sink).or(sink);
        let mut telling: Option<Failure> = None;
        for endpoint in &self.endpoints {
            let mut result = self.complete_within_budget(endpoint, fitted, meter, sink).await;
            if let Err(refusal) = &result
                && !meter.streamed
                && let Some(prompt) = self.cured(&fitted.prompt, refusal)
            {
                let cured = Fitted { prompt: Cow::Owned(prompt), shared_body: None, ..*fitted };
                result = self.complete_within_budget(endpoint, &cured, meter, sink).await;
            }
            let failure = match result {
                Err(failure) if !meter.streamed && may_lie_with_endpoint(failure.kind) => failure,
                settled => return rules.restore(settled?, &fitted.prompt),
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

    /// The prompt without what the model has refused, if it can do without.
    fn cured(&self, prompt: &Prompt, refusal: &Failure) -> Option<Prompt> {
        match refusal.parameter? {
            // A loop that has moved from another endpoint has reasoning that this one cannot verify.
            Failure::EARLIER_REASONING => match prompt.keeping_reasoning(|_| false) {
                Cow::Owned(bare) => Some(bare),
                Cow::Borrowed(_) => None,
            },
            Failure::LATER_INSTRUCTIONS if self.group.spec.rules.sends_later_instructions(prompt) => {
                let mut prompt = prompt.clone();
                prompt.parameters.needs_one_system_turn = true;
                Some(prompt)
            }
            _ => None,
        }
    }

    async fn complete_within_budget(
        &self,
        endpoint: &Arc<Endpoint>,
        fitted: &Fitted<'_>,
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        if self.caller.budgets().is_empty() {
            return self.complete_at(endpoint, fitted, Default::default(), meter, sink).await;
        }
        let ceiling = Ceiling::of(&self.group.spec, &fitted.prompt, fitted.lowered_limit);
        let mut highest_limit = u32::MAX;
        loop {
            let asked = Instant::now();
            let claim = |room: Room| {
                let claim = ceiling.claim(room, highest_limit)?;
                let least_usd = self.caller.least_usd(&self.group.name);
                (least_usd <= room.left_usd).then_some(Claim { usd: claim.usd.max(least_usd), ..claim })
            };
            let (reservation, limit) = reserve(self.caller.as_ref(), claim).await?;
            meter.waited_for_budget += asked.elapsed();
            let result = self.complete_at(endpoint, fitted, (reservation, limit), meter, sink).await;
            let Some(limit) = limit else { return result };
            if is_cut(&result) && !self.caller.takes_cut_replies() {
                return Err(FailureKind::OverBudget.because("the budget has no room for the whole reply"));
            }
            // The model may allow less than the router has chosen. Servers agree on no way to say so.
            let is_refused = matches!(result, Err(Failure { kind: FailureKind::Rejected | FailureKind::TooLong, .. }));
            match LOWER_LIMITS.into_iter().find(|lower| *lower < limit) {
                Some(lower) if is_refused && ceiling.limit.is_none() && !meter.streamed => highest_limit = lower,
                _ => return result,
            }
        }
    }

    /// The reservation comes with the limit on output that it takes, if any.
    async fn complete_at(
        &self,
        endpoint: &Arc<Endpoint>,
        fitted: &Fitted<'_>,
        (reservation, limit): (Reservation, Option<u32>),
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        let model = endpoint.load().await?;
        let admission = endpoint.health.admit().map_err(|kind| kind.because("not called, since it is cooling down"))?;
        let _probe = (admission == Admission::Probe).then(|| self.watch_probe(endpoint));
        let mut call = Call {
            lowered_limit: limit.or(fitted.lowered_limit),
            preamble: fitted.preamble,
            shared_body: fitted.shared_body.as_ref(),
            ..endpoint.call(&fitted.prompt, self.caller.as_ref())
        };
        call.stream |= sink.is_some();
        let payment =
            Payment { reservation, permit: self.permit.clone(), ..endpoint.payment(self.caller, Purpose::Run) };
        let mut wait = Wait { slot: self, endpoint, since: Some(Instant::now()) };
        meter.note_model_call(&endpoint.name, &endpoint.backend);
        let reply = read_reply(model, &call, payment, meter, sink).await;
        wait.since = None;
        let failure = reply.as_ref().err().map(|failure| failure.kind);
        meter.note_model_end(failure);
        self.record(endpoint, failure);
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
    use FailureKind::{Busy, Exhausted, NoAnswer, OverBudget, Rejected, Unfit};
    !matches!(kind, Rejected | Unfit | NoAnswer | Exhausted | Busy | OverBudget)
}

/// Whether the reply reached its limit on output.
fn is_cut(result: &Result<Reply, Failure>) -> bool {
    match result {
        Ok(reply) => reply.finish_reason == FinishReason::Length,
        Err(failure) => failure.kind == FailureKind::NoAnswer && failure.parameter == Some(Failure::OUTPUT_LIMIT),
    }
}

/// The output that the window has room for, if that is less than the prompt's own limit.
fn limit_for_window(prompt: &Prompt, window: Option<u64>) -> Result<Option<u32>, Failure> {
    let Some(window) = window else { return Ok(None) };
    let wanted = prompt.parameters.max_output_tokens.map_or(1, u64::from);
    let room = PromptSize::of(prompt).room(window, wanted);
    if room == 0 {
        return Err(FailureKind::TooLong.because(format!("not called, since its window holds {window} tokens")));
    }
    Ok(u32::try_from(room).ok().filter(|_| room < wanted))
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
