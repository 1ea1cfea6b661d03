//! The decision core. Serving and evaluation differ only in where a pair's outcome comes from.

mod answer;
mod eligibility;

pub use answer::{Calls, Chosen};

use crate::{Policy, Result, Strategy};
use atlas_router_core::{Alpha, Needs, Offer, progress::Progress};
use atlas_router_profiler::{
    Classification, Profile,
    encoder::{Encoder, Fetch},
    log::Row,
    statistics::PairStats,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The gate chooses
    #[default]
    Auto,
    /// Always the best pair of the query's clusters
    Fast,
    /// Always think and route in turn
    Policy,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Fast, Self::Policy];

    /// The mode with this label, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.label().eq_ignore_ascii_case(name))
    }

    pub fn label(self) -> &'static str {
        ["auto", "fast", "policy"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Fast,
    Policy,
    Fallback,
}

impl Path {
    pub fn label(self) -> &'static str {
        ["fast", "policy", "fallback"][self as usize]
    }
}

pub struct Query<'a> {
    pub classification: &'a Classification,
    pub needs: Needs,
    pub alpha: Alpha,
    pub mode: Mode,
    /// The pairs will be run here, so the policy is an option.
    pub runs: bool,
}

/// What to expect of one pair on one query.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// Its position in the profile.
    pub pair: usize,
    pub accuracy: f64,
    pub cost: f64,
    pub utility: f64,
}

pub struct Decision {
    pub path: Path,
    /// Every pair that can serve, best first. Never empty.
    pub ranked: Vec<Estimate>,
}

pub struct Engine {
    pub profile: Profile,
    pub encoder: Arc<Encoder>,
    strategy: Option<Box<dyn Strategy>>,
}

impl Engine {
    /// Takes over the encoder of `previous` if it is the same one.
    pub fn load(profile: Profile, previous: Option<&Self>, fetch: Fetch) -> Result<Self> {
        let strategy = profile.policy.as_ref().map(Policy::load).transpose()?;
        let encoder = match previous.filter(|previous| previous.profile.encoder == profile.encoder) {
            Some(previous) => previous.encoder.clone(),
            None => Arc::new(Encoder::load_same(&profile.encoder, fetch)?),
        };
        Ok(Self { profile, encoder, strategy: strategy.map(|policy| Box::new(policy) as _) })
    }

    pub fn classify(&self, text: &str) -> Result<Classification> {
        Ok(self.profile.classify(self.encoder.embed(text)?))
    }

    pub fn classify_all(&self, rows: &[Row], progress: &dyn Progress) -> Result<Vec<Classification>> {
        let stage = progress.stage("embedding", rows.len());
        rows.par_iter().map(|row| self.classify(&row.text)).inspect(|_| stage.advance(1)).collect()
    }

    pub fn decide(&self, query: &Query, allowed: impl Fn(&Offer) -> bool) -> Result<Decision> {
        let (statistics, placement) = (&self.profile.statistics, &query.classification.placement);
        let able = eligibility::able_pairs(&self.profile, &query.needs, allowed)?;
        let profiled =
            || statistics.near(placement).any(|(table, _)| able.iter().any(|pair| table.cells[*pair].count > 0.0));
        // A reply that the caller's own code will parse cannot be put to a vote.
        let can_think = query.runs && self.strategy.is_some() && !query.needs.own_tools && !query.needs.own_format;
        let novel = query.classification.novelty.novel;
        let path = match query.mode {
            Mode::Policy if can_think => Path::Policy,
            Mode::Auto if novel && can_think => Path::Policy,
            Mode::Policy => Path::Fallback,
            Mode::Auto if novel => Path::Fallback,
            _ if profiled() => Path::Fast,
            _ => Path::Fallback,
        };
        let cell = |pair: usize| match path {
            Path::Fast => statistics.cell(placement, pair),
            _ => statistics.overall.cells[pair],
        };
        let expect = |pair| self.expect(pair, cell(pair), &query.needs, query.alpha);
        let mut ranked: Vec<_> = able.into_iter().map(expect).collect();
        ranked.sort_by(Estimate::order);
        Ok(Decision { path, ranked })
    }

    fn expect(&self, pair: usize, cell: PairStats, needs: &Needs, alpha: Alpha) -> Estimate {
        Estimate::new(&self.profile, pair, &within_limit(cell, needs), needs.tokens as f64, alpha)
    }
}

impl Estimate {
    pub fn new(profile: &Profile, pair: usize, cell: &PairStats, tokens: f64, alpha: Alpha) -> Self {
        let (accuracy, cost) = (f64::from(cell.accuracy), cell.cost(&profile.pairs[pair].prices, tokens));
        Self { pair, accuracy, cost, utility: alpha.utility(accuracy, cost / profile.cost_scale) }
    }

    /// Best first. At either end of alpha, a tie goes by the measure that is given no weight.
    pub fn order(a: &Self, b: &Self) -> std::cmp::Ordering {
        b.utility.total_cmp(&a.utility).then(a.cost.total_cmp(&b.cost)).then(b.accuracy.total_cmp(&a.accuracy))
    }
}

fn within_limit(cell: PairStats, needs: &Needs) -> PairStats {
    PairStats { output: needs.max_output_tokens.map_or(cell.output, |most| cell.output.min(most as f32)), ..cell }
}
