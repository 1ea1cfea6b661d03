//! Collecting in rounds. Each round's costs plan the next, and its grades show which pairs to stop paying for.

use super::{
    LearnOptions,
    beaten::{Observed, Standings},
    needed::is_replaceable,
    sample::Place,
};
use crate::{
    collect::{Graders, PaidCalls, PendingQuery, Work, complete_all},
    figures::dollars,
};
use atlas_router_core::{Offer, Pair, Permission};
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Result,
    log::{Grader, Split},
};
use serde::Serialize;

/// The first round is just large enough to show what queries really cost, and whether they can be graded.
const PILOT_QUERIES: usize = 24;
/// A later round has this many queries, or half as many as came before it.
const FEWEST_IN_A_ROUND: usize = 100;
/// A round is planned to spend this much of what is left, so that the limit seldom cuts a query's calls short.
const PLANNED_SHARE: f64 = 0.9;
/// If a round grades less of its queries than this, more money would be wasted too.
const LEAST_GRADED_SHARE: f64 = 0.25;
/// Failing over takes two pairs, and a vote a few more.
const FEWEST_PAIRS: usize = 2;
const FEWEST_VOTERS: usize = 4;

#[derive(Default, Serialize)]
pub struct Gathered {
    /// Those of the log that have grades, from this run and earlier ones.
    pub queries: usize,
    /// Those that this run paid for.
    pub new_queries: usize,
    /// Of this run, the judge's calls included.
    pub cost_usd: f64,
    /// What the run was expected to cost, after its first round.
    pub estimate_usd: f64,
    /// Pairs that were so clearly beaten that they were not run on every query.
    pub dropped: Vec<Pair>,
    pub left_out: Vec<LeftOut>,
}

/// Queries that were not learned from.
#[derive(Serialize)]
pub struct LeftOut {
    pub queries: usize,
    /// With the cure, if there is one. It follows the word "since".
    pub cause: String,
}

impl Gathered {
    pub(super) fn leave_out(&mut self, queries: usize, cause: &str) {
        if queries > 0 {
            self.left_out.push(LeftOut { queries, cause: cause.into() });
        }
    }
}

pub(super) struct Rounds<'a> {
    pub pool: &'a Pool,
    pub calls: &'a PaidCalls<'a>,
    pub graders: &'a Graders<'a>,
    /// In the order of the queries.
    pub places: &'a [Place],
    /// What each tenant may use.
    pub tenants: &'a [Permission],
    /// Dollars.
    pub budget: f64,
    pub options: &'a LearnOptions,
}

/// Some queries in a row.
#[derive(Default)]
struct Plan {
    queries: usize,
    /// Those that take a paid call.
    paid: usize,
    /// Before anything is known of the replies.
    estimate_usd: f64,
}

impl Rounds<'_> {
    pub async fn run(&self, queries: &mut [PendingQuery], gathered: Gathered) -> Result<Gathered> {
        let mut done = Plan::default();
        let mut new_queries = 0;
        let mut estimate_usd = None;
        let mut beaten = Vec::new();
        while done.queries < queries.len() && !self.calls.is_out_of_money() {
            self.drop_beaten(queries, &mut beaten);
            let rest = &mut queries[done.queries..];
            let most = if done.paid == 0 { PILOT_QUERIES } else { FEWEST_IN_A_ROUND.max(done.paid / 2) };
            let round = self.plan(rest, most, &done, PLANNED_SHARE);
            if round.queries == 0 {
                break;
            }
            if done.paid > 0 && estimate_usd.is_none() {
                estimate_usd = Some(self.announce(rest, &done));
            }
            let [replied, graded] = self.complete(&mut rest[..round.queries]).await?;
            new_queries += replied;
            done.queries += round.queries;
            done.paid += round.paid;
            done.estimate_usd += round.estimate_usd;
            if round.paid >= PILOT_QUERIES && (graded as f64) < LEAST_GRADED_SHARE * replied as f64 {
                break;
            }
        }
        let estimate_usd = estimate_usd.unwrap_or(self.calls.spent());
        let offers = self.pool.spec().offers();
        let standings = self.standings(queries, &offers);
        let with_gaps = beaten.into_iter().filter(|pair| standings.has_gaps(*pair));
        let dropped = with_gaps.map(|pair| offers[pair].pair.clone()).collect();
        Ok(Gathered { new_queries, estimate_usd, dropped, ..gathered })
    }

    /// Says how many queries gained replies, and how many of those have grades.
    async fn complete(&self, queries: &mut [PendingQuery]) -> Result<[usize; 2]> {
        let before: Vec<usize> = queries.iter().map(|query| query.record.outcomes.len()).collect();
        complete_all(queries, self.calls, self.graders, &self.options.collect).await?;
        let gained = queries.iter().zip(before).filter(|(query, before)| query.record.outcomes.len() > *before);
        let are_graded: Vec<bool> = gained.map(|(query, _)| query.is_graded()).collect();
        Ok([are_graded.len(), are_graded.iter().filter(|is_graded| **is_graded).count()])
    }

    /// The first of `queries`: no more than `most` that are paid for, within a share of the money that is left.
    fn plan(&self, queries: &[PendingQuery], most: usize, done: &Plan, share: f64) -> Plan {
        let most = most.min(self.options.max_queries - done.paid);
        let room = share * (self.budget - self.calls.spent()).max(0.0);
        let mut plan = Plan::default();
        for query in queries {
            let work = Work::of(self.pool, query, &self.calls.journal, self.options.collect.judge.as_deref());
            let is_paid = work.runs > 0 || work.judge_usd > 0.0;
            if is_paid && (plan.paid == most || (plan.estimate_usd + work.usd()) * self.real_over_estimate(done) > room)
            {
                break;
            }
            plan.queries += 1;
            plan.paid += usize::from(is_paid);
            plan.estimate_usd += work.usd();
        }
        plan
    }

    /// It is 0 before the first round, which only the hard limit holds back.
    fn real_over_estimate(&self, done: &Plan) -> f64 {
        if done.estimate_usd > 0.0 { self.calls.spent() / done.estimate_usd } else { 0.0 }
    }

    /// Logs what the whole run is expected to cost, and returns that.
    fn announce(&self, rest: &[PendingQuery], done: &Plan) -> f64 {
        let plan = self.plan(rest, usize::MAX, done, 1.0);
        let estimate_usd = self.calls.spent() + plan.estimate_usd * self.real_over_estimate(done);
        let judging = if self.graders.judge.is_some() { ", the judge included" } else { "" };
        tracing::info!(
            "the first {} queries cost {}, so {} will cost about {}{judging}",
            done.paid,
            dollars(self.calls.spent()),
            done.paid + plan.paid,
            dollars(estimate_usd),
        );
        estimate_usd
    }

    /// Adds to `beaten`, and takes those pairs off the queries. A held-out query keeps every pair, since what is live
    /// may choose any.
    fn drop_beaten(&self, queries: &mut [PendingQuery], beaten: &mut Vec<usize>) {
        let offers = self.pool.spec().offers();
        let has_votes = queries.iter().any(|query| query.grader == Grader::Consensus);
        let fewest_left = if has_votes && self.graders.judge.is_none() { FEWEST_VOTERS } else { FEWEST_PAIRS };
        let spec = self.pool.spec();
        // Savings are measured against the default model, so it runs on every query.
        let default_pair = spec.default_model.as_ref().map(|model| Pair::new(model, None));
        let may_go = |pair: usize, rivals: &[usize]| {
            let rivals: Vec<&Offer> = rivals.iter().map(|rival| &offers[*rival]).collect();
            Some(&offers[pair].pair) != default_pair.as_ref()
                && is_replaceable(&offers[pair], &rivals, spec, self.tenants)
        };
        self.standings(queries, &offers).add_beaten(beaten, fewest_left, may_go);
        for (query, _) in queries.iter_mut().zip(self.places).filter(|(_, place)| place.split == Split::Fitted) {
            query.wanted.retain(|wanted| beaten.iter().all(|pair| offers[*pair].pair != *wanted));
        }
    }

    fn standings(&self, queries: &[PendingQuery], offers: &[Offer]) -> Standings {
        let mut standings = Standings::new(offers.len());
        for (query, place) in queries.iter().zip(self.places).filter(|(_, place)| place.split == Split::Fitted) {
            let observed = |offer: &Offer| {
                let outcome = query
                    .record
                    .outcomes
                    .iter()
                    .find(|outcome| outcome.model == offer.pair.model && outcome.tool == offer.pair.tool)?;
                Some(Observed { correct: outcome.correct?.get(), cost: offer.prices.cost(outcome.usage()) })
            };
            standings.add(place.cluster, offers.iter().map(observed).collect());
        }
        standings
    }
}
