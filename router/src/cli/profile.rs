//! `profile`, `train` and `inspect`.

use super::{
    Output,
    inputs::{Outcomes, PricedProfile, amount, check_output, count, encoder_named, share},
    output::table,
};
use atlas_router_offline::{
    figures::{dollars, dollars_for_1000, latency, percent},
    overview::{ClusterOverview, Overview},
    profile::{ProfileOptions, Profiled, Trained, profile, train},
};
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{Profile, TrainingPoint, fit};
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
    /// auto, static, multilingual, transformer, a fastembed model's name, an ONNX model's folder, or static:MODEL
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
    #[arg(long, value_name = "SHARE", default_value_t = fit::FALSE_ALARMS, value_parser = share)]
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
        let pool = PoolSpec::load(&self.pool)?;
        let old = self.from.as_deref().map(Profile::load).transpose()?;
        let options = ProfileOptions {
            encoder: encoder_named(&self.encoder),
            clusters: self.clusters,
            nearest: self.nearest,
            shrinkage: self.shrinkage,
            false_alarms: self.false_alarms,
            skip_unknown: self.skip_unknown,
            left_out: Vec::new(),
            seed: self.seed,
        };
        let Profiled { profile, encoder_errors: comparison } = profile(&pool, &self.logs.outcomes, old, &options)?;
        profile.save(&self.out)?;

        let overview = Overview::of(&profile);
        let mut result = json!(overview);
        result["encoder_comparison"] = json!(comparison);
        out.show(&result, || {
            let mut lines = Vec::new();
            if !comparison.is_empty() {
                lines.push(comparison_in_words(&comparison));
            }
            lines.push(settings_in_words(&overview));
            lines.push(format!("Wrote {}.", self.out.display()));
            lines.join("\n")
        })
    }
}

fn comparison_in_words(comparison: &[fit::EncoderError]) -> String {
    let errors: Vec<_> = comparison.iter().map(|tried| format!("{} {:.5}", tried.encoder, tried.error)).collect();
    format!("Held-out error of each encoder: {}", errors.join(", "))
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
        let Trained { profile: trained, queries } =
            train(self.profile.load()?, &self.logs.outcomes, self.updates, self.seed)?;
        let training = trained.policy.as_ref().map_or(&[][..], |policy| &policy.training);
        trained.save(&self.out)?;

        out.show(&json!({"queries": queries, "training": training}), || {
            let table = training_table(training);
            format!("{table}\nWrote {}, with the policy whose held-out reward was best.", self.out.display())
        })
    }
}

fn training_table(training: &[TrainingPoint]) -> String {
    let mut rows = Vec::new();
    for point in training {
        rows.push([
            point.episodes.to_string(),
            format!("{:.4}", point.validation),
            format!("{:.4}", point.kl),
            format!("{:.4}", point.clip_fraction),
            format!("{:.4}", point.entropy),
            format!("{:.4}", point.explained_variance),
        ]);
    }
    table(["episodes", "held-out reward", "KL", "clipped", "entropy", "explained variance"], rows)
}

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    profile: PricedProfile,
    /// Rewrite the file without the queries that an earlier release put in it
    #[arg(long)]
    remove_text: bool,
}

impl Inspect {
    pub fn run(self, out: Output) -> anyhow::Result<()> {
        if self.remove_text {
            let file = &self.profile.profile;
            Profile::load(file)?.save(file)?;
        }
        let overview = Overview::of(&self.profile.load()?);
        out.show(&overview, || {
            let mut sections = vec![settings_in_words(&overview), pair_table(&overview)];
            sections.extend(check_table(&overview));
            sections.extend(overview.clusters.iter().map(cluster_in_words));
            sections.join("\n\n")
        })
    }
}

fn pair_table(overview: &Overview) -> String {
    let mut rows = Vec::new();
    for pair in &overview.pairs {
        rows.push([pair.name.clone(), percent(pair.accuracy), dollars_for_1000(pair.cost), latency(pair.latency_ms)]);
    }
    table(["pair", "accuracy", "cost of 1,000", "latency"], rows)
}

fn check_table(overview: &Overview) -> Option<String> {
    let share = |accuracy: Option<f64>| accuracy.map(percent).unwrap_or_default();
    let mut rows = Vec::new();
    for check in &overview.checks {
        let (passed, failed) = (check.passed.to_string(), check.failed.to_string());
        rows.push([
            check.name.into(),
            passed,
            share(check.accuracy_if_passed),
            failed,
            share(check.accuracy_if_failed),
        ]);
    }
    (!rows.is_empty()).then(|| table(["check", "passed", "of those, right", "failed", "of those, right"], rows))
}

fn cluster_in_words(cluster: &ClusterOverview) -> String {
    let mut text = format!("Cluster {}: {} queries", cluster.cluster, cluster.size);
    if !cluster.typical.is_empty() {
        text += &format!("\n  common words: {}", cluster.typical.join(", "));
    }
    for winner in &cluster.winners {
        let alpha = winner.from_alpha.to_string();
        let name = &winner.pair.name;
        let accuracy = percent(winner.pair.accuracy);
        let cost = dollars_for_1000(winner.pair.cost);
        text += &format!("\n  from alpha {alpha:<5}  {name}: {accuracy} right, {cost} for 1,000");
    }
    text
}

fn settings_in_words(overview: &Overview) -> String {
    let Overview { encoder, queries, nearest, shrinkage, .. } = overview;
    let pairs = overview.pairs.len();
    let policy = if overview.has_policy { "a policy" } else { "no policy" };
    let clusters = overview.clusters.len();
    let kinds =
        if overview.kinds > 0 { format!(" for {} kinds of instructions", overview.kinds) } else { String::new() };
    let false_alarms = percent(overview.false_alarms);
    let cost_scale = dollars(overview.cost_scale);
    let recommended =
        overview.recommended.map(|it| format!("; it recommends alpha {} in the mode {}", it.alpha, it.mode.label()));
    let recommended = recommended.unwrap_or_default();
    format!(
        "{queries} queries, {pairs} pairs, {policy}{recommended}\n\
         Encoder: {encoder}\n\
         {clusters} clusters{kinds}, the nearest {nearest} blended, shrinkage {shrinkage}; \
         the gate at {false_alarms} false alarms; cost scale {cost_scale}"
    )
}
