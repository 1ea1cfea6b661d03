//! One model behind its limits: health, concurrency, timeouts and metering, the same for every back end.

mod bill;
mod health;
mod read;

pub use read::TextSink;

use crate::{
    Caller, Meter,
    limits::{Limiter, Permit},
    model::{self, Backend, Call, Model, ModelSpec},
    resources::Resources,
};
use atlas_router_core::{Failure, FailureKind, Prompt, PromptSize, Reply};
use health::{Admission, Health, Verdict};
use read::read_reply;
use std::{borrow::Cow, sync::Arc, time::Duration};
use tokio::{
    sync::{OnceCell, oneshot},
    time::{Instant, timeout},
};

/// A prompt that no filter, feature or window can be the cause of failing.
const TEST_QUERY: &str = "Reply with the word OK.";
/// The least that every known server takes. A reasoning model that runs out has still shown that it works.
const TEST_OUTPUT_TOKENS: u32 = 16;
/// A working model writes so few tokens well within this.
const TEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a probe may keep other calls away before a test call takes its place.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// A caller who leaves sooner has given the model no chance.
const FAIR_WAIT: Duration = Duration::from_millis(400);

pub(crate) struct Endpoint {
    pub name: String,
    pub spec: ModelSpec,
    model: Arc<OnceCell<Box<dyn Model>>>,
    health: Arc<Health>,
    calls: Limiter,
    resources: Arc<Resources>,
}

impl Endpoint {
    /// While the back end is the same, the loaded model and its health are those of `previous`.
    pub fn new(name: &str, spec: &ModelSpec, resources: &Arc<Resources>, previous: Option<&Self>) -> Self {
        let same = previous.filter(|previous| previous.spec.backend == spec.backend);
        Self {
            name: name.into(),
            spec: spec.clone(),
            model: same.map(|same| same.model.clone()).unwrap_or_default(),
            health: same.map(|same| same.health.clone()).unwrap_or_default(),
            calls: resources.calls_to(name, spec.max_concurrency),
            resources: resources.clone(),
        }
    }

    pub fn cooling(&self) -> Option<Duration> {
        self.health.wait()
    }

    pub async fn load(&self) -> Result<&dyn Model, Failure> {
        let missing = || FailureKind::NotReady.because("the pool gives it no base_url or local to run it with");
        let backend = self.spec.backend.as_ref().ok_or_else(missing)?;
        Ok(self.model.get_or_try_init(|| model::load(backend)).await?.as_ref())
    }

    /// A slot for one run of a pair. It is held across the pair's turns, so that a run is not refused halfway.
    pub fn reserve<'a>(self: &'a Arc<Self>, caller: &'a Arc<dyn Caller>) -> Result<Slot<'a>, Failure> {
        let busy = || FailureKind::Busy.because("not called, since it is at its concurrency limit");
        let permit = self.calls.try_acquire(caller.as_ref(), 1).ok_or_else(busy)?;
        Ok(Slot { endpoint: self, caller, _permit: permit })
    }

    fn call<'a>(&'a self, prompt: &'a Prompt, caller: &'a dyn Caller) -> Call<'a> {
        Call {
            prompt,
            preamble: 0,
            stream: self.spec.first_token_timeout.is_some(),
            allow_params: &self.spec.allow_params,
            caller,
            large_replies: &self.resources.large_replies,
            billable: Arc::default(),
        }
    }

    /// Tells a model that is down from prompts that make it fail. It runs apart, so that no caller can cancel it.
    async fn test(self: Arc<Self>, caller: Arc<dyn Caller>) {
        let mut limit = Some(TEST_OUTPUT_TOKENS);
        let mut failure = self.test_once(caller.as_ref(), limit).await;
        // A gateway that turns the limit down has said nothing of the model behind it.
        if failure == Some(FailureKind::Rejected) {
            limit = None;
            failure = self.test_once(caller.as_ref(), limit).await;
        }
        // A healthy server has a stray error now and then, and a caller can ask for any number of tests.
        if failure == Some(FailureKind::Broken) && self.health.is_in_doubt() {
            failure = self.test_once(caller.as_ref(), limit).await;
        }
        self.report(self.health.record_test(failure), failure);
    }

    async fn test_once(&self, caller: &dyn Caller, max_output_tokens: Option<u32>) -> Option<FailureKind> {
        let mut prompt = Prompt::from_query(TEST_QUERY);
        prompt.parameters.max_output_tokens = max_output_tokens;
        let mut bill = TestBill { endpoint: self, caller, meter: Meter::default() };
        let call = self.call(&prompt, caller);
        let reply =
            async { read_reply(self.load().await?, &self.name, &self.spec, &call, &mut bill.meter, None).await };
        match timeout(TEST_TIMEOUT, reply).await {
            Ok(reply) => reply.err().map(|failure| failure.kind),
            Err(_) => Some(FailureKind::Timeout),
        }
    }

    fn report(&self, verdict: Verdict, failure: Option<FailureKind>) {
        if let (Verdict::Closed(wait), Some(kind)) = (verdict, failure) {
            tracing::warn!(model = self.name, cause = kind.label(), "no calls go to this model for {wait:.0?}");
        }
    }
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

/// Is paid when it is dropped, so that a test call that is cut off is counted too.
struct TestBill<'a> {
    endpoint: &'a Endpoint,
    caller: &'a dyn Caller,
    meter: Meter,
}

impl Drop for TestBill<'_> {
    fn drop(&mut self) {
        let usage = self.meter.usage;
        self.caller.pay_for_test(&self.endpoint.name, usage, self.endpoint.spec.prices.cost(usage));
    }
}

pub(crate) struct Slot<'a> {
    pub endpoint: &'a Arc<Endpoint>,
    caller: &'a Arc<dyn Caller>,
    _permit: Permit,
}

impl Slot<'_> {
    /// One turn of the model. `preamble` is how many leading messages are the same in many calls.
    pub async fn complete(
        &self,
        prompt: &Prompt,
        preamble: usize,
        meter: &mut Meter,
        sink: Option<&dyn TextSink>,
    ) -> Result<Reply, Failure> {
        let Endpoint { name, spec, health, .. } = self.endpoint.as_ref();
        let model = self.endpoint.load().await?;
        let prompt = &fitted(prompt, spec.abilities.context_window)?;
        let admission = health.admit().map_err(|kind| kind.because("not called, since it is cooling down"))?;
        let _probe = (admission == Admission::Probe).then(|| self.watch_probe());
        let mut call = self.endpoint.call(prompt, self.caller.as_ref());
        call.preamble = preamble;
        call.stream |= sink.is_some();
        let mut wait = Wait { slot: self, since: Some(Instant::now()) };
        let reply = read_reply(model, name, spec, &call, meter, sink).await;
        wait.since = None;
        self.record(reply.as_ref().err().map(|failure| failure.kind));
        reply
    }

    fn record(&self, failure: Option<FailureKind>) {
        // A local model fails only by this machine's load or by the prompt.
        if matches!(self.endpoint.spec.backend, Some(Backend::Local(_))) {
            return;
        }
        let verdict = self.endpoint.health.record(failure);
        if verdict == Verdict::NeedsTest {
            self.endpoint.resources.tests.spawn(self.endpoint.clone().test(self.caller.clone()));
        }
        self.endpoint.report(verdict, failure);
    }

    /// Unless the probe succeeds in good time, a test call decides. The probe has ended when the result is dropped.
    fn watch_probe(&self) -> oneshot::Sender<()> {
        let (running, ended) = oneshot::channel();
        let endpoint = self.endpoint.clone();
        let caller = self.caller.clone();
        self.endpoint.resources.tests.spawn(async move {
            timeout(PROBE_PATIENCE, ended).await.ok();
            if endpoint.health.is_in_doubt() {
                endpoint.test(caller).await;
            }
        });
        running
    }
}

/// A call that its caller gives up on counts as timed out. Otherwise a model that hangs would outlast every deadline.
struct Wait<'a> {
    slot: &'a Slot<'a>,
    /// Until the call has ended.
    since: Option<Instant>,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= FAIR_WAIT) {
            self.slot.record(Some(FailureKind::Timeout));
        }
    }
}
