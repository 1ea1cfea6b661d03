//! The alpha to recommend, and what it saves.

use super::{
    curve::{PARITY_MARGIN, Point},
    evaluation::{AlphaPoint, Evaluation},
};
use atlas_router_core::Alpha;
use atlas_router_policy::Mode;
use serde::Serialize;

/// The policy adds latency, so it is mentioned only where it costs less than this share of the advice.
const POLICY_WORTH_MENTION: f64 = 0.9;

/// What would answer without routing.
#[derive(Clone, Serialize)]
pub struct Incumbent {
    pub name: String,
    #[serde(flatten)]
    pub point: Point,
    /// It is the pool's default model, and not simply the most accurate pair.
    pub is_default: bool,
}

#[derive(Serialize)]
pub struct Advice {
    pub alpha: Alpha,
    #[serde(flatten)]
    pub point: Point,
    pub against: Incumbent,
    /// Negative if routing costs more.
    pub saved_usd_for_1000: f64,
    pub monthly_requests: Option<f64>,
    pub saved_usd_a_month: Option<f64>,
    /// How many it rests on.
    pub queries: usize,
    /// What the mode `policy` would cost for as much accuracy, if that is clearly less.
    pub by_policy: Option<Setting>,
}

#[derive(Serialize)]
pub struct Setting {
    pub alpha: Alpha,
    #[serde(flatten)]
    pub point: Point,
}

impl Evaluation {
    /// The cheapest alpha that comes within a point of the incumbent's accuracy, or else the most accurate. Without a
    /// `default_model` the incumbent is the best single pair, and without one of those there is no advice.
    pub fn advise(&self, default_model: Option<Incumbent>, monthly_requests: Option<f64>) -> Option<Advice> {
        let best_pair = self.baselines.best();
        let best_pair =
            best_pair.map(|pair| Incumbent { name: pair.name.clone(), point: pair.point, is_default: false });
        let against = default_model.or(best_pair)?;

        let points = &self.headline.points;
        let highest = points.iter().map(|at| at.point.accuracy).fold(0.0, f64::max);
        let least = highest.min(against.point.accuracy - PARITY_MARGIN);
        let Setting { alpha, point } = cheapest_reaching(points, least)?;
        let policy = self.modes.iter().find(|result| result.mode == Mode::Policy);
        let by_policy = policy.and_then(|result| cheapest_reaching(&result.points, least));
        let saved_usd = against.point.cost - point.cost;
        Some(Advice {
            alpha,
            point,
            against,
            saved_usd_for_1000: 1000.0 * saved_usd,
            monthly_requests,
            saved_usd_a_month: monthly_requests.map(|requests| requests * saved_usd),
            queries: self.queries,
            by_policy: by_policy.filter(|setting| setting.point.cost < POLICY_WORTH_MENTION * point.cost),
        })
    }
}

fn cheapest_reaching(points: &[AlphaPoint], accuracy: f64) -> Option<Setting> {
    let good_enough = points.iter().map(|at| at.point).filter(|point| point.accuracy >= accuracy);
    let point = good_enough.min_by(|a, b| a.cost.total_cmp(&b.cost))?;
    // Of alphas that do the same, the middle one is furthest from where the choices change.
    let alike: Vec<&AlphaPoint> = points.iter().filter(|at| at.point == point).collect();
    Some(Setting { alpha: alike[alike.len() / 2].alpha, point })
}
