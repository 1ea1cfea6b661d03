//! A request as spans: its own, with the decision, and a child for each call, by OpenTelemetry's `gen_ai` conventions.
//!
//! Every value comes from the pool, the tenants or the router. None comes from a request, a reply or a key.

use super::{admission::Admission, choice::Choice, request::Request, response::Routing};
use crate::{
    refusal::{Cause, Refusal},
    telemetry,
};
use atlas_router_core::{Dialect, Pair, Usage};
use atlas_router_pool::{Activity, Backend, Callee};
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracer};
use std::{collections::HashMap, time::SystemTime};

const TRACEPARENT: &str = "traceparent";

/// The request's span, which ends when this is dropped.
pub(super) struct Trace {
    tracer: &'static SdkTracer,
    context: Context,
}

impl Request {
    /// From now on, upstreams are told of the request's span in the place of the caller's.
    pub(super) fn begin_trace(&mut self, name: &'static str, admission: &Admission) {
        let Some(tracer) = telemetry::tracer() else { return };
        let traceparent = &mut self.prompt.parameters.traceparent;
        let mut headers: HashMap<String, String> =
            traceparent.take().map(|it| (TRACEPARENT.into(), it)).into_iter().collect();
        let propagator = TraceContextPropagator::new();
        let caller = propagator.extract_with_context(&Context::new(), &headers);
        let span = tracer
            .span_builder(name)
            .with_kind(SpanKind::Server)
            .with_start_time(SystemTime::now() - admission.arrived.elapsed())
            .with_attributes([KeyValue::new("atlas.tenant", admission.tenant.name.clone())])
            .start_with_context(tracer, &caller);
        let is_sampled = span.is_recording();
        let context = Context::new().with_span(span);
        propagator.inject_context(&context, &mut headers);
        *traceparent = headers.remove(TRACEPARENT);
        self.trace = is_sampled.then_some(Trace { tracer, context });
    }

    /// For a refusal that comes before any call.
    pub(super) fn traced(&self, refusal: Refusal) -> Refusal {
        if let Some(trace) = &self.trace {
            trace.note_end(Err(refusal.cause), 0.0);
        }
        refusal
    }
}

impl Trace {
    pub fn note_choice(&self, choice: &Choice, id: &str) {
        let span = self.context.span();
        span.set_attributes([
            KeyValue::new("atlas.id", id.to_owned()),
            KeyValue::new("atlas.path", choice.decision.path.label()),
            KeyValue::new("atlas.alpha", choice.alpha.get()),
            KeyValue::new("atlas.profile_version", choice.deployment.version.clone()),
        ]);
        if let Some(classification) = choice.classification.filter(|_| choice.is_by_text()) {
            span.set_attribute(KeyValue::new("atlas.cluster", classification.placement.cluster() as i64));
            span.set_attribute(KeyValue::new("atlas.novelty", classification.novelty.quantile));
        }
    }

    pub fn note_end(&self, answering: Result<&Routing, Cause>, cost_usd: f64) {
        let span = self.context.span();
        span.set_attribute(KeyValue::new("atlas.cost_usd", cost_usd));
        match answering {
            Ok(routing) => span.set_attributes([
                KeyValue::new("atlas.pair", routing.pair().to_string()),
                KeyValue::new("atlas.reason", routing.reason()),
            ]),
            Err(cause) => {
                span.set_attribute(KeyValue::new("error.type", cause.label()));
                span.set_status(Status::error(cause.label()));
            }
        }
    }

    /// `pair` is the one whose run made the call.
    pub fn add(&self, Activity { callee, started, ended, failure }: Activity, pair: &Pair) {
        let (operation, target, kind, mut attributes) = match callee {
            Callee::Model { name, backend, usage, usd } => {
                let model = upstream_name(&backend, &name).to_owned();
                let mut attributes = of_server(&backend);
                attributes.extend(of_usage(usage));
                attributes.push(KeyValue::new("gen_ai.request.model", model.clone()));
                attributes.extend([KeyValue::new("atlas.model", name), KeyValue::new("atlas.cost_usd", usd)]);
                ("chat", model, SpanKind::Client, attributes)
            }
            Callee::Tool => {
                let tool = pair.tool.clone().unwrap_or_default();
                ("execute_tool", tool.clone(), SpanKind::Internal, vec![KeyValue::new("gen_ai.tool.name", tool)])
            }
        };
        attributes.push(KeyValue::new("gen_ai.operation.name", operation));
        let builder = self.tracer.span_builder(format!("{operation} {target}")).with_kind(kind);
        let mut span =
            builder.with_start_time(started).with_attributes(attributes).start_with_context(self.tracer, &self.context);
        if let Some(failure) = failure.or(ended.is_none().then_some(Cause::Cancelled.label())) {
            span.set_attribute(KeyValue::new("error.type", failure));
            span.set_status(Status::error(failure));
        }
        span.end_with_timestamp(ended.unwrap_or_else(SystemTime::now));
    }
}

fn upstream_name<'a>(backend: &'a Backend, name_in_pool: &'a str) -> &'a str {
    match backend {
        Backend::Remote(remote) => &remote.place.upstream_name,
        Backend::Local(_) => name_in_pool,
    }
}

/// The conventions take the provider's name for the kind of its API, whoever runs the server.
fn of_server(backend: &Backend) -> Vec<KeyValue> {
    let provider = |name| KeyValue::new("gen_ai.provider.name", name);
    let Backend::Remote(remote) = backend else { return vec![provider("local")] };
    let url = &remote.place.base_url;
    vec![
        provider(if remote.rules.dialect == Dialect::Anthropic { "anthropic" } else { "openai" }),
        KeyValue::new("server.address", url.host_str().unwrap_or_default().to_owned()),
        KeyValue::new("server.port", i64::from(url.port_or_known_default().unwrap_or_default())),
    ]
}

fn of_usage(usage: Usage) -> [KeyValue; 4] {
    [
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
    ]
    .map(|(name, tokens)| KeyValue::new(name, tokens as i64))
}
