//! Why a request is served as it is, in the words that `Decide`, traces and `explain` all give.

use super::{
    choice::{Basis, Choice, Draw},
    response::Routing,
};
use atlas_router_policy::{Mode, Path};

impl Routing {
    /// Why its pair answers.
    pub fn reason(&self) -> &'static str {
        let follows_ranking = !matches!(self.path, Path::Policy | Path::Planner);
        if follows_ranking && self.pair != self.first_pair {
            return "the pairs that were ranked before it failed, or would have passed a limit on cost";
        }
        self.first_reason
    }
}

impl Choice<'_> {
    /// Why the path was taken, and the first pair is first.
    pub fn reason(&self) -> &'static str {
        let is_novel = self.classification.is_some_and(|classification| classification.novelty.novel);
        let is_mode = |mode| matches!(&self.basis, Basis::Ranked(query) if query.mode == mode);
        let first = &self.decision.ranked[0];
        let is_passed_over = self.decision.ranked.iter().any(|other| other.utility > first.utility);
        match self.decision.path {
            Path::Control => "the conversation is in the control group",
            _ if self.is_moved => "the tool loop was stuck, so it moved to the most accurate model",
            _ if matches!(self.draw, Draw::Explored { .. }) => "drawn at random, to explore",
            _ if self.decision.keeps_loop => "a tool loop is under way on this model",
            Path::Named if self.deployment.pair(first.pair).model == self.request.options.model => {
                "the request named this model"
            }
            Path::Named => "no profile routes this request, so the default model answers",
            Path::Task => "the model that graded tasks speak for, or the usual one until they do",
            Path::Planner if is_mode(Mode::Planner) => "the mode is planner",
            Path::Planner => "the query is unfamiliar, and its tenant has those planned",
            Path::Policy if is_mode(Mode::Policy) => "the mode is policy, which weighs the answers of one pair or more",
            Path::Policy => "the query is unfamiliar, so the policy weighs the answers of one pair or more",
            _ if is_passed_over => "the pairs of higher utility are too slow, or cost more than the tenant has left",
            Path::Fast => "the best utility in the query's clusters",
            Path::Fallback if is_novel => {
                "the query is unfamiliar, so this is the best utility over all profiled queries"
            }
            Path::Fallback => {
                "the query's clusters have no statistics, so this is the best utility over all profiled queries"
            }
        }
    }
}
