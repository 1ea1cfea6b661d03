//! Route from start to finish, whole or as a stream.

use super::{Event, KeptQuery, Request, Routed, Routing, Service, choose, live::Live, metrics};
use crate::{
    refusal::{Cause, Result},
    tenant::Tenant,
};
use atlas_router_core::answer::Answer;
use atlas_router_policy::Path;
use std::sync::Arc;
use tokio::sync::mpsc;

/// Past this many unread events, the upstream is made to wait.
const STREAM_BUFFER: usize = 16;

pub(super) type Events = mpsc::Sender<Result<Event>>;

impl Service {
    pub async fn route(&self, tenant: &Tenant, request: Request) -> Result<Routed> {
        self.run(tenant, &request, None).await
    }

    /// Ends with `Event::Done` or an error. Dropping the receiver cancels the request.
    pub fn stream(self: Arc<Self>, tenant: Arc<Tenant>, request: Request) -> mpsc::Receiver<Result<Event>> {
        let (events, receiver) = mpsc::channel(STREAM_BUFFER);
        // A task of its own keeps the deadline running while the reader stalls.
        tokio::spawn(async move {
            tokio::select! {
                () = events.closed() => {}
                end = self.run(&tenant, &request, Some(&events)) => {
                    drop(request);
                    events.send(end.map(|routed| Event::Done(Box::new(routed)))).await.ok();
                }
            }
        });
        receiver
    }

    async fn run(&self, tenant: &Tenant, request: &Request, events: Option<&Events>) -> Result<Routed> {
        let counted = metrics::counter_of_refusals(Some(tenant));
        let sharing = self.tenants.load().by_name.len() > 1;
        let admitted = async {
            let deployment = self.admit(tenant, request)?;
            tenant.check_budget()?;
            let full = || Cause::Overloaded.because("the limit on requests in flight is reached");
            let slot = self.slots.take(&tenant.name, sharing).ok_or_else(full)?;
            Ok((slot, self.classify(&deployment, request).await?, deployment))
        };
        let (_slot, classification, deployment) = admitted.await.inspect_err(counted)?;
        let query = request.query(tenant, &classification, true);
        let (decision, probability) = choose(&deployment, tenant, &query).inspect_err(counted)?;
        self.retries.count_request();

        let routing = Routing::new(tenant, deployment.clone(), &query, &decision);
        let mut live = Live::new(self, tenant, request, routing, &decision.ranked, events, sharing);
        let chosen = deployment.engine.answer(&query, &decision, &mut live).await?;
        let routed = live.finish(chosen).await?;
        if tenant.settings.keep_queries_days > 0 {
            let (routing, pair) = (&routed.routing, Some(routed.routing.pair()));
            let step = routed.steps.iter().rfind(|step| step.thought.is_none() && step.pair.as_ref() == pair);
            let fair = routing.path != Path::Policy && routing.pair == decision.ranked[0].pair;
            let (usage, answer) = (step.map(|step| step.usage), Answer::in_reply(&routed.reply.text));
            let chance = fair.then_some(probability);
            self.kept.push(KeptQuery::new(tenant, routing, &request.prompt, usage.unwrap_or_default(), chance, answer));
        }
        Ok(routed)
    }
}
