//! Traces, as a collector decodes them with OpenTelemetry's own protos.

use crate::harness::*;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::any_value,
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use std::sync::Arc;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLERS_SPAN: &str = "00f067aa0ba902b7";

/// Takes OTLP over HTTP and over gRPC, at one address.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<ExportTraceServiceRequest>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().push(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

impl Collector {
    /// Tells the site's servers of it.
    async fn start(site: &mut Site) -> Self {
        let collector = Self::default();
        let received = collector.0.clone();
        let receive = async move |body: bytes::Bytes| received.lock().push(Message::decode(body).unwrap());
        let app = tonic::service::Routes::new(TraceServiceServer::new(collector.clone())).into_axum_router();
        let app = app.route("/v1/traces", axum::routing::post(receive));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        site.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())));
        site.env.push(("OTEL_BSP_SCHEDULE_DELAY", "50".into()));
        tokio::spawn(async { axum::serve(listener, app).await });
        collector
    }

    /// In order of their starts, once a request's own has come.
    async fn spans(&self) -> Vec<Span> {
        let spans = || -> Vec<Span> {
            let resources = self.0.lock().clone().into_iter().flat_map(|export| export.resource_spans);
            resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
        };
        eventually("a request's span arrives", async || spans().iter().any(|span| span.name == "Route")).await;
        let mut spans = spans();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }
}

fn attribute(span: &Span, key: &str) -> Value {
    let found = span.attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text.into(),
        Some(any_value::Value::IntValue(number)) => number.into(),
        Some(any_value::Value::DoubleValue(number)) => number.into(),
        _ => Value::Null,
    }
}

fn under_caller(text: &str, flags: &str) -> tonic::Request<v1::RouteRequest> {
    with_header(query(text), "traceparent", &format!("00-{TRACE}-{CALLERS_SPAN}-{flags}"))
}

#[tokio::test]
async fn a_request_is_a_span_under_its_caller_with_a_child_for_each_call_and_no_text() {
    for protocol in ["http/protobuf", "grpc"] {
        let script = |request: &Value| match last_text(request) {
            "Total 7654321" => Act::call("calculator", json!({"expression": "7654321 + 1"})),
            _ => Act::billed("It is 7654322.", 100, 10),
        };
        let upstream = Upstream::scripted(script).await;
        let mut site = Site::new(&upstream, "api_key_env = 'KEY'", "").await;
        site.env = vec![("KEY", "upstream-secret".into()), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into())];
        site.prefer_tool("builtin = 'calculator'").await;
        let collector = Collector::start(&mut site).await;
        let server = site.serve().await;
        server.route(under_caller("Not sampled", "00")).await.unwrap();
        let routed = server.route(under_caller("Total 7654321", "01")).await.unwrap();

        let spans = collector.spans().await;
        let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
        assert_eq!(names, ["Route", "chat small", "execute_tool t", "chat small"]);
        let (request, calls) = spans.split_first().unwrap();
        assert_eq!([hex::encode(&request.trace_id), hex::encode(&request.parent_span_id)], [TRACE, CALLERS_SPAN]);
        let decision = ["atlas.id", "atlas.path", "atlas.pair", "atlas.alpha"].map(|key| attribute(request, key));
        assert_eq!(json!(decision), json!([routed.id, "fast", "small + t", 0.1]));
        for call in calls {
            assert!(call.parent_span_id == request.span_id && call.end_time_unix_nano <= request.end_time_unix_nano);
        }
        let last = ["operation.name", "provider.name", "usage.input_tokens", "usage.output_tokens"];
        assert_eq!(
            json!(last.map(|key| attribute(&calls[2], &format!("gen_ai.{key}")))),
            json!(["chat", "openai", 100, 10])
        );
        let billed_usd: f64 = calls.iter().filter_map(|call| attribute(call, "atlas.cost_usd").as_f64()).sum();
        assert_near(billed_usd, upstream.bill("small") as f64 / 1e6 - 110.0 / 1e6);
        assert_has(&upstream.last_header("traceparent").unwrap(), &hex::encode(&request.span_id));
        let sent = format!("{:?}", collector.0.lock());
        assert!(sent.contains("atlas-router") && !sent.contains("Total") && !sent.contains("secret"));
        assert!(!sent.contains("It is") && !sent.contains("+ 1"));
    }
}

#[tokio::test]
async fn a_failed_call_is_marked_and_does_not_quote_its_upstream() {
    let mut site = Site::new(&Upstream::start().await, "upstream_name = '500'", "").await;
    let collector = Collector::start(&mut site).await;
    let server = site.serve().await;
    server.route(query(CAPITAL)).await.unwrap();
    let spans = collector.spans().await;
    let errors: Vec<_> = spans.iter().map(|span| attribute(span, "error.type").is_string()).collect();
    assert_eq!(errors, [false, true, false]);
    assert_eq!(spans[1].status.as_ref().unwrap().message, attribute(&spans[1], "error.type"));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_request() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    site.env = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".into()),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "4".into()),
        ("OTEL_BSP_SCHEDULE_DELAY", "1".into()),
    ];
    let server = site.serve().await;
    for _ in 0..50 {
        assert_eq!(model(&server.route(query(PRODUCT)).await.unwrap().pair), "large");
    }
    assert_has(&server.log(), "dropp");

    site.env.push(("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json".into()));
    assert_has(&site.fails("serve --listen 127.0.0.1:0 --profile main.profile").await, "http/protobuf or grpc");
}
