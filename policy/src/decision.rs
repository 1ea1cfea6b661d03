//! What the decision core is asked, and what it decides.

use crate::{Exclusion, planner::PlannerModel, terms::Estimate};
use atlas_router_core::{Alpha, Mode, Needs, Pair, Prompt};
use atlas_router_profiler::Classification;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Fast,
    Policy,
    Planner,
    Fallback,
    /// The caller chose the model, or it is the default one.
    Named,
    /// The conversation is in the control group, and is served as if there were no router.
    Control,
    /// The model was chosen for a whole task, whatever its text.
    Task,
}

impl Path {
    pub fn label(self) -> &'static str {
        match self {
            Self::Fast => "fast",
            Self::Policy => "policy",
            Self::Planner => "planner",
            Self::Fallback => "fallback",
            Self::Named => "named",
            Self::Control => "control",
            Self::Task => "task",
        }
    }

    pub fn is_unrouted(self) -> bool {
        matches!(self, Self::Named | Self::Control)
    }
}

pub struct Query<'a> {
    pub prompt: &'a Prompt,
    pub classification: &'a Classification,
    pub needs: Needs,
    pub alpha: Alpha,
    pub mode: Mode,
    pub max_cost_usd: Option<f64>,
    pub max_latency_ms: Option<f64>,
    /// Those that have read the most come first.
    pub seen: Vec<Seen>,
    /// The pairs will be run here, so the policy is an option.
    pub will_run: bool,
    /// The caller reads the text as it comes.
    pub is_streamed: bool,
    /// `None` unless there is one that this request may use.
    pub planner: Option<PlannerModel<'a>>,
    /// In the mode auto, a novel query goes to the planner.
    pub plans_novel: bool,
    /// Pairs whose tools may write are an option.
    pub may_write: bool,
    /// The model that the request names and the default one. They would get a long prompt without the router too.
    pub accustomed_models: [Option<&'a str>; 2],
}

impl<'a> Query<'a> {
    /// With no limits, and nothing known of caches.
    pub fn new(prompt: &'a Prompt, classification: &'a Classification, needs: Needs, alpha: Alpha, mode: Mode) -> Self {
        Self {
            prompt,
            classification,
            needs,
            alpha,
            mode,
            max_cost_usd: None,
            max_latency_ms: None,
            seen: Vec::new(),
            will_run: true,
            is_streamed: false,
            planner: None,
            plans_novel: false,
            may_write: true,
            accustomed_models: [None; 2],
        }
    }
}

/// The start of this conversation, which a pair has lately read.
pub struct Seen {
    pub pair: Pair,
    pub tokens: u64,
    /// It was an earlier step toward the same question.
    pub includes_question: bool,
}

pub struct Decision {
    pub path: Path,
    /// Every pair that can serve, in the order in which to try them. Never empty.
    pub ranked: Vec<Estimate>,
    /// The others that were considered.
    pub ruled_out: Vec<(usize, Exclusion)>,
    /// The first is there because a tool loop is under way on it.
    pub keeps_loop: bool,
}

impl Decision {
    /// It leaves the decision as it is, and says so, if no pair would be left.
    pub fn try_rule_out(&mut self, exclusion: Exclusion, applies_to: impl Fn(usize) -> bool) -> bool {
        let excluded: Vec<usize> = self.ranked.iter().map(|it| it.pair).filter(|pair| applies_to(*pair)).collect();
        if excluded.len() == self.ranked.len() {
            return false;
        }
        self.keeps_loop &= !excluded.contains(&self.ranked[0].pair);
        self.ranked.retain(|estimate| !excluded.contains(&estimate.pair));
        self.ruled_out.extend(excluded.into_iter().map(|pair| (pair, exclusion)));
        true
    }
}
