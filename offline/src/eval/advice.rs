//! The alpha and the mode to recommend, and what they save.

use super::{
    change::Change,
    curve::{PARITY_MARGIN, Point},
    evaluation::Evaluation,
    replay::{Replay, Tried},
    weighted::WeightedResults,
};
use anyhow::{Context, anyhow};
use atlas_router_core::{Alpha, Pair};
use atlas_router_policy::Mode;
use atlas_router_profiler::Recommended;
use serde::Serialize;

/// The policy adds to the wait, so it is worth having only where it costs less than this share of another mode.
const POLICY_WORTH_WAITING: f64 = 0.9;
/// A setting that will be used unseen may lose this much accuracy, on a view that allows for luck and doubt.
const MOST_LOSS: f64 = 0.015;

/// What would answer without routing.
#[derive(Clone, Serialize)]
pub struct Incumbent {
    pub name: String,
    #[serde(flatten)]
    pub point: Point,
    /// It is the pool's default model, and not simply the most accurate pair.
    pub is_default: bool,
    pub latency_ms: Option<f64>,
}

#[derive(Serialize)]
pub struct Advice {
    #[serde(flatten)]
    pub setting: Setting,
    pub against: Incumbent,
    /// Negative if routing costs more.
    pub saved_usd_for_1000: f64,
    pub monthly_requests: Option<f64>,
    pub saved_usd_a_month: Option<f64>,
    /// How many it rests on.
    pub queries: usize,
    /// What the mode `policy` would cost for as much accuracy, if that is clearly less and it was not chosen.
    pub by_policy: Option<Setting>,
}

/// An alpha and a mode, and what comes of them.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Setting {
    pub alpha: Alpha,
    pub mode: Mode,
    #[serde(flatten)]
    pub point: Point,
    #[serde(flatten)]
    pub change: Change,
    /// The mean wait, if the log has latencies.
    pub latency_ms: Option<f64>,
    /// The mean wait if every call took a time of 1.
    pub rounds: f64,
    #[serde(skip)]
    longest_usual_wait_ms: Option<f64>,
}

/// One pair, answering every query of a replay.
pub struct Unrouted {
    incumbent: Incumbent,
    pub(super) results: WeightedResults,
}

impl Setting {
    /// The change in accuracy, less what is in doubt.
    fn sure_change(&self) -> f64 {
        self.change.accuracy_change.mean - self.change.doubt
    }

    fn is_safe(&self) -> bool {
        self.sure_change() - self.change.luck >= -MOST_LOSS
    }

    /// Whether it clearly saves money, for about the same accuracy.
    pub fn is_bargain(&self) -> bool {
        self.change.saving.low > 0.0 && self.is_safe()
    }
}

impl Replay<'_> {
    pub fn unrouted(&self, pair: &Pair, is_default: bool) -> anyhow::Result<Unrouted> {
        let position = self.engine.profile.pairs.iter().position(|offer| offer.pair == *pair);
        let position = position.with_context(|| format!("the log has no outcomes of {pair}"))?;
        let results = self.rows.iter().map(|row| self.single(row.outcome(position))).collect();
        let results = WeightedResults::new(results, &self.rows).map_err(|cause| anyhow!("for {pair}, {cause}"))?;
        let incumbent =
            Incumbent { name: pair.to_string(), point: results.point(), is_default, latency_ms: results.latency_ms() };
        Ok(Unrouted { incumbent, results })
    }

    /// The most accurate single pair of the evaluation, if it has any.
    pub fn best_single_pair(&self, evaluation: &Evaluation) -> Option<Unrouted> {
        let best = evaluation.baselines.best()?;
        let (_, offer) = self.offers().find(|(_, offer)| offer.pair.to_string() == best.name)?;
        self.unrouted(&offer.pair, false).ok()
    }

    /// In the evaluation's first mode, the cheapest alpha that comes within a point of `unrouted`, or else the most
    /// accurate. It is for a reader to weigh.
    pub fn advise(
        &self,
        evaluation: &Evaluation,
        unrouted: &Unrouted,
        monthly_requests: Option<f64>,
    ) -> Option<Advice> {
        let settings = self.sweep_against(evaluation.headline.mode, unrouted);
        let highest = settings.iter().map(|setting| setting.sure_change()).reduce(f64::max)?;
        let is_enough = |setting: &Setting| setting.sure_change() >= highest.min(-PARITY_MARGIN);
        let setting = cheapest(&settings, is_enough)?;
        let has_policy = evaluation.modes.iter().any(|result| result.mode == Mode::Policy);
        let by_policy = has_policy.then(|| cheapest(&self.sweep_against(Mode::Policy, unrouted), is_enough)).flatten();
        let by_policy = by_policy.filter(|by_policy| is_worth_waiting(by_policy, &setting));
        Some(Advice { by_policy, ..self.advice(setting, unrouted, monthly_requests) })
    }

    /// In any mode, the cheapest alpha that is safely about as accurate as `unrouted`, or else alpha 0. It is for tenants
    /// to use unseen.
    pub fn recommend(
        &self,
        unrouted: &Unrouted,
        monthly_requests: Option<f64>,
    ) -> anyhow::Result<(Recommended, Advice)> {
        let mut quick = self.sweep_against(Mode::Auto, unrouted);
        if quick.is_empty() {
            // Served traffic cannot show what a policy would have done.
            quick = self.sweep_against(Mode::Fast, unrouted);
        }
        let lacking = "the log lacks the outcomes of the pairs that would be chosen";
        let best = safest_bargain(&quick, &self.sweep_against(Mode::Policy, unrouted)).context(lacking)?;
        let recommended = Recommended {
            alpha: best.alpha,
            mode: best.mode,
            quick_alpha: safest_bargain(&quick, &[]).map_or(Alpha::BEST, |quick| quick.alpha),
            policy_wait_ms: best.longest_usual_wait_ms.filter(|_| best.mode == Mode::Policy),
        };
        let served = self.as_served(recommended, unrouted)?;
        Ok((recommended, self.advice(served, unrouted, monthly_requests)))
    }

    pub fn as_served(&self, recommended: Recommended, unrouted: &Unrouted) -> anyhow::Result<Setting> {
        let results = self.served(Tried::Recommended(recommended))?;
        Ok(self.setting(recommended.mode, recommended.alpha, &results, unrouted))
    }

    fn setting(&self, mode: Mode, alpha: Alpha, results: &WeightedResults, unrouted: &Unrouted) -> Setting {
        Setting {
            alpha,
            mode,
            point: results.point(),
            change: Change::between(results, &unrouted.results, &self.rows),
            latency_ms: results.latency_ms(),
            rounds: results.mean(|result| Some(result.rounds.into())).unwrap_or_default(),
            longest_usual_wait_ms: results.longest_usual_wait_ms(),
        }
    }

    /// At the alphas for which the log has the outcomes.
    fn sweep_against(&self, mode: Mode, unrouted: &Unrouted) -> Vec<Setting> {
        let at =
            |alpha| Some(self.setting(mode, alpha, self.weighted_results(mode, &[alpha]).ok()?.first()?, unrouted));
        Alpha::sweep().into_iter().filter_map(at).collect()
    }

    fn advice(&self, setting: Setting, unrouted: &Unrouted, monthly_requests: Option<f64>) -> Advice {
        let saved_usd = unrouted.incumbent.point.cost - setting.point.cost;
        Advice {
            setting,
            against: unrouted.incumbent.clone(),
            saved_usd_for_1000: 1000.0 * saved_usd,
            monthly_requests,
            saved_usd_a_month: monthly_requests.map(|requests| requests * saved_usd),
            queries: self.rows.len(),
            by_policy: None,
        }
    }
}

fn safest_bargain(quick: &[Setting], by_policy: &[Setting]) -> Option<Setting> {
    match (cheapest(quick, Setting::is_safe), cheapest(by_policy, Setting::is_safe)) {
        (Some(quick), Some(by_policy)) if is_worth_waiting(&by_policy, &quick) => Some(by_policy),
        (quick_enough, by_policy) => quick_enough.or(by_policy).or(quick.first().copied()),
    }
}

fn is_worth_waiting(by_policy: &Setting, other: &Setting) -> bool {
    by_policy.point.cost < POLICY_WORTH_WAITING * other.point.cost
}

fn cheapest(settings: &[Setting], is_enough: impl Fn(&Setting) -> bool) -> Option<Setting> {
    let best =
        settings.iter().filter(|setting| is_enough(setting)).min_by(|a, b| a.point.cost.total_cmp(&b.point.cost))?;
    // Of alphas that do the same, the middle one is furthest from where the choices change.
    let alike: Vec<&Setting> = settings.iter().filter(|setting| setting.point == best.point).collect();
    Some(*alike[alike.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::Interval;

    /// `points` is the change in accuracy, and `doubt` is in points too.
    fn setting(mode: Mode, cost: f64, points: f64, doubt: f64) -> Setting {
        let exactly = |mean| Interval { mean, low: mean, high: mean };
        let change = Change {
            saving: exactly(1.0 - cost),
            accuracy_change: exactly(points / 100.0),
            luck: 0.0,
            doubt: doubt / 100.0,
        };
        let point = Point { cost, accuracy: 0.0 };
        Setting { alpha: Alpha::BEST, mode, point, change, latency_ms: None, rounds: 1.0, longest_usual_wait_ms: None }
    }

    #[test]
    fn the_policy_is_recommended_only_for_a_clear_saving_that_is_not_in_doubt() {
        let quick = [setting(Mode::Auto, 1.0, 0.0, 0.0), setting(Mode::Auto, 0.8, -0.5, 0.0)];
        for (cost, points, doubt, expected) in [
            (0.4, -1.0, 0.4, Mode::Policy),
            (0.4, -1.0, 0.6, Mode::Auto),
            (0.4, -2.0, 0.0, Mode::Auto),
            (0.75, 0.0, 0.0, Mode::Auto),
        ] {
            let chosen = safest_bargain(&quick, &[setting(Mode::Policy, cost, points, doubt)]).unwrap();
            assert_eq!((chosen.mode, chosen.is_bargain()), (expected, true), "{cost}, {points}, {doubt}");
        }
        let too_lossy = [setting(Mode::Auto, 0.9, -3.0, 0.0), setting(Mode::Auto, 0.1, -2.0, 0.0)];
        let chosen = safest_bargain(&too_lossy, &[]).unwrap();
        assert_eq!((chosen.point.cost, chosen.is_bargain()), (0.9, false));
    }
}
