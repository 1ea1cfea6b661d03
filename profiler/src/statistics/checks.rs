//! How far each check on a reply can be trusted.

use crate::log::Graded;
use atlas_router_core::{Check, Checks};
use serde::{Deserialize, Serialize};

/// The outcomes' worth of each guess below, among right replies and again among wrong ones.
const PRIOR_OUTCOMES: f32 = 10.0;
/// Before any outcome: a right program passes its examples unless they are wrong, and some wrong ones pass too.
const PRIOR_OF_EXAMPLES: Likelihood = Likelihood { if_right: 0.95, if_wrong: 0.3 };
/// Before any outcome: most replies pass the other checks, and a right one nearly always does.
const PRIOR_OF_OTHERS: Likelihood = Likelihood { if_right: 0.99, if_wrong: 0.9 };

/// The chance of something that was seen, if the reply is right and if it is wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Likelihood {
    pub if_right: f32,
    pub if_wrong: f32,
}

impl Likelihood {
    pub const NO_EVIDENCE: Self = Self { if_right: 1.0, if_wrong: 1.0 };

    /// Bayes' rule.
    pub fn update(self, chance: f32) -> f32 {
        let right = chance * self.if_right;
        right / (right + (1.0 - chance) * self.if_wrong).max(f32::MIN_POSITIVE)
    }
}

/// The replies that one check has had one result on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replies {
    pub count: f32,
    /// The sum of their scores.
    pub right: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckStats {
    pub check: Check,
    pub passed: Replies,
    pub failed: Replies,
}

/// Of all pairs together. It has the checks that the log had results of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckTable(pub Vec<CheckStats>);

impl CheckTable {
    pub(super) fn add(&mut self, outcome: &Graded) {
        for (check, passed) in outcome.checks.results() {
            let stats = self.entry(check);
            let replies = if passed { &mut stats.passed } else { &mut stats.failed };
            replies.merge(Replies { count: 1.0, right: outcome.correct as f32 });
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for theirs in &other.0 {
            let own = self.entry(theirs.check);
            own.passed.merge(theirs.passed);
            own.failed.merge(theirs.failed);
        }
    }

    fn entry(&mut self, check: Check) -> &mut CheckStats {
        let at = self.0.partition_point(|stats| (stats.check as u8) < check as u8);
        if self.0.get(at).is_none_or(|stats| stats.check != check) {
            self.0.insert(at, CheckStats { check, passed: Replies::default(), failed: Replies::default() });
        }
        &mut self.0[at]
    }

    /// What a reply's checks say of it. Failures come together, so only the gravest counts. To pass any check but the
    /// examples is usual, and is already in a pair's accuracy.
    pub fn evidence(&self, checks: Checks) -> Likelihood {
        let failures = checks.failed().map(|check| self.likelihood(check, false));
        let gravest = failures.min_by(|a, b| (a.if_right / a.if_wrong).total_cmp(&(b.if_right / b.if_wrong)));
        let passed = || checks.passed_examples().then(|| self.likelihood(Check::Examples, true));
        gravest.or_else(passed).unwrap_or(Likelihood::NO_EVIDENCE)
    }

    pub fn likelihood(&self, check: Check, passed: bool) -> Likelihood {
        let prior = if check == Check::Examples { PRIOR_OF_EXAMPLES } else { PRIOR_OF_OTHERS };
        let stats = self.0.iter().find(|stats| stats.check == check);
        let (passes, failures) = stats.map(|stats| (stats.passed, stats.failed)).unwrap_or_default();
        let rate = |passes: f32, failures: f32, prior: f32| {
            let of_passing = (passes + PRIOR_OUTCOMES * prior) / (passes + failures + PRIOR_OUTCOMES);
            if passed { of_passing } else { 1.0 - of_passing }
        };
        Likelihood {
            if_right: rate(passes.right, failures.right, prior.if_right),
            if_wrong: rate(passes.count - passes.right, failures.count - failures.right, prior.if_wrong),
        }
    }
}

impl Replies {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.right += other.right;
    }

    /// `None` if there are none.
    pub fn accuracy(self) -> Option<f64> {
        (self.count > 0.0).then(|| f64::from(self.right / self.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_leads_to_the_share_that_were_right_with_it() {
        let (passed, failed) = (Replies { count: 6000.0, right: 5400.0 }, Replies { count: 4000.0, right: 200.0 });
        let table = CheckTable(vec![CheckStats { check: Check::Examples, passed, failed }]);
        let after = |check, result| table.evidence(Checks::default().with(check, Some(result))).update(0.56);
        assert!((after(Check::Examples, true) - 0.9).abs() < 0.002);
        assert!((after(Check::Examples, false) - 0.05).abs() < 0.002);
        assert_eq!(after(Check::Finished, true), 0.56);
    }
}
