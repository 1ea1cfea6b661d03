//! What `learn` has found of agents' tasks, for people and as JSON.

use crate::{cli::output::table, tenant::DEFAULT};
use atlas_router_core::Alpha;
use atlas_router_offline::{
    figures::{dollars, percent},
    learn::{AgentCounts, Judged, Live},
};
use atlas_router_policy::tasks::{Beliefs, FEWEST_GRADED};
use atlas_router_profiler::tasks::{Evidence, TaskProfile};
use serde_json::{Value, json};

pub(super) struct Agents<'a> {
    pub profile: Option<&'a TaskProfile>,
    pub counts: &'a AgentCounts,
    pub live: &'a Live,
    pub default_model: Option<&'a str>,
}

/// One tenant's tasks that named one model, or none.
struct Finding<'a> {
    tenant: &'a str,
    usual: Option<&'a str>,
    evidence: &'a Evidence,
    /// Which of them gets the tasks, at the tenant's alpha.
    best: Option<&'a str>,
    is_compared: bool,
}

impl Agents<'_> {
    fn findings(&self) -> Vec<Finding<'_>> {
        let mut findings = Vec::new();
        let Some(profile) = self.profile else { return findings };
        for (tenant, by_name) in profile.evidence.iter().filter(|(tenant, _)| profile.covers(tenant)) {
            let rules = self.live.tenants.get(tenant).map(|rules| rules.constraints.clone()).unwrap_or_default();
            let alpha = rules.bounded(rules.alpha.unwrap_or(Alpha::DEFAULT));
            for (named, evidence) in by_name {
                let usual = if named.is_empty() { self.default_model } else { Some(&**named) };
                let models: Vec<&str> =
                    evidence.keys().map(String::as_str).filter(|it| rules.may_use.allows_model(it)).collect();
                let beliefs = Beliefs::new(models.iter().copied(), Some(evidence), alpha);
                let at = models.iter().position(|model| Some(*model) == usual);
                let best = at.map(|at| models[beliefs.best(at)]).or(usual);
                findings.push(Finding { tenant, usual, evidence, best, is_compared: beliefs.proven().len() > 1 });
            }
        }
        findings
    }

    pub fn as_json(&self) -> Value {
        let finding = |Finding { tenant, usual, evidence, best, .. }: Finding| json!({"tenant": tenant, "usual_model": usual, "model": best, "evidence": evidence});
        let findings: Vec<Value> = self.findings().into_iter().map(finding).collect();
        let mut json = json!(self.counts);
        json["tenants"] = findings.into();
        json
    }

    /// `None` if there has been no agent.
    pub fn in_words(&self) -> Option<String> {
        let AgentCounts { tasks, graded, steps_left_out: steps, judge } = self.counts;
        let Judged { model_labelled, left, cost_usd } = judge;
        if tasks + steps == 0 {
            return None;
        }
        let mut lines = vec![format!("Agents' whole tasks: {tasks}. With a grade: {graded}.")];
        if *steps > 0 {
            lines.push(format!("{steps} requests were not replayed: they are steps, and one says little of its task."));
        }
        if model_labelled + left > 0 {
            let paid = dollars(*cost_usd);
            lines.push(format!("{model_labelled} grades are model-labelled. This run paid the judge {paid}, and left {left} tasks for the next."));
        }
        let findings = self.findings();
        lines.extend(findings.iter().map(Finding::in_words));
        if !findings.iter().any(|finding| finding.is_compared) {
            let tenant = findings.first().map_or(DEFAULT, |finding| finding.tenant);
            lines.push(format!(
                "No agent moves to another model until that and the default one have {FEWEST_GRADED} graded tasks each. To get them:\n  \
                 atlas-router tenant set {tenant} --exploration 0.3\n\
                 and grade tasks with `feedback`, or keep their queries and give `learn` a --judge."
            ));
        }
        Some(lines.join("\n"))
    }
}

impl Finding<'_> {
    fn in_words(&self) -> String {
        let mut rows = Vec::new();
        for (model, stats) in self.evidence {
            let success = if stats.score.count > 0.0 { percent(stats.score.mean) } else { String::new() };
            rows.push([model.clone(), format!("{:.0}", stats.score.count), success, dollars(stats.cost_usd.mean)]);
        }
        let verdict = match (self.best, self.usual) {
            (Some(best), Some(usual)) if best != usual => format!(" go to {best}, in place of {usual}"),
            (Some(best), _) => format!(" stay on {best}"),
            _ => String::new(),
        };
        let table = table(["model", "graded tasks", "success", "cost of a task"], rows);
        format!("The tasks of the tenant {}{verdict}:\n{table}", self.tenant)
    }
}
