//! What routing changes, against one pair that answers every query, and how sure that is.

use super::{tune::UNSEEN_EVENTS, weighted::WeightedResults};
use atlas_router_profiler::log::{Graded, Labeller, Row};
use serde::Serialize;
use std::f64::consts::SQRT_2;

/// Standard errors to each side of a 95% interval.
pub(crate) const REACH: f64 = 1.96;
/// Models share mistakes, so a vote may err the same way on many queries, and more queries do not average that out. On
/// training logs, the error in a difference of accuracy was about this many times the variance of its grades.
const SHARED_ERROR: f64 = 0.25;
/// Of many settings, the cheapest that seems good enough has had some luck, of about this many standard errors.
const LUCK: f64 = 1.28;
/// Chances from a vote move little from one setting to the next, and so leave less to luck.
const LUCK_BY_CONSENSUS: f64 = 0.3;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Interval {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// As a share of the pair's cost. The interval is for as many new queries.
    pub saving: Interval,
    /// The router's accuracy less the pair's.
    pub accuracy_change: Interval,
    /// How much of that change may be luck, if this setting is chosen for it.
    #[serde(skip)]
    pub luck: f64,
    /// How far it may be off because its grades are by consensus.
    #[serde(skip)]
    pub doubt: f64,
}

impl Change {
    /// A query that is hard or long for both cancels out.
    pub(super) fn between(routed: &WeightedResults, unrouted: &WeightedResults, rows: &[Row]) -> Self {
        let (new, old) = (routed.point(), unrouted.point());
        let old_cost = old.cost.max(f64::MIN_POSITIVE);
        let cost_ratio = if new.cost == old.cost { 1.0 } else { new.cost / old_cost };
        let mut accuracy_variance = 0.0;
        let mut ratio_variance = 0.0;
        let mut grade_variance = 0.0;
        for ((row, (own, share)), (other, other_share)) in
            rows.iter().zip(routed.with_shares()).zip(unrouted.with_shares())
        {
            let accuracy_pull = share * (f64::from(own.correct) - new.accuracy)
                - other_share * (f64::from(other.correct) - old.accuracy);
            let cost_pull = share * (own.cost - new.cost) - other_share * cost_ratio * (other.cost - old.cost);
            accuracy_variance += accuracy_pull.powi(2);
            ratio_variance += (cost_pull / old_cost).powi(2);
            let [own, other] = [own, other].map(|result| row.outcome(result.pair?.into()));
            if row.labeller == Labeller::Consensus {
                grade_variance += share * variance_of_difference(own, other);
            }
        }

        let queries = rows.len() as f64;
        let unseen_variance = UNSEEN_EVENTS / queries.powi(2);
        let by_consensus = rows.iter().filter(|row| row.labeller >= Labeller::Consensus).count() as f64 / queries;
        let luck = by_consensus * LUCK_BY_CONSENSUS + (1.0 - by_consensus) * LUCK;
        let doubt = SHARED_ERROR * grade_variance;
        let whole_variance = accuracy_variance + unseen_variance + grade_variance / queries + doubt.powi(2);
        let saving = Interval::around(1.0 - cost_ratio, SQRT_2 * (ratio_variance + unseen_variance).sqrt());
        Self {
            saving: Interval { high: saving.high.min(1.0), ..saving },
            accuracy_change: Interval::around(new.accuracy - old.accuracy, whole_variance.sqrt()),
            luck: luck * accuracy_variance.sqrt(),
            doubt,
        }
    }
}

/// Between the true grades of two replies, given their chances. Those that agree are right or wrong together.
fn variance_of_difference(one: Option<&Graded>, other: Option<&Graded>) -> f64 {
    if one.zip(other).is_some_and(|(one, other)| one.pair == other.pair || one.answer.agrees_with(&other.answer)) {
        return 0.0;
    }
    [one, other].into_iter().flatten().map(|outcome| outcome.correct * (1.0 - outcome.correct)).sum()
}

impl Interval {
    fn around(mean: f64, standard_error: f64) -> Self {
        Self { mean, low: mean - REACH * standard_error, high: mean + REACH * standard_error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{chances::tests::row, eval::replay::QueryResult};
    use atlas_router_policy::Path;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256Plus;

    fn results(rows: &[Row], pair: usize, cost: f64) -> WeightedResults {
        let result = |row: &Row| QueryResult {
            path: Some(Path::Fast),
            known: true,
            pair: Some(pair as u16),
            correct: row.outcomes[pair].correct as f32,
            cost,
            ..QueryResult::default()
        };
        WeightedResults::new(rows.iter().map(result).collect(), rows).unwrap()
    }

    fn change(rows: &[Row]) -> Change {
        Change::between(&results(rows, 0, 1.0), &results(rows, 1, 4.0), rows)
    }

    #[test]
    fn the_interval_holds_the_true_change_about_19_times_in_20() {
        let mut rng = Xoshiro256Plus::seed_from_u64(0);
        let mut draw = || row(Labeller::Given, &[0.75, 0.8].map(|chance| if rng.gen_bool(chance) { "1" } else { "2" }));
        let holds = |change: &Change| (change.accuracy_change.low..change.accuracy_change.high).contains(&-0.05);
        let changes: Vec<Change> = (0..400).map(|_| change(&Vec::from_iter((0..200).map(|_| draw())))).collect();
        assert!((368..=392).contains(&changes.iter().filter(|change| holds(change)).count()));
        assert_eq!(changes[0].saving.mean, 0.75);
    }

    #[test]
    fn only_answers_that_differ_are_in_doubt_and_more_queries_do_not_settle_them() {
        for (answers, doubt) in [(["2", "2"], 0.0), (["2", "3"], 0.125)] {
            let mut close = row(Labeller::Consensus, &answers);
            close.outcomes.iter_mut().for_each(|outcome| outcome.correct = 0.5);
            assert!((change(&vec![close; 1000]).doubt - doubt).abs() < 1e-9);
        }
    }
}
