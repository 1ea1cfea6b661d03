//! What the service counts and logs. Labels come from the tenants and the profile, never from a request.

use super::{Routing, Step};
use crate::{
    refusal::{Cause, Refusal},
    tenant::Tenant,
};
use atlas_router_core::Pair;
use metrics::{Label, counter, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::{sync::OnceLock, time::Duration};

const BUCKETS: [f64; 14] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];

static EXPORTER: OnceLock<PrometheusHandle> = OnceLock::new();

/// Until this is called, nothing is counted.
pub fn install() -> anyhow::Result<()> {
    let exporter = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let exporter = EXPORTER.get_or_init(|| exporter);
    counter!("atlas_queries_not_kept_total").increment(0);
    // Histograms hold their samples until this runs, and nobody may be scraping.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            exporter.run_upkeep();
        }
    });
    Ok(())
}

pub fn render() -> String {
    EXPORTER.get().map(PrometheusHandle::render).unwrap_or_default()
}

fn labels(tenant: &Tenant, routing: &Routing, pair: &Pair, more: Option<(&'static str, &'static str)>) -> Vec<Label> {
    let (tenant, pair) = (Label::new("tenant", tenant.name.clone()), Label::new("pair", pair.to_string()));
    let path = Label::new("path", routing.path.label());
    [tenant, path, pair].into_iter().chain(more.map(|(name, value)| Label::new(name, value))).collect()
}

fn served(call: &'static str, tenant: &Tenant, routing: &Routing, latency: Duration) {
    counter!("atlas_requests_total", labels(tenant, routing, routing.pair(), Some(("call", call)))).increment(1);
    let labels =
        [Label::new("tenant", tenant.name.clone()), Label::new("path", routing.path.label()), Label::new("call", call)];
    histogram!("atlas_request_seconds", labels.to_vec()).record(latency);
    if routing.novelty.novel {
        counter!("atlas_novel_requests_total", "tenant" => tenant.name.clone()).increment(1);
    }
}

pub(super) fn decided(tenant: &Tenant, routing: &Routing, latency: Duration) {
    tracing::debug!(id = routing.id, path = routing.path.label(), pair = %routing.pair(), "decided");
    if EXPORTER.get().is_some() {
        served("decide", tenant, routing, latency);
    }
}

/// `best_pair_usd` is what the most accurate pair was expected to cost.
pub(super) fn routed(
    tenant: &Tenant,
    routing: &Routing,
    steps: &[Step],
    cause: Option<Cause>,
    best_pair_usd: f64,
    latency: Duration,
) {
    let cost_usd = steps.iter().fold(0.0, |sum, step| sum + step.cost_usd);
    let failures: Vec<_> = steps.iter().filter_map(|step| Some(step.failure.as_ref()?.kind.label())).collect();
    tracing::info!(
        id = routing.id,
        path = routing.path.label(),
        pair = %routing.pair(),
        cost_usd,
        ms = latency.as_millis() as u64,
        failures = (!failures.is_empty()).then(|| failures.join(",")),
        error = cause.map(Cause::label),
        "routed"
    );
    if EXPORTER.get().is_none() {
        return;
    }
    for (step, pair) in
        steps.iter().filter(|step| step.thought.is_none()).flat_map(|step| Some((step, step.pair.as_ref()?)))
    {
        let labels = |more| labels(tenant, routing, pair, more);
        counter!("atlas_tokens_total", labels(Some(("kind", "input")))).increment(step.usage.input_tokens);
        counter!("atlas_tokens_total", labels(Some(("kind", "output")))).increment(step.usage.output_tokens);
        // A counter holds whole numbers only.
        gauge!("atlas_spent_dollars", labels(None)).increment(step.cost_usd);
        if let Some(failure) = &step.failure {
            counter!("atlas_call_failures_total", labels(Some(("cause", failure.kind.label())))).increment(1);
        }
    }
    match cause {
        Some(cause) => refused(Some(tenant), cause),
        None => {
            served("route", tenant, routing, latency);
            gauge!("atlas_saved_dollars", "tenant" => tenant.name.clone()).increment(best_pair_usd - cost_usd);
        }
    }
}

pub fn counter_of_refusals(tenant: Option<&Tenant>) -> impl Fn(&Refusal) + Copy {
    move |refusal| refused(tenant, refusal.cause)
}

fn refused(tenant: Option<&Tenant>, cause: Cause) {
    let tenant = tenant.map_or_else(|| "".into(), |tenant| tenant.name.clone());
    counter!("atlas_errors_total", "tenant" => tenant, "cause" => cause.label()).increment(1);
}

pub(super) fn query_not_kept() {
    counter!("atlas_queries_not_kept_total").increment(1);
}

pub fn database_is_up(up: bool) {
    gauge!("atlas_database_up").set(u8::from(up));
}
