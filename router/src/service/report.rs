//! A finished request in the log and in the metrics.

use super::response::{Routing, Step};
use crate::{
    metrics::{self, Series},
    refusal::Cause,
    tenant::Tenant,
};
use atlas_router_core::Pair;
use std::time::Duration;

fn series<'a>(tenant: &'a Tenant, routing: &Routing, pair: &Pair) -> Series<'a> {
    Series { tenant: &tenant.name, path: routing.path.label(), pair: pair.to_string() }
}

pub(super) fn decided(tenant: &Tenant, routing: &Routing, latency: Duration) {
    tracing::debug!(id = routing.id, path = routing.path.label(), pair = %routing.pair(), "decided");
    if metrics::is_installed() {
        series(tenant, routing, routing.pair()).served("decide", latency, routing.novelty.novel);
    }
}

/// `outcome` is the estimate of the dollars saved, or why there was no answer.
pub(super) fn routed(
    tenant: &Tenant,
    routing: &Routing,
    steps: &[Step],
    outcome: Result<f64, Cause>,
    latency: Duration,
) {
    let routes = || steps.iter().filter(|step| step.thought.is_none());
    let failures: Vec<_> = routes().filter_map(|step| Some(step.failure.as_ref()?.kind.label())).collect();
    let causes: Vec<_> = routes()
        .filter_map(|step| Some(format!("{}: {}", step.pair.as_ref()?, step.failure.as_ref()?.summary())))
        .collect();
    let last_tried = routes().next_back().and_then(|step| step.pair.as_ref()).filter(|_| outcome.is_err());
    tracing::info!(
        id = routing.id,
        path = routing.path.label(),
        pair = %last_tried.unwrap_or(routing.pair()),
        cost_usd = steps.iter().fold(0.0, |sum, step| sum + step.cost_usd),
        ms = latency.as_millis() as u64,
        failures = (!failures.is_empty()).then(|| failures.join(",")),
        causes = (!causes.is_empty()).then(|| causes.join("; ")),
        error = outcome.err().map(Cause::label),
        "routed"
    );
    if !metrics::is_installed() {
        return;
    }
    for step in routes() {
        let Some(pair) = &step.pair else { continue };
        let series = series(tenant, routing, pair);
        series.billed(step.usage, step.cost_usd);
        if let Some(failure) = &step.failure {
            series.failed(failure.kind);
        }
    }
    match outcome {
        Ok(saved_usd) => {
            series(tenant, routing, routing.pair()).served("route", latency, routing.novelty.novel);
            metrics::saved(&tenant.name, saved_usd);
        }
        Err(cause) => metrics::refused(Some(&tenant.name), cause),
    }
}
