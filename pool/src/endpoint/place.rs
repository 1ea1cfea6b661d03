//! One place where a model runs, and the test call that tells whether it is up.

use super::{
    bill::Payment,
    health::{Health, Verdict},
    read::read_reply,
};
use crate::{
    Caller, Meter, Purpose,
    model::{self, Backend, Call, Model, ModelSpec},
    resources::Resources,
};
use atlas_router_core::{Failure, FailureKind, Prompt, Reply};
use std::{sync::Arc, time::Duration};
use tokio::{sync::OnceCell, time::timeout};

/// A prompt that no filter, feature or window can be the cause of failing.
const TEST_QUERY: &str = "Reply with the word OK.";
/// The least that every known server takes. A reasoning model that runs out has still shown that it works.
const TEST_OUTPUT_TOKENS: u32 = 16;
/// A working model writes so few tokens well within this.
const TEST_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Endpoint {
    /// The model's.
    pub name: String,
    pub spec: Arc<ModelSpec>,
    pub backend: Backend,
    pub(super) health: Arc<Health>,
    pub(super) resources: Arc<Resources>,
    model: Arc<OnceCell<Box<dyn Model>>>,
}

impl Endpoint {
    /// It takes over the health of one of `previous` at the same place, and its loaded model if nothing has changed.
    pub(super) fn new(
        name: &str,
        spec: &Arc<ModelSpec>,
        backend: &Backend,
        resources: &Arc<Resources>,
        previous: &[Arc<Self>],
    ) -> Self {
        let same_place = previous.iter().find(|previous| previous.backend.is_same_place(backend));
        let unchanged = same_place.filter(|previous| previous.backend == *backend);
        Self {
            name: name.into(),
            spec: spec.clone(),
            backend: backend.clone(),
            health: same_place.map(|previous| previous.health.clone()).unwrap_or_default(),
            resources: resources.clone(),
            model: unchanged.map(|previous| previous.model.clone()).unwrap_or_default(),
        }
    }

    pub async fn load(&self) -> Result<&dyn Model, Failure> {
        Ok(self.model.get_or_try_init(|| model::load(&self.backend)).await?.as_ref())
    }

    pub(super) fn call<'a>(&'a self, prompt: &'a Prompt, caller: &'a dyn Caller) -> Call<'a> {
        Call {
            prompt,
            lowered_limit: None,
            preamble: 0,
            shared_body: None,
            stream: self.spec.first_token_timeout.is_some(),
            caller,
            large_replies: &self.resources.large_replies,
            billable: Arc::default(),
        }
    }

    /// With nothing set aside.
    pub(super) fn payment(self: &Arc<Self>, caller: &Arc<dyn Caller>, purpose: Purpose) -> Payment {
        Payment {
            endpoint: self.clone(),
            caller: caller.clone(),
            purpose,
            reservation: Default::default(),
            permit: None,
        }
    }

    /// A call of the router's own, which is made whatever the endpoint's health. The caller pays for it.
    pub async fn try_out(
        self: &Arc<Self>,
        prompt: &Prompt,
        stream: bool,
        caller: &Arc<dyn Caller>,
    ) -> Result<Reply, Failure> {
        let mut call = self.call(prompt, caller.as_ref());
        call.stream |= stream;
        read_reply(self.load().await?, &call, self.payment(caller, Purpose::Test), &mut Meter::default(), None).await
    }

    /// Tells a model that is down from prompts that make it fail. It runs apart, so that no caller can cancel it.
    pub(super) async fn test(self: Arc<Self>, caller: Arc<dyn Caller>) {
        let mut limit = Some(TEST_OUTPUT_TOKENS);
        let mut failure = self.test_once(&caller, limit).await;
        // A gateway that turns the limit down has said nothing of the model behind it.
        if failure == Some(FailureKind::Rejected) {
            limit = None;
            failure = self.test_once(&caller, limit).await;
        }
        // A healthy server has a stray error now and then, and a caller can ask for any number of tests.
        if failure == Some(FailureKind::Broken) && self.health.is_in_doubt() {
            failure = self.test_once(&caller, limit).await;
        }
        self.report(self.health.record_test(failure), failure);
    }

    async fn test_once(
        self: &Arc<Self>,
        caller: &Arc<dyn Caller>,
        max_output_tokens: Option<u32>,
    ) -> Option<FailureKind> {
        let mut prompt = Prompt::from_query(TEST_QUERY);
        prompt.parameters.max_output_tokens = max_output_tokens;
        match timeout(TEST_TIMEOUT, self.try_out(&prompt, false, caller)).await {
            Ok(reply) => reply.err().map(|failure| failure.kind),
            Err(_) => Some(FailureKind::Timeout),
        }
    }

    pub(super) fn report(&self, verdict: Verdict, failure: Option<FailureKind>) {
        if let (Verdict::Closed(wait), Some(kind)) = (verdict, failure) {
            let endpoint = self.backend.to_string();
            tracing::warn!(
                model = self.name,
                endpoint,
                cause = kind.label(),
                "no calls go to this model there for {wait:.0?}"
            );
        }
    }
}
