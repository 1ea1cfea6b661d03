//! `profile`, `train` and `inspect`.

use super::{
    Output,
    inputs::{Outcomes, PricedProfile, amount, check_output, count, rows, share},
    output::table,
};
use atlas_router_core::text::shorten;
use atlas_router_offline::{
    Terminal,
    figures::{dollars, percent},
    overview::Overview,
};
use atlas_router_policy::{Engine, train};
use atlas_router_pool::{PoolSpec, hub};
use atlas_router_profiler::{Profile, fit};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct MakeProfile {
    /// The models and tools, and their prices
    #[arg(long, value_name = "FILE")]
    pool: PathBuf,
    #[command(flatten)]
    logs: Outcomes,
    /// The profile to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Keep this profile's encoder, cost scale and policy
    #[arg(long, value_name = "OLD")]
    from: Option<PathBuf>,
    /// auto, static, transformer, a fastembed model's name, an ONNX model's folder, or static:MODEL
    #[arg(long, default_value = "auto")]
    encoder: String,
    /// How many clusters [default: by cross-validation]
    #[arg(long, value_name = "K", value_parser = count)]
    clusters: Option<usize>,
    /// How many of the nearest clusters to blend [default: by cross-validation]
    #[arg(long, value_name = "N", value_parser = count)]
    nearest: Option<usize>,
    /// Outcomes' worth of a pair's overall mean to add to each cluster [default: by cross-validation]
    #[arg(long, value_name = "COUNT", value_parser = amount)]
    shrinkage: Option<f64>,
    /// The share of familiar queries that the gate may call novel
    #[arg(long, value_name = "SHARE", default_value = "0.05", value_parser = share)]
    false_alarms: f64,
    /// Leave out the outcomes of pairs that the pool lacks
    #[arg(long)]
    skip_unknown: bool,
    /// The same input and seed give the same file
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
}

impl MakeProfile {
    pub fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, self.logs.paths().chain([&*self.pool]))?;
        let Self { clusters, nearest, shrinkage, false_alarms, skip_unknown, seed, .. } = self;
        let encoder = (self.encoder != "auto").then(|| self.encoder.parse()).transpose()?;
        let options = fit::Options {
            encoder,
            clusters,
            nearest,
            shrinkage,
            false_alarms,
            skip_unknown,
            seed,
            fetch: hub::fetch,
            progress: &Terminal,
        };
        let old = self.from.as_deref().map(Profile::load).transpose()?;
        let (profile, comparison) =
            fit::profile(&PoolSpec::load(&self.pool)?.offers(), &self.logs.outcomes, old, &options)?;
        profile.save(&self.out)?;
        let overview = Overview::of(&profile);
        let mut result = json!(overview);
        result["encoder_comparison"] = json!(comparison);
        out.show(&result, || {
            let errors: Vec<_> =
                comparison.iter().map(|tried| format!("{} {:.5}", tried.encoder, tried.error)).collect();
            let comparison = format!("Held-out error of each encoder: {}\n", errors.join(", "));
            format!(
                "{}{}\nWrote {}.",
                if errors.is_empty() { "" } else { &comparison },
                settings(&overview),
                self.out.display()
            )
        })
    }
}

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    profile: PricedProfile,
    #[command(flatten)]
    logs: Outcomes,
    /// The profile to write, with its policy
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Rounds of PPO; 0 keeps the reference policy [default: by the size of the log]
    #[arg(long, value_name = "N")]
    updates: Option<usize>,
    /// The same input and seed give the same file
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
}

impl Train {
    pub fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, self.logs.paths().chain(self.profile.pool.as_deref()))?;
        let profile = self.profile.load()?;
        let rows = train::usable(rows(&self.logs.outcomes, &profile, train::MOST_QUERIES)?)?;
        let engine = Engine::load(profile, None, hub::fetch)?;
        let placements: Vec<_> =
            engine.classify_all(&rows, &Terminal)?.into_iter().map(|classification| classification.placement).collect();
        let options = train::Options { seed: self.seed, updates: self.updates, progress: &Terminal };
        let policy = train::train(&engine.profile, &rows, &placements, &options)?;
        let training = policy.training.clone();
        Profile { policy: Some(policy), ..engine.profile }.save(&self.out)?;
        out.show(&json!({"queries": rows.len(), "training": training}), || {
            let rows = training.iter().map(|at| {
                let [reward, kl, clipped, entropy, explained] =
                    [at.validation, at.kl, at.clip_fraction, at.entropy, at.explained_variance]
                        .map(|value| format!("{value:.4}"));
                [at.episodes.to_string(), reward, kl, clipped, entropy, explained]
            });
            let table = table(["episodes", "held-out reward", "KL", "clipped", "entropy", "explained variance"], rows);
            format!("{table}\nWrote {}, with the policy whose held-out reward was best.", self.out.display())
        })
    }
}

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    profile: PricedProfile,
}

impl Inspect {
    pub fn run(self, out: Output) -> anyhow::Result<()> {
        let overview = Overview::of(&self.profile.load()?);
        out.show(&overview, || {
            let pairs = overview
                .pairs
                .iter()
                .map(|pair| [pair.name.clone(), percent(pair.accuracy), dollars(1000.0 * pair.cost)]);
            let mut text =
                format!("{}\n\n{}", settings(&overview), table(["pair", "accuracy", "cost of 1,000"], pairs));
            for cluster in &overview.clusters {
                text += &format!("\n\nCluster {}: {} queries", cluster.cluster, cluster.size);
                for query in &cluster.typical {
                    text += &format!("\n  > {}", shorten(&query.split_whitespace().collect::<Vec<_>>().join(" "), 110));
                }
                for winner in &cluster.winners {
                    let (alpha, pair) = (winner.from_alpha.to_string(), &winner.pair);
                    let (accuracy, cost) = (percent(pair.accuracy), dollars(1000.0 * pair.cost));
                    text += &format!("\n  from alpha {alpha:<5}  {}: {accuracy} right, {cost} for 1,000", pair.name);
                }
            }
            text
        })
    }
}

fn settings(overview: &Overview) -> String {
    let Overview { encoder, queries, nearest, shrinkage, .. } = overview;
    format!(
        "{queries} queries, {} pairs, {}\nEncoder: {encoder}\n{} clusters, the nearest {nearest} blended, shrinkage {shrinkage}; \
         the gate at {} false alarms; cost scale {}",
        overview.pairs.len(),
        if overview.has_policy { "a policy" } else { "no policy" },
        overview.clusters.len(),
        percent(overview.false_alarms),
        dollars(overview.cost_scale),
    )
}
