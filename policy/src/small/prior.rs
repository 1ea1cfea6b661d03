//! What the profile leads the policy to expect of a query, before any call.

use atlas_router_core::answer::SHAPES;
use atlas_router_profiler::{
    Classification, Placement,
    statistics::{CheckTable, GroupStats, PairStats, Statistics},
};

/// Over this range of novelty, a query's clusters say less and less about it.
const DOUBTFUL: std::ops::Range<f64> = 0.85..0.95;
/// Even for a new task, the nearest clusters say something of how hard a query is and how long its replies will be.
pub(crate) const MOST_DISTRUST: f64 = 0.55;

/// A blend of tables: those of the query's clusters, and the pool-wide one as far as the query is unfamiliar.
pub struct Prior<'a> {
    tables: Vec<WeightedTable<'a>>,
    /// The weight of the pool-wide table.
    pub(crate) distrust: f32,
    pub(crate) checks: &'a CheckTable,
}

struct WeightedTable<'a> {
    table: &'a GroupStats,
    weight: f32,
}

impl<'a> Prior<'a> {
    pub fn new(statistics: &'a Statistics, classification: &Classification) -> Self {
        let novelty = classification.novelty.quantile;
        let doubt = ((novelty - DOUBTFUL.start) / (DOUBTFUL.end - DOUBTFUL.start)).clamp(0.0, 1.0);
        let distrust = (MOST_DISTRUST * doubt * doubt) as f32;
        Self::blend(statistics, &classification.placement, distrust)
    }

    /// The pool-wide table has the weight `distrust`, and the query's clusters share the rest.
    pub(crate) fn blend(statistics: &'a Statistics, placement: &Placement, distrust: f32) -> Self {
        let mut tables = Vec::new();
        for (table, weight) in statistics.near(placement) {
            tables.push(WeightedTable { table, weight: weight * (1.0 - distrust) });
        }
        tables.push(WeightedTable { table: &statistics.overall, weight: distrust });
        tables.retain(|part| part.weight > 0.0);
        Self { tables, distrust, checks: &statistics.checks }
    }

    /// What to expect of one pair.
    pub fn cell(&self, pair: usize) -> PairStats {
        PairStats::blend(self.tables.iter().map(|part| (&part.table.cells[pair], part.weight)))
    }

    /// The chance that two pairs give the same answer when both are wrong.
    pub(crate) fn same_wrong(&self, a: usize, b: usize) -> f32 {
        self.mean(|table| table.same_wrong[a * table.cells.len() + b])
    }

    /// How much more often than usual an answer of each shape is right.
    pub(crate) fn shape_lift(&self) -> [f32; SHAPES] {
        std::array::from_fn(|shape| self.mean(|table| table.shape_lift[shape]))
    }

    /// Tokens of a usual question.
    pub(crate) fn length(&self) -> f32 {
        self.mean(|table| table.length - table.context)
    }

    fn mean(&self, of: impl Fn(&GroupStats) -> f32) -> f32 {
        self.tables.iter().map(|part| part.weight * of(part.table)).sum()
    }
}
