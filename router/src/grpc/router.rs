//! The `Router` service.

use super::{header, requests, responses};
use crate::{
    control::Control,
    refusal::Result as Refusable,
    service::{self, Service, metrics, tenant_of_id},
    tenant::Tenant,
};
use atlas_router_proto::v1::{self, router_server::Router};
use futures::stream::BoxStream;
use std::sync::Arc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status, metadata::MetadataMap};

pub struct RouterService {
    pub service: Arc<Service>,
    /// `None` for a single request in process.
    pub control: Option<Arc<Control>>,
}

impl RouterService {
    fn tenant(&self, metadata: &MetadataMap, named: &str) -> Refusable<Arc<Tenant>> {
        self.service.tenant(header(metadata, "authorization"), named)
    }

    fn to_route(&self, request: Request<v1::RouteRequest>) -> Refusable<(Arc<Tenant>, service::Request)> {
        let (metadata, _, wire) = request.into_parts();
        let tenant = self.tenant(&metadata, &wire.tenant)?;
        let request = requests::route(wire, &metadata).inspect_err(metrics::counter_of_refusals(Some(&tenant)))?;
        Ok((tenant, request))
    }
}

#[tonic::async_trait]
impl Router for RouterService {
    async fn route(&self, request: Request<v1::RouteRequest>) -> Result<Response<v1::RouteResponse>, Status> {
        let (tenant, request) = self.to_route(request)?;
        Ok(responses::routed(self.service.route(&tenant, request).await?).into())
    }

    type RouteStreamStream = BoxStream<'static, Result<v1::RouteEvent, Status>>;

    async fn route_stream(
        &self,
        request: Request<v1::RouteRequest>,
    ) -> Result<Response<Self::RouteStreamStream>, Status> {
        let (tenant, request) = self.to_route(request)?;
        let events = ReceiverStream::new(self.service.clone().stream(tenant, request));
        Ok(Response::new(Box::pin(
            events.filter_map(|event| event.map(responses::event).map_err(Status::from).transpose()),
        )))
    }

    async fn decide(&self, request: Request<v1::DecideRequest>) -> Result<Response<v1::DecideResponse>, Status> {
        let (metadata, _, wire) = request.into_parts();
        let tenant = self.tenant(&metadata, &wire.tenant)?;
        let request = requests::decide(wire, &metadata).inspect_err(metrics::counter_of_refusals(Some(&tenant)))?;
        Ok(responses::decided(self.service.decide(&tenant, request).await?).into())
    }

    async fn feedback(&self, request: Request<v1::FeedbackRequest>) -> Result<Response<v1::FeedbackResponse>, Status> {
        let (metadata, _, wire) = request.into_parts();
        let tenant = self.tenant(&metadata, tenant_of_id(&wire.id)?)?;
        let control = self.control.as_ref().ok_or_else(|| Status::failed_precondition("there is no database"))?;
        control.grade(&tenant, &wire.id, requests::grade(&wire)?).await?;
        Ok(v1::FeedbackResponse {}.into())
    }
}
