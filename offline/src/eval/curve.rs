//! A router's cost and accuracy curve, and the two numbers that sum it up.

use serde::Serialize;
use std::cmp::Ordering;

/// The score is the mean accuracy at this many budgets.
const BUDGETS: usize = 20;
/// Within one point of the best pair's accuracy counts as matching it.
pub(super) const PARITY_MARGIN: f64 = 0.01;
/// Budgets are spaced by ratio, so where the cheapest pair is free they start at this share of the best pair's cost.
const FLOOR_WHEN_FREE: f64 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// Dollars a query.
    pub cost: f64,
    pub accuracy: f64,
}

impl Point {
    /// Dollars for 1,000 queries, which is how people give and read costs.
    pub fn cost_of_1000(&self) -> f64 {
        1000.0 * self.cost
    }
}

/// The cheapest single pair and the most accurate.
#[derive(Clone, Copy)]
pub struct Anchors {
    pub cheapest: Point,
    pub best: Point,
}

impl Anchors {
    pub fn of(pairs: &[Point]) -> Option<Self> {
        let cheapest = pairs.iter().copied().min_by(by_cost)?;
        let best = pairs.iter().copied().max_by(by_accuracy)?;
        Some(Self { cheapest, best })
    }
}

/// Of two that cost the same, the more accurate comes first.
fn by_cost(a: &Point, b: &Point) -> Ordering {
    a.cost.total_cmp(&b.cost).then(b.accuracy.total_cmp(&a.accuracy))
}

/// Of two that are as accurate, the cheaper comes last.
fn by_accuracy(a: &Point, b: &Point) -> Ordering {
    a.accuracy.total_cmp(&b.accuracy).then(b.cost.total_cmp(&a.cost))
}

/// The upper concave envelope of some points and the cheapest pair: what mixing them at random can reach.
pub struct Curve {
    corners: Vec<Point>,
    anchors: Anchors,
}

impl Curve {
    pub fn new(points: impl IntoIterator<Item = Point>, anchors: Anchors) -> Self {
        let mut points: Vec<Point> = points.into_iter().chain([anchors.cheapest]).collect();
        points.sort_by(by_cost);
        let mut corners: Vec<Point> = Vec::new();
        for point in points {
            if corners.last().is_some_and(|last| last.accuracy >= point.accuracy) {
                continue;
            }
            // A corner is a dent if mixing its neighbours does as well.
            while let [.., before, last] = corners[..]
                && between(before, point, last.cost) >= last.accuracy
            {
                corners.pop();
            }
            corners.push(point);
        }
        Self { corners, anchors }
    }

    pub fn accuracy_at(&self, cost: f64) -> f64 {
        let next = self.corners.partition_point(|corner| corner.cost <= cost).max(1);
        let last = self.corners[next - 1];
        match self.corners.get(next) {
            Some(next) => between(last, *next, cost.max(last.cost)),
            None => last.accuracy,
        }
    }

    /// Mean accuracy in points, over budgets from the cheapest pair's cost to the best pair's.
    pub fn score(&self) -> f64 {
        let high = self.anchors.best.cost;
        let cheapest = self.anchors.cheapest.cost;
        let low = if cheapest > 0.0 { cheapest } else { high * FLOOR_WHEN_FREE };
        let mut sum = 0.0;
        for step in 0..BUDGETS {
            let share = step as f64 / (BUDGETS - 1) as f64;
            let budget = low.powf(1.0 - share) * high.powf(share);
            sum += self.accuracy_at(budget);
        }
        100.0 * sum / BUDGETS as f64
    }

    /// The least cost within a point of the best pair's accuracy, as a share of that pair's. Infinite if there is none.
    pub fn cost_at_parity(&self) -> f64 {
        let best = self.anchors.best;
        let Some(cost) = self.least_cost_for(best.accuracy - PARITY_MARGIN) else { return f64::INFINITY };
        // Both may be free.
        if cost == best.cost { 1.0 } else { cost / best.cost }
    }

    fn least_cost_for(&self, accuracy: f64) -> Option<f64> {
        let reached = self.corners.iter().position(|corner| corner.accuracy >= accuracy)?;
        let above = self.corners[reached];
        if reached == 0 {
            return Some(above.cost);
        }
        let below = self.corners[reached - 1];
        let share = (accuracy - below.accuracy) / (above.accuracy - below.accuracy);
        Some(below.cost + share * (above.cost - below.cost))
    }
}

/// The accuracy at `cost` on the line through two points.
fn between(left: Point, right: Point, cost: f64) -> f64 {
    left.accuracy + (right.accuracy - left.accuracy) * (cost - left.cost) / (right.cost - left.cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(pairs: &[(f64, f64)], points: &[(f64, f64)]) -> Curve {
        let all =
            |list: &[(f64, f64)]| list.iter().map(|&(cost, accuracy)| Point { cost, accuracy }).collect::<Vec<_>>();
        Curve::new(all(points), Anchors::of(&all(pairs)).unwrap())
    }

    #[test]
    fn the_envelope_skips_dents_and_is_flat_after_its_peak() {
        let curve = curve(&[(1.0, 0.5), (10.0, 0.81)], &[(2.0, 0.52), (5.0, 0.9), (8.0, 0.7)]);
        for (cost, accuracy) in [(1.0, 0.5), (2.0, 0.6), (5.0, 0.9), (9.0, 0.9)] {
            assert!((curve.accuracy_at(cost) - accuracy).abs() < 1e-12);
        }
        assert!((curve.cost_at_parity() - 0.4).abs() < 1e-12);
        let by_hand = (0..20).map(|step| (0.4 + 0.1 * 10_f64.powf(f64::from(step) / 19.0)).min(0.9)).sum::<f64>() * 5.0;
        assert!((curve.score() - by_hand).abs() < 1e-9);
    }

    #[test]
    fn parity_may_be_out_of_reach_and_pairs_may_be_free() {
        assert_eq!(curve(&[(1.0, 0.5), (10.0, 0.9)], &[(5.0, 0.8)]).cost_at_parity(), f64::INFINITY);
        let free = curve(&[(0.0, 0.5), (0.0, 0.75)], &[(0.0, 0.75)]);
        assert_eq!((free.score(), free.cost_at_parity()), (75.0, 1.0));
    }
}
