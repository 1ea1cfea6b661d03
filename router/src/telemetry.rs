//! Where spans go: to an OTLP collector, if the standard `OTEL_*` variables name one.
//!
//! They wait in a bounded queue for a thread of their own, so a collector that is slow or down holds up no request.

use anyhow::{Context, bail};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};
use std::{env, sync::OnceLock, time::Duration};
use tonic::transport::ClientTlsConfig;

const NAME: &str = "atlas-router";
/// For the last spans, when the server stops. A collector that is down must not keep it from that.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

static TRACING: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// `None` unless spans are exported.
pub fn tracer() -> Option<&'static SdkTracer> {
    TRACING.get().map(|(_, tracer)| tracer)
}

pub fn install() -> anyhow::Result<()> {
    let has_endpoint = otlp_variable("ENDPOINT").is_some();
    let is_wanted = match variable("OTEL_TRACES_EXPORTER").as_deref() {
        None => has_endpoint,
        Some("otlp") => true,
        Some("none") => false,
        Some(other) => bail!("OTEL_TRACES_EXPORTER must be otlp or none, not {other}"),
    };
    if !is_wanted || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
        return Ok(());
    }
    // Both kinds of exporter use the process's choice of cryptography.
    atlas_router_pool::crypto_provider().install_default().ok();
    let exporter = match otlp_variable("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => SpanExporter::builder().with_http().build(),
        Some("grpc") => {
            SpanExporter::builder().with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
        }
        Some(other) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {other}"),
    };
    let exporter = exporter.context("the OTEL_EXPORTER_OTLP variables cannot be used")?;
    let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build();
    let tracer = provider.tracer(NAME);
    TRACING.get_or_init(|| (provider, tracer));
    Ok(())
}

/// Sends the spans that wait.
pub async fn finish() {
    if let Some((provider, _)) = TRACING.get() {
        tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(FLUSH_PATIENCE)).await.ok();
    }
}

fn resource() -> Resource {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name"));
    if is_named { resource.build() } else { resource.with_service_name(NAME).build() }
}

/// The one for traces comes before the one for all signals.
fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// In lower case. OpenTelemetry takes an empty one for unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}
