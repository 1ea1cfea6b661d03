//! What a replica counts. Labels come from the tenants and the profile, never from a request.

use crate::{
    refusal::Cause,
    tenant::{Task, TaskChoice},
};
use atlas_router_core::{FailureKind, Usage};
use metrics::{Label, counter, describe_gauge, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

/// Seconds, from a decision in memory to a long generation.
const BUCKETS: [f64; 14] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];
/// Histograms hold their samples until they are swept, and nobody may be scraping.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

static EXPORTER: OnceLock<PrometheusHandle> = OnceLock::new();

/// Until this is called, nothing is counted.
pub fn install() -> anyhow::Result<()> {
    let exporter = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let exporter = EXPORTER.get_or_init(|| exporter);
    // An alert on an increase misses the first, unless the counter was there before.
    counter!("atlas_queries_not_kept_total").increment(0);
    counter!("atlas_steps_not_recorded_total").increment(0);
    counter!("atlas_stuck_tasks_total").increment(0);
    log_lines_dropped(0);
    describe_gauge!("atlas_saved_dollars", "An estimate, against the model that each request named or the default one");
    tokio::spawn(async {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            exporter.run_upkeep();
        }
    });
    Ok(())
}

pub fn is_installed() -> bool {
    EXPORTER.get().is_some()
}

pub fn render() -> String {
    EXPORTER.get().map(PrometheusHandle::render).unwrap_or_default()
}

/// The labels of one tenant's use of one pair.
pub struct Series<'a> {
    pub tenant: &'a Arc<str>,
    pub path: &'static str,
    pub pair: String,
}

impl Series<'_> {
    /// `call` is `route` or `decide`.
    pub fn served(&self, call: &'static str, latency: Duration, is_novel: bool) {
        counter!("atlas_requests_total", self.labels_with("call", call)).increment(1);
        let tenant = self.tenant.clone();
        histogram!("atlas_request_seconds", "tenant" => tenant, "path" => self.path, "call" => call).record(latency);
        if is_novel {
            counter!("atlas_novel_requests_total", "tenant" => self.tenant.clone()).increment(1);
        }
    }

    pub fn billed(&self, usage: Usage, cost_usd: f64) {
        counter!("atlas_tokens_total", self.labels_with("kind", "input")).increment(usage.input_tokens);
        counter!("atlas_tokens_total", self.labels_with("kind", "output")).increment(usage.output_tokens);
        // A counter holds whole numbers only.
        gauge!("atlas_spent_dollars", self.labels()).increment(cost_usd);
    }

    pub fn failed(&self, kind: FailureKind) {
        counter!("atlas_call_failures_total", self.labels_with("cause", kind.label())).increment(1);
    }

    fn labels(&self) -> Vec<Label> {
        let tenant = Label::new("tenant", self.tenant.clone());
        vec![tenant, Label::new("path", self.path), Label::new("pair", self.pair.clone())]
    }

    fn labels_with(&self, name: &'static str, value: &'static str) -> Vec<Label> {
        let mut labels = self.labels();
        labels.push(Label::new(name, value));
        labels
    }
}

pub fn saved(tenant: &Arc<str>, usd: f64) {
    gauge!("atlas_saved_dollars", "tenant" => tenant.clone()).increment(usd);
}

/// A task counts once its first step is answered, and each of its steps adds to the dollars.
pub fn step_of_task(tenant: &Arc<str>, step: &Task) {
    if !is_installed() {
        return;
    }
    let group = match step.choice {
        TaskChoice { is_control: true, .. } => "control",
        TaskChoice { control_share: 0.0, .. } => "none",
        _ => "routed",
    };
    let kind = if step.is_agent { "agent" } else { "question" };
    let labels = || vec![Label::new("tenant", tenant.clone()), Label::new("group", group), Label::new("kind", kind)];
    gauge!("atlas_task_dollars", labels()).increment(step.usd);
    if step.openings > 0 {
        counter!("atlas_tasks_total", labels()).increment(1);
    }
    if step.is_stuck {
        counter!("atlas_stuck_tasks_total").increment(1);
    }
}

/// `tenant` is `None` if the request was refused before that was known.
pub fn refused(tenant: Option<&Arc<str>>, cause: Cause) {
    let tenant = tenant.cloned().unwrap_or_default();
    counter!("atlas_errors_total", "tenant" => tenant, "cause" => cause.label()).increment(1);
}

pub fn query_not_kept() {
    counter!("atlas_queries_not_kept_total").increment(1);
}

pub fn step_not_recorded() {
    counter!("atlas_steps_not_recorded_total").increment(1);
}

pub fn log_lines_dropped(lines: u64) {
    counter!("atlas_log_lines_dropped_total").increment(lines);
}

pub fn database_is_up(up: bool) {
    gauge!("atlas_database_up").set(u8::from(up));
}
