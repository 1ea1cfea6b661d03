//! The `Router` service.

use super::{auth::Ticket, requests, responses};
use crate::{
    control::{Control, Graded},
    refusal::{Cause, Result as Refusable},
    service::{self, Admission, RequestId, Rpc, Service},
    tenant::Principal,
};
use atlas_router_proto::v1::{self, router_server::Router};
use futures::stream::BoxStream;
use std::sync::Arc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Extensions, Request, Response, Status};

pub struct RouterService {
    service: Arc<Service>,
    /// `None` for a single request in process.
    control: Option<Arc<Control>>,
}

impl RouterService {
    pub(super) fn behind_auth(control: Arc<Control>) -> Self {
        Self { service: control.service.clone(), control: Some(control) }
    }

    /// For a caller in this process, who is trusted.
    pub fn in_process(service: Arc<Service>) -> Self {
        Self { service, control: None }
    }

    fn control(&self) -> Refusable<&Control> {
        self.control.as_deref().ok_or_else(|| Cause::NotReady.because("there is no database"))
    }

    /// Completes what `AuthLayer` began, now that the message has said which tenant it is `named` for.
    fn admit(&self, extensions: &mut Extensions, named: &str, rpc: Rpc) -> Refusable<Admission> {
        let bytes = match extensions.remove::<Arc<Ticket>>().and_then(Arc::into_inner) {
            Some(Ticket::Admitted(admission)) => {
                self.service.tenant(&Principal::Tenant(admission.tenant.name.clone()), named)?;
                return Ok(admission);
            }
            Some(Ticket::Trusted(memory)) => memory.bytes(),
            None if self.control.is_none() => 0,
            None => return Err(Cause::Internal.because("the call has not been admitted")),
        };
        let mut admission = self.service.admit(&self.service.tenant(&Principal::Trusted, named)?, rpc)?;
        admission.memory.hold(bytes).map_err(|refusal| admission.counted(refusal))?;
        Ok(admission)
    }

    async fn read(&self, request: Request<v1::RouteRequest>, rpc: Rpc) -> Refusable<(Admission, service::Request)> {
        let (metadata, mut extensions, wire) = request.into_parts();
        let admission = self.admit(&mut extensions, &wire.tenant, rpc)?;
        let tenant = admission.tenant.clone();
        let deployment = self.service.current().map_err(|refusal| admission.counted(refusal))?;
        let read = move || requests::route(wire, &metadata, &tenant, &deployment);
        let request = self.service.in_proportion(&admission, read).await;
        let request = request.map_err(|refusal| admission.counted(refusal))?;
        Ok((admission, request))
    }
}

#[tonic::async_trait]
impl Router for RouterService {
    async fn route(&self, request: Request<v1::RouteRequest>) -> Result<Response<v1::RouteResponse>, Status> {
        let (admission, request) = self.read(request, Rpc::Route).await?;
        let routed = self.service.route(admission, request).await?;
        let unsent = routed.unsent.clone();
        let mut response = Response::new(responses::routed(routed));
        response.extensions_mut().insert(unsent);
        Ok(response)
    }

    type RouteStreamStream = BoxStream<'static, Result<v1::RouteEvent, Status>>;

    async fn route_stream(
        &self,
        request: Request<v1::RouteRequest>,
    ) -> Result<Response<Self::RouteStreamStream>, Status> {
        let (admission, request) = self.read(request, Rpc::Route).await?;
        let events = ReceiverStream::new(self.service.clone().stream(admission, request));
        let events = events.filter_map(|event| event.map(responses::event).map_err(Status::from).transpose());
        Ok(Response::new(Box::pin(events)))
    }

    async fn decide(&self, request: Request<v1::DecideRequest>) -> Result<Response<v1::DecideResponse>, Status> {
        let (admission, request) = self.read(request.map(requests::as_route), Rpc::Decide).await?;
        Ok(responses::decided(self.service.decide(admission, request).await?).into())
    }

    async fn think(&self, request: Request<v1::ThinkRequest>) -> Result<Response<v1::ThinkResponse>, Status> {
        let (metadata, extensions, wire) = request.into_parts();
        let v1::ThinkRequest { query, messages, alpha, tenant, profile_version, attempts, max_cost_usd } = wire;
        let asked = v1::RouteRequest { query, messages, alpha, tenant, max_cost_usd, ..Default::default() };
        let (admission, request) = self.read(Request::from_parts(metadata, extensions, asked), Rpc::Think).await?;
        let counted = |refusal| admission.counted(refusal);
        let attempts = attempts.into_iter().map(requests::attempt).collect::<Refusable<_>>().map_err(counted)?;
        let next = self.service.think(&admission, request, &profile_version, attempts).await.map_err(counted)?;
        Ok(responses::next_action(next).into())
    }

    async fn feedback(&self, request: Request<v1::FeedbackRequest>) -> Result<Response<v1::FeedbackResponse>, Status> {
        let (_, mut extensions, wire) = request.into_parts();
        let graded = Graded::of(&wire.id, &wire.session, wire.only_ungraded)?;
        let admission = self.admit(&mut extensions, graded.tenant(&wire.tenant)?, Rpc::Feedback)?;
        let kept = self.control()?.grade(&admission.tenant, graded, requests::grade(&wire)?).await?;
        Ok(v1::FeedbackResponse { kept }.into())
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Result<Response<v1::ExplainResponse>, Status> {
        let (_, mut extensions, wire) = request.into_parts();
        let id = RequestId::parse(&wire.id)?;
        let admission = self.admit(&mut extensions, id.tenant, Rpc::Feedback)?;
        let explanation = self.control()?.explain(&admission.tenant, &id).await?;
        Ok(v1::ExplainResponse { json: explanation.to_string() }.into())
    }
}
